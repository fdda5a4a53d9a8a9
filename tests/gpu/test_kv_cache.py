"""Windows, choices, FP8 and recurrent states in the KV cache, over HTTP on an emulated T4."""

import json
from pathlib import Path
from typing import Any

import pytest
from serving import REFERENCE, Server, serve

# One of its two layers has a window of 21 tokens.
MODEL = REFERENCE / "tiny" / "qwen2"
# For two runs in float16 that add in different orders.
TOLERANCE = 0.03
# Such runs also round a few cached elements to different e4m3 codes, which are about 10% apart.
FP8_TOLERANCE = 0.1
WRAPPER = "env GPU_EMULATOR_CARD=T4 tests/gpu/emulate"


def check_choices(
    server: Server, prompt: list[int], tokens: int, tolerance: float = TOLERANCE, **fields: Any
) -> Any:
    """Generates two choices, and compares each with its score as a prompt, which reuses no page."""
    complete = server.client.sdk().completions.create
    reply = complete(
        model="",
        prompt=prompt,
        n=2,
        max_tokens=tokens,
        seed=1,
        logprobs=0,
        extra_body={"return_token_ids": True, "min_tokens": tokens, **fields},
    ).to_dict()
    choices = reply["choices"]
    assert choices[0]["token_ids"] != choices[1]["token_ids"]
    for choice in choices:
        scored = complete(
            model="", prompt=prompt + choice["token_ids"], max_tokens=0, logprobs=0, echo=True
        ).to_dict()["choices"][0]
        expected = scored["logprobs"]["token_logprobs"][len(prompt) :]
        assert len(expected) == tokens
        assert choice["logprobs"]["token_logprobs"] == pytest.approx(expected, abs=tolerance)
    return reply


def test_choices_that_outgrow_the_pool_score_as_prompts_do(tmp_path: Path) -> None:
    config = json.loads((MODEL / "config.json").read_text())
    head_size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    token_bytes = 2 * config["num_key_value_heads"] * head_size * 2 * 2
    flags = ("--kv-memory", str(96 * token_bytes), "--max-num-batched-tokens", "8")
    with serve(tmp_path, MODEL, *flags, wrapper=WRAPPER, device="cuda") as server:
        check_choices(server, list(range(5, 42)), 100)


def test_choices_in_an_fp8_cache_score_as_prompts_do(tmp_path: Path) -> None:
    flags = ("--kv-cache-dtype", "fp8", "--kv-memory", "1MiB")
    with serve(tmp_path, MODEL, *flags, wrapper=WRAPPER, device="cuda") as server:
        server.process.printed(r"(FP8 KV cache)")
        check_choices(server, list(range(5, 42)), 40, FP8_TOLERANCE)


def test_a_hybrid_goes_on_from_snapshots_and_drafts(tmp_path: Path) -> None:
    model = REFERENCE / "tiny" / "qwen3_5"
    flags = ("--kv-memory", "4MiB", "--speculate")
    with serve(tmp_path, model, *flags, wrapper=WRAPPER, device="cuda") as server:
        check_choices(server, list(range(5, 50)), 20)
        # A reply of two tokens repeats itself, so it gets drafts.
        bias = {"10": 100, "11": 99}
        reply = check_choices(server, list(range(5, 50)), 30, logit_bias=bias)
        assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 32
