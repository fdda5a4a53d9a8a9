"""`loraloom serve` with quantised models, and on a GPU that is missing, unfit, broken or shared."""

import ctypes.util
import re
import shlex
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path

import openai
import pytest
from accuracy import assert_within_tolerance, measure_tiny_model
from serving import BINARY, PATIENCE_SECONDS, REFERENCE, Server, running, serve

MODEL = REFERENCE / "tiny" / "llama"
EMULATE = "tests/gpu/emulate"

without_a_driver = pytest.mark.skipif(
    ctypes.util.find_library("cuda") is not None, reason="this machine has an NVIDIA driver"
)


def emulated(**settings: str) -> list[str]:
    variables = [f"GPU_EMULATOR_{name.upper()}={value}" for name, value in settings.items()]
    return ["env", *variables, EMULATE]


def start(folder: Path, wrapper: list[str], device: str) -> AbstractContextManager[Server]:
    flags = ("--adapters", MODEL / "adapters")
    return serve(folder, MODEL, *flags, wrapper=shlex.join(wrapper), device=device)


def refusal(folder: Path, wrapper: list[str], *flags: str, model: Path = MODEL) -> str:
    """What the server prints as it declines to start."""
    command: list[str | Path] = [*wrapper, BINARY, "serve", "--model", model, *flags]
    command += ["--port", "0", "--data-dir", folder / "data"]
    with running(command, folder / "server.log") as process:
        assert process.printed(r"(?i)(error|Listening on)").lower() == "error"
        status = process.child.wait(PATIENCE_SECONDS)
    output = process.log.read_text()
    assert status == 1, output
    assert "panicked" not in output
    # It must find out for itself, not by making a call that the driver refuses.
    assert not re.search(r"gpu emulator: (cu|nvrtc)", output), output
    return output


@without_a_driver
def test_no_driver_is_named(tmp_path: Path) -> None:
    output = refusal(tmp_path, [], "--device", "cuda")
    assert "no NVIDIA driver was found" in output
    assert "--device cpu" in output


def test_gemma_is_refused_in_float16(tmp_path: Path) -> None:
    output = refusal(tmp_path, emulated(card="T4"), model=REFERENCE / "tiny" / "gemma2")
    assert "overflow float16" in output


@pytest.mark.parametrize(
    ("wrapper", "flags", "words"),
    [
        pytest.param(
            ["env", "CUDA_VISIBLE_DEVICES=", EMULATE],
            ["--device", "cuda"],
            ["sees no GPU", "CUDA_VISIBLE_DEVICES"],
            id="no card",
        ),
        pytest.param(
            emulated(driver="11.8"), [], ["CUDA 11.8", "12.0 or later", "525"], id="old driver"
        ),
        pytest.param(
            emulated(driver="12.4", toolkit="13.0"),
            [],
            ["from CUDA 13", "only CUDA 12", "update the driver"],
            id="libraries newer than the driver",
        ),
        pytest.param(
            emulated(driver="12.4", toolkit="11.8"),
            [],
            ["from CUDA 11", "12 or later"],
            id="old libraries",
        ),
        pytest.param(emulated(card="V100"), [], ["V100", "sm_70", "sm_75"], id="old card"),
        pytest.param(
            emulated(card="RTX5090", toolkit="12.4"),
            [],
            ["NVRTC 12.4", "sm_120", "newer CUDA libraries"],
            id="card newer than the libraries",
        ),
        pytest.param(
            emulated(card="T4"),
            ["--dtype", "bfloat16"],
            ["T4", "no bfloat16", "--dtype float16"],
            id="bf16 on a T4",
        ),
        pytest.param(
            emulated(memory_mib="64"),
            [],
            ["does not fit", "for weights", "64.0 MiB", "--gpu-memory-utilization"],
            id="too little memory",
        ),
        pytest.param(
            emulated(),
            ["--gpu-memory-utilization", "0.1"],
            ["does not fit", "204.8 MiB", "--gpu-memory-utilization is 0.1"],
            id="too small a share of memory",
        ),
    ],
)
def test_an_unusable_gpu_is_explained(
    tmp_path: Path, wrapper: list[str], flags: list[str], words: list[str]
) -> None:
    output = refusal(tmp_path, wrapper, *flags)
    assert [word for word in words if word not in output] == [], output


@pytest.mark.parametrize(
    ("wrapper", "device"),
    [
        pytest.param([], r"\bCPU\b", id="no driver", marks=without_a_driver),
        pytest.param(["env", "CUDA_VISIBLE_DEVICES=", EMULATE], r"\bCPU\b", id="no card"),
        pytest.param(emulated(card="T4"), r"cuda .*T4.* float16.*emulator-tested", id="T4"),
        pytest.param(
            emulated(driver="12.0", toolkit="12.8"), r"cuda .*A100.* bfloat16", id="A100, CUDA 12"
        ),
    ],
)
def test_auto_says_which_device_it_took(tmp_path: Path, wrapper: list[str], device: str) -> None:
    with start(tmp_path, wrapper, "auto") as server:
        assert re.search(device, server.process.log.read_text())
        reply = server.client.sdk().completions.create(
            model="all", prompt="Hello", max_tokens=8, extra_body={"ignore_eos": True}
        )
        assert reply.usage is not None
        assert reply.usage.completion_tokens == 8


@pytest.mark.parametrize(
    ("model", "card"),
    [
        ("awq", "T4"),
        ("compressed_mixed", "A100"),
        ("fp8_tensors", "T4"),
        ("gptq_desc_act", "A100"),
        ("mxfp4", "A100"),
        ("nf4_straddling", "A100"),
    ],
)
def test_each_quantized_format_is_served(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, model: str, card: str
) -> None:
    monkeypatch.setenv("LORALOOM_TEST_WRAPPER", shlex.join(emulated(card=card)))
    monkeypatch.setenv("LORALOOM_TEST_DEVICE", "cuda")
    assert_within_tolerance(model, measure_tiny_model(REFERENCE / "quantized" / model, tmp_path))


