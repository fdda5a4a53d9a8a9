"""Pages that are freed behind a window, and copied for a choice, over HTTP on an emulated T4."""

import json
from pathlib import Path

import pytest
from serving import REFERENCE, serve

# One of its two layers has a window of 21 tokens.
MODEL = REFERENCE / "tiny" / "qwen2"
# For two runs in float16 that add in different orders.
TOLERANCE = 0.03


def test_choices_that_outgrow_the_pool_score_as_prompts_do(tmp_path: Path) -> None:
    config = json.loads((MODEL / "config.json").read_text())
    head_size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    token_bytes = 2 * config["num_key_value_heads"] * head_size * 2 * 2
    flags = ("--kv-memory", str(96 * token_bytes), "--max-num-batched-tokens", "8")
    wrapper = "env GPU_EMULATOR_CARD=T4 tests/gpu/emulate"
    with serve(tmp_path, MODEL, *flags, wrapper=wrapper, device="cuda") as server:
        complete, prompt = server.client.sdk().completions.create, list(range(5, 42))
        choices = complete(
            model="",
            prompt=prompt,
            n=2,
            max_tokens=100,
            seed=1,
            logprobs=0,
            extra_body={"return_token_ids": True, "min_tokens": 100},
        ).to_dict()["choices"]
        assert choices[0]["token_ids"] != choices[1]["token_ids"]
        for choice in choices:
            scored = complete(
                model="", prompt=prompt + choice["token_ids"], max_tokens=0, logprobs=0, echo=True
            ).to_dict()["choices"][0]
            expected = scored["logprobs"]["token_logprobs"][len(prompt) :]
            assert len(expected) == 100
            assert choice["logprobs"]["token_logprobs"] == pytest.approx(expected, abs=TOLERANCE)
