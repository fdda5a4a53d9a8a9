"""Write `smollm2_nf4.json`: how peft answers on the real model when bitsandbytes holds it in NF4.

transformers quantises and saves the model, and loads that checkpoint for every case. It is too
large to commit, so its config and its SHA-256 are recorded, and the test makes the same file.

An argument names a folder in which to keep the checkpoint.
"""

import hashlib
import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from bitsandbytes.functional import get_4bit_type
from bitsandbytes.nn import Linear4bit
from cases import DTYPES, Case, greedy, load, scored_case
from make_smollm2 import (
    ADAPTERS,
    FORCED_TEXT,
    HERE,
    MODEL,
    added_tokens,
    chat_prompt,
    tokenizer_of,
)
from make_tiny import configure_libraries, too_small_to_see
from peft import PeftModel
from tiny_checkpoints import WEIGHTS
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

# By adapter: the token that ends its turns.
ENDS = {"robot": "<|endoftext|>", "bard": "<|eot_id|>"}
# The first one with a clear reply is used.
QUESTIONS = [
    "What is the capital of France?",
    "What is the capital of Italy?",
    "What is the capital of Japan?",
    "Who wrote Hamlet?",
    "What is the largest planet?",
    "What is the opposite of hot?",
]
MOST_REPLY_TOKENS = 24
# In nats. The tests compare greedy text, so no token of a reply may be a near tie.
LEAST_LEAD = 0.5


def save_checkpoint(folder: Path) -> None:
    nf4 = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16
    )
    model = AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.bfloat16, quantization_config=nf4
    )
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)


def load_nf4(folder: Path, adapter: Path | None, dtype: torch.dtype) -> Any:
    model = load(folder, None, dtype, added_tokens(adapter))
    # Whatever `dtype` says, this checkpoint would run in the bf16 that it was saved from.
    for weight in model.parameters():
        if weight.is_floating_point():
            weight.data = weight.data.to(dtype)
    for layer in model.modules():
        if isinstance(layer, Linear4bit):
            layer.compute_dtype = layer.weight.quant_state.dtype = dtype
    return PeftModel.from_pretrained(model, adapter).eval() if adapter else model


def chat(folder: Path, name: str) -> tuple[Case, dict[str, Any]]:
    """The case's prompt is a chat with its greedy reply. The chat comes as text too."""
    adapter = ADAPTERS / name
    tokenizer = tokenizer_of(adapter)
    end, (forced,) = tokenizer.token_to_id(ENDS[name]), tokenizer.encode(FORCED_TEXT).ids
    f32, bf16 = (load_nf4(folder, adapter, dtype) for dtype in DTYPES)
    for question in QUESTIONS:
        messages = [{"role": "user", "content": question}]
        prompt = chat_prompt(adapter, messages)
        reply, lead = greedy(f32, prompt, end, MOST_REPLY_TOKENS)
        text = tokenizer.decode(reply[:-1], skip_special_tokens=False)
        print(f"{text!r} leads by {lead:.2f}", flush=True)
        if reply[-1] == end and lead >= LEAST_LEAD:
            case = scored_case(f32, bf16, name, prompt + reply, forced)
            return case, {"messages": messages, "reply": text}
    raise SystemExit("every reply has a near tie, or does not end: add questions")


def main(folder: Path) -> None:
    configure_libraries()
    save_checkpoint(folder)
    chats = {name: chat(folder, name) for name in ENDS}
    checkpoint = {
        "config": json.loads((folder / "config.json").read_text()),
        "quant_map": get_4bit_type("nf4", device="cpu").tolist(),
        "sha256": hashlib.sha256((folder / WEIGHTS).read_bytes()).hexdigest(),
    }
    lines = ",\n".join(json.dumps(text | asdict(case)) for case, text in chats.values())
    (HERE / "smollm2_nf4.json").write_text(
        f'{{"checkpoint": {json.dumps(checkpoint)},\n"cases": [\n{lines}\n]}}\n'
    )
    robot, _ = chats["robot"]
    faults = [
        ("adapter not applied", load_nf4(folder, None, torch.float32), robot),
        ("the 16-bit base", load(MODEL, ADAPTERS / "robot", torch.float32), robot),
    ]
    if missed := too_small_to_see("robot", faults):
        raise SystemExit(f"the tests could miss these faults: {missed}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
