"""Write a very small model and its adapter in each of the ways that `torch.save` can.

Every file in `torch_files/model` holds the weights of the safetensors file there, and the same goes
for `torch_files/adapter`, and for `torch_files/qv`, which fits the tiny Llama. Those in
`torch_files/refused` are sound files that hold something else.
"""

import argparse
import json
import shutil
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, GraniteMoeConfig

HERE = Path(__file__).parent
OUT = HERE / "torch_files"
Tensors = dict[str, Any]


def each(tensors: Tensors, change: Callable[[torch.Tensor], torch.Tensor]) -> Tensors:
    return {name: change(tensor) for name, tensor in tensors.items()}


def transposed(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.mT.contiguous().mT if tensor.ndim > 1 else tensor


def reversed_layout(tensor: torch.Tensor) -> torch.Tensor:
    order = list(reversed(range(tensor.ndim)))
    return tensor.permute(order).contiguous().permute(order)


def spaced(tensor: torch.Tensor) -> torch.Tensor:
    """Every other element of a larger tensor, from an offset on."""
    wide = torch.full((*tensor.shape[:-1], 2 * tensor.shape[-1] + 3), torch.nan, dtype=tensor.dtype)
    wide[..., 3::2] = tensor
    return wide[..., 3::2]


def in_one_storage(tensors: Tensors) -> Tensors:
    """As FSDP and DeepSpeed hold them."""
    flat = torch.cat([tensor.flatten() for tensor in tensors.values()])
    parts = flat.split([tensor.numel() for tensor in tensors.values()])
    return {name: part.view_as(tensors[name]) for name, part in zip(tensors, parts, strict=True)}


def with_attribute(tensor: torch.Tensor) -> torch.Tensor:
    tensor.note = "trained"
    return tensor


def with_other_entries(tensors: Tensors) -> Tensors:
    return tensors | {
        "step": 2**70,
        "loss": 0.5,
        "offset": -(2**40),
        "note": "é",
        "seed": b"\x00\xff",
        "targets": {"q_proj"},
        "nothing": None,
        "dtype": torch.bfloat16,
        "shape": torch.Size([2, 3]),
        "optimizer": {"state": {0: {"step": torch.tensor([3])}}, "groups": [True, (1, 2)]},
    }


def save_legacy(content: Any, file: Path, protocol: int = 2) -> None:
    torch.save(content, file, pickle_protocol=protocol, _use_new_zipfile_serialization=False)


def repack(source: Path, target: Path, compression: int = zipfile.ZIP_STORED) -> None:
    """Every size and offset gets zip64's fields, as those past 4 GiB do."""
    with zipfile.ZipFile(source) as old:
        entries = {name: old.read(name) for name in old.namelist()}
    with patch("zipfile.ZIP64_LIMIT", 0), zipfile.ZipFile(target, "w", compression) as new:
        for name, content in entries.items():
            with new.open(name, "w", force_zip64=True) as entry:
                entry.write(content)


def write_model(model: Any, folder: Path) -> None:
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    # It has the tied head, and `_metadata`.
    tensors = model.state_dict()
    torch.save(tensors, folder / "plain.bin")
    save_legacy(tensors, folder / "legacy.bin")
    for layout in (transposed, reversed_layout):
        torch.save(each(tensors, layout), folder / f"{layout.__name__}.bin")
    (folder / "sharded").mkdir()
    shards = {name: f"pytorch_model-{at % 2}.bin" for at, name in enumerate(tensors)}
    for shard in set(shards.values()):
        own = {name: tensor for name, tensor in tensors.items() if shards[name] == shard}
        torch.save(own, folder / "sharded" / shard)
    (folder / "sharded/pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shards}))


def write_adapter(model: Any, folder: Path) -> Tensors:
    config = LoraConfig(r=3, target_modules=["q_proj", "o_proj"], init_lora_weights=False)
    adapted = get_peft_model(model, config)
    adapted.save_pretrained(folder, safe_serialization=False)
    (folder / "adapter_model.bin").rename(folder / "plain.bin")
    adapted.save_pretrained(folder)
    (folder / "README.md").unlink()
    tensors: Tensors = load_file(folder / "adapter_model.safetensors")
    parameters = each(tensors, torch.nn.Parameter)
    for name, content in {
        "spaced": each(tensors, spaced),
        "one_storage": in_one_storage(tensors),
        "parameters": OrderedDict(parameters),
        "attributes": each(each(tensors, torch.clone), with_attribute),
        "parameter_attributes": each(each(tensors, torch.nn.Parameter), with_attribute),
    }.items():
        torch.save(content, folder / f"{name}.bin")
    for protocol in range(2, 6):
        content = with_other_entries(each(tensors, transposed))
        torch.save(content, folder / f"protocol_{protocol}.bin", pickle_protocol=protocol)
        save_legacy(content, folder / f"legacy_{protocol}.bin", protocol)
    repack(folder / "plain.bin", folder / "zip64.bin")
    return tensors


def write_refused(tensors: Tensors, folder: Path) -> None:
    folder.mkdir()
    name, first = next(iter(tensors.items()))
    for file, content in {
        "arguments": argparse.Namespace(learning_rate=0.1),
        "module": torch.nn.Linear(1, 1),
        "nested": {"state_dict": tensors},
        "list": list(tensors.values()),
        "empty": {},
        "expanded": tensors | {name: torch.ones(1).expand(2**20, 2**20)},
        "negated": tensors | {name: torch._neg_view(first)},
        "f64": each(tensors, torch.Tensor.double),
    }.items():
        torch.save(content, folder / f"{file}.bin")
    repack(OUT / "adapter/plain.bin", folder / "compressed.bin", zipfile.ZIP_DEFLATED)


def main() -> None:
    torch.manual_seed(0)
    shutil.rmtree(OUT, ignore_errors=True)
    # Its experts are tensors of three dimensions.
    config = GraniteMoeConfig(
        vocab_size=24,
        hidden_size=16,
        intermediate_size=6,
        num_hidden_layers=1,
        num_attention_heads=1,
        num_key_value_heads=1,
        num_local_experts=3,
        num_experts_per_tok=2,
        max_position_embeddings=64,
        initializer_range=0.3,
        tie_word_embeddings=True,
    )
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    write_model(model, OUT / "model")
    write_refused(write_adapter(model, OUT / "adapter"), OUT / "refused")

    qv = HERE / "tiny/llama/adapters/qv"
    (OUT / "qv").mkdir()
    shutil.copy(qv / "adapter_config.json", OUT / "qv")
    torch.save(load_file(qv / "adapter_model.safetensors"), OUT / "qv/adapter_model.bin")


if __name__ == "__main__":
    main()