def assert_exits(server: Server, cause: str) -> None:
    assert server.process.child.wait(PATIENCE_SECONDS) == 1
    output = server.process.log.read_text()
    assert re.search(f"the engine of .* has stopped.*{cause}", output), output
    assert "panicked" not in output


@pytest.fixture
def doomed(tmp_path: Path) -> Iterator[Server]:
    """A server whose GPU fails some tens of tokens into its first reply."""
    with start(tmp_path, emulated(fail_after="2000"), "cuda") as server:
        yield server
        assert_exits(server, "CUDA_ERROR_ILLEGAL_ADDRESS")


def test_a_fatal_error_fails_a_running_request_and_ends_the_process(doomed: Server) -> None:
    with pytest.raises(openai.InternalServerError):
        doomed.client.sdk().completions.create(
            model="all", prompt="Hello", max_tokens=900, extra_body={"ignore_eos": True}
        )


def test_a_fatal_error_ends_a_stream_with_an_error(doomed: Server) -> None:
    stream = doomed.client.sdk().completions.create(
        model="all", prompt="Hello", max_tokens=900, stream=True, extra_body={"ignore_eos": True}
    )
    assert next(stream).choices[0].finish_reason is None
    with pytest.raises(openai.APIError) as raised:
        list(stream)
    # The server said so in the stream, and did not just drop the connection.
    assert not isinstance(raised.value, openai.APIConnectionError)


def scores(server: Server) -> object:
    reply = server.client.sdk().completions.create(
        model="all",
        prompt="Hello",
        max_tokens=24,
        temperature=0,
        logprobs=0,
        extra_body={"ignore_eos": True},
    )
    return reply.to_dict()["choices"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory: pytest.TempPathFactory) -> object:
    with start(tmp_path_factory.mktemp("undisturbed"), emulated(), "cuda") as server:
        return scores(server)


@pytest.mark.parametrize(
    "calls",
    [
        pytest.param("cuLaunchKernel,70,2", id="a launch within a step"),
        pytest.param("cuMemcpyHtoDAsync_v2,40,2", id="a step's table"),
        pytest.param("cuEventRecord,20,1", id="an event"),
        pytest.param("cuStreamWaitEvent,0,2", id="an adapter's copy"),
        pytest.param("cuGraphInstantiateWithFlags,0,1000", id="every recording"),
        pytest.param("cuGraphLaunch,3,1000", id="every replay"),
    ],
)
def test_a_call_that_fails_in_passing_costs_no_request(
    tmp_path: Path, undisturbed: object, calls: str
) -> None:
    with start(tmp_path, emulated(refuse=calls), "cuda") as server:
        assert scores(server) == undisturbed
        assert "GPU_EMULATOR_REFUSE" in server.process.log.read_text()


@pytest.mark.parametrize("calls", ["cuLaunchKernel,70,3", "cuStreamWaitEvent,0,3"])
def test_work_that_fails_three_times_costs_only_its_requests(
    tmp_path: Path, undisturbed: object, calls: str
) -> None:
    with start(tmp_path, emulated(refuse=calls), "cuda") as server:
        with pytest.raises(openai.InternalServerError):
            scores(server)
        assert scores(server) == undisturbed


def test_a_device_that_runs_no_step_at_all_ends_the_process(tmp_path: Path) -> None:
    with start(tmp_path, emulated(refuse="cuLaunchKernel,70,1000"), "cuda") as server:
        with pytest.raises(openai.InternalServerError):
            scores(server)
        assert_exits(server, "CUDA_ERROR_INVALID_VALUE")


def test_the_pools_leave_room_for_what_the_first_step_takes(
    tmp_path: Path, undisturbed: object
) -> None:
    with start(tmp_path, emulated(library_mib="1200"), "cuda") as server:
        assert scores(server) == undisturbed


def test_unified_memory_is_shared_with_the_hosts_adapters(tmp_path: Path) -> None:
    flags = ("--adapter-memory", "1GiB", "--kv-memory", "1GiB")
    output = refusal(tmp_path, emulated(integrated="1"), *flags)
    assert "of 1.0 GiB are free" in output
    assert "lower --adapter-memory" in output
    with serve(tmp_path, MODEL, *flags, wrapper=EMULATE, device="cuda") as server:
        assert server.client.http.get("/health").status_code == 200


def test_two_models_follow_grammars_and_reuse_prefixes_on_one_card(tmp_path: Path) -> None:
    other, pattern = str(REFERENCE / "tiny" / "qwen3"), "[a-c]{3}-[0-9]{2}"
    flags = ["--model", other, "--adapters", str(MODEL / "adapters"), "--kv-memory", "16MiB"]
    with serve(tmp_path, MODEL, *flags, wrapper=EMULATE, device="cuda") as server:
        sdk = server.client.sdk()

        def complete(model: str) -> openai.types.Completion:
            guide = {"guided_regex": pattern}
            return sdk.completions.create(
                model=model, prompt=list(range(5, 25)), temperature=0, extra_body=guide
            )

        with ThreadPoolExecutor() as pool:
            cold, warm = (list(pool.map(complete, ["", "all", other])) for _ in range(2))
    assert all(re.fullmatch(pattern, reply.choices[0].text) for reply in cold + warm)
    cached = [reply.to_dict()["usage"]["prompt_tokens_details"] for reply in cold + warm]
    assert cached == [{"cached_tokens": count} for count in (0, 0, 0, 16, 16, 16)]
    assert server.process.child.returncode == 0
