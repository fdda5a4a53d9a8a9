"""Draws a tiny model's weights, and saves it as the real checkpoints are saved."""

import json
import re
from pathlib import Path
from typing import Any

import torch
from cases import auto_class, write_json
from safetensors.torch import load_file, save_file
from tiny_models import TinyModel

# The same config in the other spelling.
RESPELLED = "config.respelled.json"
WEIGHTS = "model.safetensors"
# A wrapper's towers are the modules of `model` other than `language_model`.
TOWER = re.compile(r"model\.(?!language_model\.)")
# Standard deviation of a layer's output, for inputs of unit size. The default is 1.
GAINS = {"q_proj": 1.3, "k_proj": 1.3, "embed_tokens": 2.0, "lm_head": 2.0}


def stored_tensors(model: Any) -> dict[str, torch.Tensor]:
    """The parameters, with tied ones only once, and then the persistent buffers."""
    saved = model.state_dict()
    buffers = {name: buffer for name, buffer in model.named_buffers() if name in saved}
    return dict(model.named_parameters()) | buffers


def randomise(tiny: TinyModel, model: Any) -> None:
    is_wrapper = tiny.config.get_text_config() is not tiny.config
    for name, weight in stored_tensors(model).items():
        if is_wrapper and TOWER.match(name):
            continue
        *_, module, kind = name.split(".")
        if draw := next((draw for end, draw in tiny.draws.items() if name.endswith(end)), None):
            draw(weight)
        elif kind == "bias":
            weight.normal_(0.0, 0.4)
        elif "norm" in module:
            weight.uniform_(0.5, 1.5).add_(tiny.idle_norm_weight - 1)
        elif weight.ndim > 1:
            weight.normal_(0.0, GAINS.get(module, 1.0) / weight.shape[-1] ** 0.5)
        else:
            raise SystemExit(f"say in `draws` how to draw {name}")


def save_model(tiny: TinyModel, folder: Path) -> None:
    model = auto_class(tiny.config).from_config(tiny.config)
    randomise(tiny, model)
    for name, weight in stored_tensors(model).items():
        if not name.endswith(tiny.stored_in_f32):
            weight.data = weight.data.to(tiny.dtype)
    model.save_pretrained(
        folder, max_shard_size=tiny.shard_size, save_original_format=tiny.save_original_format
    )
    if tiny.unread_tensors:
        unread = {
            name: torch.randn(shape).to(tiny.dtype) for name, shape in tiny.unread_tensors.items()
        }
        save_file(load_file(folder / WEIGHTS) | unread, folder / WEIGHTS, {"format": "pt"})
    newer = json.loads((folder / "config.json").read_text())
    spellings = [tiny.respell(newer), newer]
    write_json(folder / "config.json", spellings[not tiny.older_spelling])
    write_json(folder / RESPELLED, spellings[tiny.older_spelling])
    tiny.tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_json(
        folder / "tokenizer_config.json",
        tiny.tokenizer_config | {"tokenizer_class": "PreTrainedTokenizerFast"},
    )


def set_model_type(folder: Path, model_type: str) -> None:
    for path in (folder / "config.json", folder / RESPELLED):
        write_json(path, json.loads(path.read_text()) | {"model_type": model_type})
