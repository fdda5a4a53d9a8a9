"""Scores token sequences with transformers and peft, and writes them as reference cases."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

# A case ends by repeating one token, which a client can force with `logit_bias`. That makes a
# server decode a known continuation, whatever it would have sampled.
FORCED_TOKENS = 12
# That of the reference, and that whose error sets the tolerance.
DTYPES = (torch.float32, torch.bfloat16)


@dataclass(frozen=True)
class Case:
    """`logprobs[i]` is the f32 log-probability of `tokens[i + 1]`.

    The two errors are those of the same libraries in bf16, over the same values.
    """

    adapter: str | None
    tokens: list[int]
    prompt_length: int
    logprobs: list[float]
    bf16_max_error: float
    bf16_mean_error: float

    @classmethod
    def of(
        cls,
        adapter: str | None,
        tokens: list[int],
        prompt_length: int,
        exact: torch.Tensor,
        errors: torch.Tensor,
    ) -> "Case":
        return cls(
            adapter=adapter,
            tokens=tokens,
            prompt_length=prompt_length,
            logprobs=[round(value, 6) for value in exact.tolist()],
            bf16_max_error=round(errors.max().item(), 6),
            bf16_mean_error=round(errors.mean().item(), 6),
        )


def auto_class(config: Any) -> Any:
    is_wrapper = config.get_text_config() is not config
    return AutoModelForImageTextToText if is_wrapper else AutoModelForCausalLM


def load(
    model: str | Path,
    adapter: Path | None,
    dtype: torch.dtype,
    added_tokens: int = 0,
    config: Any = None,
) -> Any:
    config = config or AutoConfig.from_pretrained(model)
    # The default, a grouped product, takes only aligned widths.
    base = auto_class(config).from_pretrained(
        model, config=config, dtype=dtype, experts_implementation="eager"
    )
    if added_tokens:
        rows = config.get_text_config().vocab_size + added_tokens
        base.resize_token_embeddings(rows, mean_resizing=False)
    return (PeftModel.from_pretrained(base, adapter) if adapter else base).eval()


def score(model: Any, tokens: list[int]) -> torch.Tensor:
    ids = torch.tensor(tokens)
    with torch.no_grad():
        logits = model(input_ids=ids[None, :-1], use_cache=False).logits[0]
    return logits.float().log_softmax(-1).gather(1, ids[1:, None])[:, 0]


def greedy(model: Any, prompt: list[int], end: int, most_tokens: int) -> tuple[list[int], float]:
    """The reply, and the least lead in nats that one of its tokens has over the next best."""
    ids = torch.tensor([prompt])
    output = model.generate(
        input_ids=ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=most_tokens,
        eos_token_id=end,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    best, second = torch.cat(output.logits).topk(2).values.T
    return output.sequences[0, len(prompt) :].tolist(), float((best - second).min())


def scored_case(f32: Any, bf16: Any, adapter: str | None, prompt: list[int], forced: int) -> Case:
    tokens = prompt + [forced] * FORCED_TOKENS
    exact = score(f32, tokens)
    return Case.of(adapter, tokens, len(prompt), exact, (score(bf16, tokens) - exact).abs())


def make_case(
    model: str | Path, adapter: Path | None, prompt: list[int], forced: int, added_tokens: int = 0
) -> Case:
    f32, bf16 = (load(model, adapter, dtype, added_tokens) for dtype in DTYPES)
    return scored_case(f32, bf16, adapter.name if adapter else None, prompt, forced)


def write_json(path: Path, value: dict[str, Any]) -> None:
    path.write_text(json.dumps(value, indent=2, sort_keys=True) + "\n")


def write_cases(path: Path, cases: list[Case]) -> None:
    lines = ",\n".join(json.dumps(asdict(case)) for case in cases)
    path.write_text(f'{{"cases": [\n{lines}\n]}}\n')
