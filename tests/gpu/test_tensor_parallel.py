"""`--tensor-parallel-size`, over HTTP on several emulated cards.

One model of each kind of layer runs, in 2 shards or in 4. With `LORALOOM_TEST_ALL_SHARDS=1`, every
tiny and quantised model runs in both.
"""

import json
import os
import shlex
from pathlib import Path

import openai
import pytest
from accuracy import QUANTIZED_MODELS, TINY_MODELS, assert_within_tolerance, measure
from serving import serve
from test_serving import MODEL, assert_exits, emulated, refusal

USUAL_COUNTS = {
    "deepseek_v3": 2,
    "gemma3_wrapper": 2,
    "gemma4_moe": 2,
    "glm4_moe": 2,
    "gpt_oss": 2,
    "granitemoe": 2,
    "llama": 4,
    "mistral3": 2,
    "nemotron_h": 2,
    "phi": 2,
    "phi3_short": 2,
    "qwen3_5_moe": 2,
    "gptq_desc_act": 4,
    "mxfp4": 2,
    "nf4_straddling": 2,
}


def cases() -> list[tuple[Path, int]]:
    models = {model.name: model for model in TINY_MODELS + QUANTIZED_MODELS}
    if os.environ.get("LORALOOM_TEST_ALL_SHARDS") == "1":
        return [(model, count) for model in models.values() for count in (2, 4)]
    return [(models[name], count) for name, count in USUAL_COUNTS.items()]


def in_shards(folder, model, count, **settings):
    flags = ["--tensor-parallel-size", str(count), "--kv-memory", "16MiB"]
    if (model / "adapters").is_dir():
        flags += ["--adapters", str(model / "adapters")]
    # Few multiprocessors keep the padded grids of decodes small.
    wrapper = shlex.join(emulated(devices=str(count), sms="2", **settings))
    return serve(folder, model, *flags, wrapper=wrapper, device="cuda")


@pytest.mark.parametrize(("model", "count"), cases(), ids=lambda it: getattr(it, "name", it))
def test_shards_match_transformers(model, count, tmp_path):
    expected = json.loads((model / "expected.json").read_text())
    with in_shards(tmp_path, model, count) as server:
        measurements = measure(server, expected["cases"])
    assert_within_tolerance(f"{model.name} in {count}", measurements)
    output = server.process.log.read_text()
    assert f"{count} shards" in output
    # It stopped cleanly, and made no call that the driver or NCCL would refuse.
    assert server.process.child.returncode == 0, output
    assert "gpu emulator: cu" not in output
    assert "gpu emulator: nccl" not in output


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        pytest.param(
            {"faulty_device": "1", "fail_after": "1000"},
            "GPU 1 .*CUDA_ERROR_ILLEGAL_ADDRESS",
            id="a card that does not sample",
        ),
        pytest.param(
            {"faulty_device": "0", "refuse": "cuGraphLaunch,5,1"},
            "GPU 0 .*CUDA_ERROR_INVALID_VALUE",
            id="a replay on the card that samples",
        ),
        pytest.param(
            {"faulty_device": "1", "nccl_fault": "error,200"},
            "NCCL reported `unhandled system error` on GPU 1",
            id="NCCL",
        ),
    ],
)
def test_a_failed_card_fails_its_request_and_ends_the_server(tmp_path, fault, cause):
    with in_shards(tmp_path, MODEL, 2, **fault) as server:
        with pytest.raises(openai.InternalServerError):
            server.client.sdk().completions.create(
                model="all", prompt="Hello", max_tokens=900, extra_body={"ignore_eos": True}
            )
        assert_exits(server, cause)


def test_too_few_cards_are_refused(tmp_path):
    output = refusal(tmp_path, emulated(devices="2"), "--tensor-parallel-size", "4")
    assert "4 shards need 4 GPUs, but the NVIDIA driver sees only 2" in output
