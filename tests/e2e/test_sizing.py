"""`loraloom size`, the advice of a model that does not fit, and the manual's table of what does.

Run as a script, it rewrites the generated parts of docs/operate/sizing.md.
"""

import json
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from serving import BINARY, REFERENCE, ROOT, serve

PAGE = ROOT / "docs" / "operate" / "sizing.md"
GIB = 1 << 30


def config(model_type, *dimensions, **others):
    names = ["num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads"]
    names += ["num_key_value_heads", "head_dim", "vocab_size", "max_position_embeddings"]
    return {"model_type": model_type, **dict(zip(names, dimensions, strict=True)), **others}


def experts(width):
    return {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": width}


# Each with its published count of parameters, in billions.
MODELS = {
    "Llama-3.1-8B": (8.03, config("llama", 32, 4096, 14336, 32, 8, 128, 128256, 131072)),
    "Qwen3-14B": (14.8, config("qwen3", 40, 5120, 17408, 40, 8, 128, 151936, 40960)),
    "Mistral-Small-24B": (
        23.6,
        config("mistral", 40, 5120, 32768, 32, 8, 128, 131072, 32768, sliding_window=None),
    ),
    "Gemma-3-27B": (
        27.0,
        config("gemma3_text", 62, 5376, 21504, 32, 16, 128, 262208, 131072, sliding_window=1024),
    ),
    "Qwen3-30B-A3B": (
        30.5,
        config("qwen3_moe", 48, 2048, 6144, 32, 4, 128, 151936, 40960, **experts(768)),
    ),
    "Qwen3-32B": (32.8, config("qwen3", 64, 5120, 25600, 64, 8, 128, 151936, 40960)),
    "Llama-3.1-70B": (70.6, config("llama", 80, 8192, 28672, 64, 8, 128, 128256, 131072)),
    "gpt-oss-120b": (
        116.8,
        config("gpt_oss", 36, 2880, 2880, 64, 8, 64, 201088, 131072, num_local_experts=128),
    ),
    "Qwen3-235B-A22B": (
        235.1,
        config("qwen3_moe", 94, 4096, 12288, 64, 4, 128, 151936, 40960, **experts(1536)),
    ),
}
FORMATS = {"16 bits": "", "fp8": "--quantize fp8", "int4": "--quantize int4"}
T4 = "--gpu-memory 14.5GiB --dtype float16"
CARDS = {
    "T4": T4,
    "24 GB": "--gpu-memory 22GiB",
    "2 × 80 GB": "--gpu-memory 79GiB -tp 2",  # noqa: RUF001
    "4 × 80 GB": "--gpu-memory 79GiB -tp 4",  # noqa: RUF001
}
EXAMPLES = [f"Llama-3.1-8B {T4}", f"Llama-3.1-8B {T4} --quantize int8"]


def write_configs(folder):
    for name, (_, fields) in MODELS.items():
        (folder / name).mkdir()
        (folder / name / "config.json").write_text(json.dumps(fields))
    return folder


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A folder for each model, which holds nothing but its config."""
    return write_configs(tmp_path_factory.mktemp("models"))


def loraloom(folder, line):
    environment = {name: it for name, it in os.environ.items() if not name.startswith("LORALOOM_")}
    command = [BINARY, *line.split()]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120
    )


def plan(folder, line):
    done = loraloom(folder, f"size {line} --json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def weight_bytes(folder, line):
    return plan(folder, f"{line} --gpu-memory 1TiB")["cards"][0]["weight_bytes"]


def cell(folder, line):
    done = loraloom(folder, f"size {line} --json")
    if done.returncode == 0:
        tokens = json.loads(done.stdout)["kv_tokens"]
        return f"{tokens - tokens % 1000 or tokens:,}"
    if "overflow float16" in done.stderr:
        return "Needs bf16"
    assert re.search("does not fit|of KV cache, but", done.stderr), done.stderr
    return "No"


def table(folder):
    def row(model_and_format):
        model, name = model_and_format
        line = f"{model} {FORMATS[name]}"
        cells = [cell(folder, f"{line} {cards}") for cards in CARDS.values()]
        label = model if name == "16 bits" else ""
        return [label, name, f"{weight_bytes(folder, line) / GIB:.1f} GiB", *cells]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        rows = list(pool.map(row, [(model, name) for model in MODELS for name in FORMATS]))
    rows = [["Model", "Format", "Weights", *CARDS], ["---"] * 3 + ["---:"] * len(CARDS), *rows]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def examples(folder):
    runs = {line: loraloom(folder, f"size --model {line}") for line in EXAMPLES}
    shown = (f"$ loraloom size --model {line}\n{it.stdout}{it.stderr}" for line, it in runs.items())
    return "```\n" + "\n".join(shown) + "```\n"


def page_of_today(folder):
    page = PAGE.read_text()
    for name, text in {"examples": examples(folder), "table": table(folder)}.items():
        mark = f"<!-- tests/e2e/test_sizing.py writes the {name} below. -->\n"
        before, rest = page.split(mark)
        _, after = rest.split("<!-- end -->\n", 1)
        page = f"{before}{mark}\n{text}\n<!-- end -->\n{after}"
    return page


def test_the_manual_shows_what_the_product_computes(models):
    assert PAGE.read_text() == page_of_today(models), "run this file to rewrite the page"


@pytest.mark.parametrize("model", MODELS)
def test_the_weights_are_two_bytes_for_each_published_parameter(models, model):
    billions, _ = MODELS[model]
    assert weight_bytes(models, model) / 2e9 == pytest.approx(billions, rel=0.003)


def test_a_plan_shares_out_no_more_than_each_card_has(models):
    found = plan(models, "Llama-3.1-70B --gpu-memory 80GiB -tp 4 --gpu-memory-utilization 0.9")
    totals = [sum(card.values()) for card in found["cards"]]
    assert len(totals) == 4
    assert max(totals) == 72 * GIB
    # A token has a key and a value of 128 halves for each of 80 layers and 8 heads.
    tokens = 4 * found["cards"][0]["kv_bytes"] / (2 * 128 * 2 * 80 * 8)
    assert found["kv_tokens"] == tokens // 16 * 16


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("awq", "--quantization awq"),
        ("gptq_v2", "--quantize gptq"),
        ("gptq_experts", "-q moe_wna16"),
        ("compressed_mixed", "--quantization compressed-tensors"),
        ("fp8_tensors", "--quantization fp8"),
        ("mxfp4", "--quantization mxfp4"),
        ("nf4_nested", "--quantization bitsandbytes --load-format bitsandbytes"),
    ],
)
def test_a_flag_may_name_a_checkpoints_own_format_and_no_other(model, flags):
    folder, line = REFERENCE / "quantized", f"{model} --gpu-memory 8GiB"
    assert plan(folder, f"{line} {flags}") == plan(folder, line)
    assert "is quantised already" in loraloom(folder, f"size {line} --quantize int8").stderr
    assert "contradicts the" in loraloom(folder, f"size {line} -q fbgemm_fp8").stderr


def test_a_quantised_checkpoint_is_not_told_to_quantise():
    refused = loraloom(REFERENCE / "quantized", "size awq --gpu-memory 2GiB --kv-memory 2GiB")
    assert refused.stderr.endswith("fit:\n  without --kv-memory (context 1024 tokens)\n")


def advice(refusal, given):
    """For each line of a refusal: the flags `given` as it changes them, and the context."""
    _, lines = refusal.split("makes it fit:\n")
    for line in lines.splitlines():
        found = re.fullmatch(r"  (.+) \((?:\d+ such cards, )?context (\d+) tokens\)", line)
        assert found, line
        flags = f"{given} {found[1]}"
        for dropped in re.findall(r"without (\S+)", line):
            flags = re.sub(rf"{dropped} \S+", "", flags.replace(f"without {dropped}", ""))
        yield flags, int(found[2])


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Llama-3.1-70B --gpu-memory 22GiB", "int4 --tensor-parallel-size 3 (3 such cards"),
        (f"Llama-3.1-8B {T4} --max-model-len 128K", "--quantize int8 --max-model-len "),
        ("Qwen3-14B --gpu-memory 35GiB --max-model-len 32K", "\n  --kv-cache-dtype fp8 ("),
        ("Qwen3-14B --gpu-memory 40GiB --kv-memory 20GiB", "\n  without --kv-memory ("),
        ("Qwen3-32B --gpu-memory 79GiB --gpu-memory-utilization 0.5", "utilization 0.92 ("),
    ],
)
def test_each_line_of_advice_makes_the_model_fit(models, line, expected):
    refused = loraloom(models, f"size {line}")
    assert refused.returncode == 1
    assert expected in refused.stderr
    for flags, context in advice(refused.stderr, line):
        assert plan(models, flags)["max_model_len"] == context, flags


def test_a_model_that_no_flag_helps_is_told_so(models):
    refused = loraloom(models, "size Llama-3.1-70B --gpu-memory 4GiB")
    assert "131.4 GiB for weights" in refused.stderr
    assert "No flag that was tried makes room" in refused.stderr


def test_a_server_starts_with_each_line_of_its_own_advice(tmp_path):
    model, given = REFERENCE / "tiny" / "llama", "--max-model-len 256 --kv-memory 160KiB"
    start = f"serve {model} --device cpu --port 0 --data-dir {tmp_path / 'data'} {given}"
    refused = loraloom(tmp_path, start)
    lines = list(advice(refused.stderr, given))
    assert "--kv-cache-dtype fp8" in refused.stderr
    assert "--kv-memory 1MiB" in refused.stderr
    for index, (flags, context) in enumerate(lines):
        (tmp_path / str(index)).mkdir()
        with serve(tmp_path / str(index), model, *flags.split()) as server:
            assert server.process.printed(r"context (\d+) tokens") == str(context)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        PAGE.write_text(page_of_today(write_configs(Path(scratch))))
