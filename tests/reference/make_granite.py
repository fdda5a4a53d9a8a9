"""Write `granite/`: an adapter on a trained model's experts, and chats with and without it.

It needs about 10 GB of memory.
"""

import json
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from cases import DTYPES, Case, greedy, load, scored_case
from make_tiny import times_the_bf16_error
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import ParamWrapper
from tiny_training import tidy_config
from transformers import AutoTokenizer
from transformers.utils import logging

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
FOLDER = Path(__file__).parent / "granite"
ADAPTER = FOLDER / "adapters" / "experts"
# Each unit of rank takes 230 KB in each layer.
RANK, LAYERS = 2, [7, 15]
PARAMETERS = ["experts.gate_up_proj", "experts.down_proj", "router.weight"]
# The size of a random update over that of its weight. At 1, the model writes nonsense.
GAIN = 0.4
# The template's own system message holds today's date.
SYSTEM = "Answer in one short sentence."
# The first ones with a clear reply are used.
QUESTIONS = [
    "What is the capital of France?",
    "What is the largest planet in our solar system?",
    "What is the chemical symbol for gold?",
    "Who wrote Hamlet?",
    "What is the capital of Italy?",
]
CHATS = 2
FORCED_TEXT = " the"
MOST_REPLY_TOKENS = 24
# In nats. The tests compare greedy text, so no token of a reply may be a near tie.
LEAST_LEAD = 1.0
# The tests allow 3. The tiny models reach 9, but here flipped experts inflate the bf16 error.
LEAST_FAULT_OVER_BF16_ERROR = 4


def save_adapter() -> None:
    torch.manual_seed(0)
    targets = [f"layers.{layer}.block_sparse_moe.{name}" for layer in LAYERS for name in PARAMETERS]
    config = LoraConfig(
        task_type="CAUSAL_LM", r=RANK, lora_alpha=RANK, target_modules=[], target_parameters=targets
    )
    model = get_peft_model(load(MODEL, None, torch.bfloat16), config)
    for module in model.modules():
        if isinstance(module, ParamWrapper):
            size = GAIN * module.get_param().float().std()
            for factor in (module.lora_A, module.lora_B):
                factor["default"].weight.normal_(0.0, float(size / RANK**0.5) ** 0.5)
    model.to(torch.bfloat16).save_pretrained(ADAPTER)
    (ADAPTER / "README.md").unlink()
    tidy_config(ADAPTER, MODEL)


def greedy_reply(model: Any, tokenizer: Any, prompt: list[int]) -> list[int] | None:
    """`None` if it has a near tie."""
    reply, lead = greedy(model, prompt, tokenizer.eos_token_id, MOST_REPLY_TOKENS)
    print(f"{tokenizer.decode(reply)!r} leads by {lead:.2f}", flush=True)
    if reply[-1] != tokenizer.eos_token_id:
        raise SystemExit("that reply does not end: ask something else, or lower GAIN")
    return reply if lead >= LEAST_LEAD else None


def chats(adapter: Path | None) -> list[tuple[Case, dict[str, Any]]]:
    """Each case's prompt is a chat with its greedy reply and EOS. The chat comes as text too."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    f32, bf16 = (load(MODEL, adapter, dtype) for dtype in DTYPES)
    (forced,) = tokenizer.encode(FORCED_TEXT)
    found = []
    for question in QUESTIONS:
        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        reply = greedy_reply(f32, tokenizer, prompt)
        if reply is None:
            continue
        case = scored_case(f32, bf16, adapter.name if adapter else None, prompt + reply, forced)
        found.append((case, {"messages": messages, "reply": tokenizer.decode(reply[:-1])}))
        if len(found) == CHATS:
            return found
    raise SystemExit("too many replies have a near tie: add questions")


def main() -> None:
    save_adapter()
    plain, adapted = chats(None), chats(ADAPTER)
    lines = ",\n".join(json.dumps(chat | asdict(case)) for case, chat in plain + adapted)
    (FOLDER / "expected.json").write_text(f'{{"cases": [\n{lines}\n]}}\n')
    base = load(MODEL, None, torch.float32)
    ratios = [times_the_bf16_error(base, case) for case, _ in adapted]
    print("adapter not applied:", *(f"{ratio:.1f}" for ratio in ratios), "times the bf16 error")
    if min(ratios) < LEAST_FAULT_OVER_BF16_ERROR:
        raise SystemExit("the tests could miss an unapplied adapter")


if __name__ == "__main__":
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    warnings.filterwarnings("ignore", module="peft")
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    main()
