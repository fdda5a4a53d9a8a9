"""Saves tiny adapters with random weights in place of trained ones, and loads them again."""

import json
import shutil
import tempfile
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from cases import load, write_json
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from tiny_adapters import CHANGED_TOKENS, TinyAdapter
from tiny_checkpoints import WEIGHTS

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


def change_rows(matrix: torch.Tensor, base_rows: int) -> None:
    rows = [*CHANGED_TOKENS, *range(base_rows, len(matrix))]
    matrix[rows] = torch.randn(len(rows), matrix.shape[1]) * 2 / matrix.shape[1] ** 0.5


def imitate_training(model: Any, adapter: TinyAdapter, base_rows: int) -> None:
    rank = adapter.lora["r"]
    strength = rank / model.peft_config["default"].lora_alpha
    for name, weight in model.named_parameters():
        if not weight.requires_grad:
            continue
        if "magnitude" in name:
            weight.mul_(torch.empty_like(weight).uniform_(0.6, 1.4))
        elif name.endswith(".bias"):
            weight.normal_(0.0, 0.4)
        elif "lora_embedding_A" in name:
            weight.normal_(0.0, rank**-0.5)
        elif "lora_embedding_B" in name:
            weight.normal_(0.0, 1.4 * strength / len(weight) ** 0.5)
        elif "lora_A" in name:
            weight.normal_(0.0, 1 / weight.shape[1] ** 0.5)
        elif "lora_B" in name:
            # On fused experts, B holds the columns of them all.
            experts = getattr(model.get_submodule(name.split(".lora_B")[0]), "num_experts", 1)
            weight.normal_(0.0, adapter.gain * strength / (weight.shape[1] / experts) ** 0.5)
        elif "router" in name:
            weight.add_(torch.randn_like(weight) * weight.std())
        elif "norm" in name:
            weight.add_(torch.empty_like(weight).uniform_(-0.5, 0.5))
        elif "trainable_tokens" in name:
            weight.normal_(0.0, 2 / weight.shape[1] ** 0.5)
        else:
            change_rows(weight, base_rows)


def save_with_peft(adapter: TinyAdapter, config: Any, base: Path, folder: Path) -> None:
    model = load(base, None, torch.float32, adapter.added_tokens)
    base_rows = model.config.get_text_config().vocab_size - adapter.added_tokens
    if adapter.added_tokens and adapter.save_embedding_layers:
        for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
            change_rows(layer.weight, base_rows)
    model = get_peft_model(model, config)
    imitate_training(model, adapter, base_rows)
    model.to(adapter.dtype).save_pretrained(
        folder, save_embedding_layers=adapter.save_embedding_layers
    )
    (folder / "README.md").unlink()


def pair_names(weight_name: str) -> tuple[str, str]:
    module = f"base_model.model.{weight_name.removesuffix('.weight')}"
    return f"{module}.lora_A.weight", f"{module}.lora_B.weight"


def save_older(adapter: TinyAdapter, config: Any, base: Path, folder: Path) -> None:
    targets = tuple(f".{target}.weight" for target in config.target_modules)
    deviation_of_b = adapter.gain * config.r**0.5 / config.lora_alpha
    tensors = {}
    for name, weight in sorted(load_file(base / WEIGHTS).items()):
        if name.endswith(targets):
            a, b = pair_names(name)
            outputs, inputs = weight.shape
            tensors[a] = (torch.randn(config.r, inputs) / inputs**0.5).to(adapter.dtype)
            tensors[b] = (torch.randn(outputs, config.r) * deviation_of_b).to(adapter.dtype)
    config.save_pretrained(folder)
    save_file(tensors, folder / ADAPTER_WEIGHTS, {"format": "pt"})


def tidy_config(folder: Path, base_name: str) -> None:
    """peft records a local base's absolute path, and lists the targets in set order."""
    saved = json.loads((folder / ADAPTER_CONFIG).read_text())
    saved["base_model_name_or_path"] = base_name
    for targets in (saved["target_modules"], saved["target_parameters"]):
        if isinstance(targets, list):
            targets.sort()
    write_json(folder / ADAPTER_CONFIG, saved)


def save_adapter(adapter: TinyAdapter, base: Path, folder: Path) -> None:
    config = LoraConfig(task_type="CAUSAL_LM", **deepcopy(adapter.lora))
    (save_older if adapter.is_older else save_with_peft)(adapter, config, base, folder)
    tidy_config(folder, base.name)


def load_merged(base: Path, folder: Path, dtype: torch.dtype) -> Any:
    """Adds each pair's product to the checkpoint's tensor of the same name."""
    config = json.loads((folder / ADAPTER_CONFIG).read_text())
    pairs = load_file(folder / ADAPTER_WEIGHTS)
    weights = {name: weight.float() for name, weight in load_file(base / WEIGHTS).items()}
    for name, weight in weights.items():
        a, b = pair_names(name)
        if a in pairs:
            weight += config["lora_alpha"] / config["r"] * pairs[b].float() @ pairs[a].float()
    with tempfile.TemporaryDirectory() as merged:
        shutil.copy(base / "config.json", merged)
        save_file(weights, Path(merged, WEIGHTS), {"format": "pt"})
        return load(merged, None, dtype)


def load_adapted(adapter: TinyAdapter, base: Path, folder: Path, dtype: torch.dtype) -> Any:
    if adapter.is_older:
        return load_merged(base, folder, dtype)
    return load(base, folder, dtype, adapter.added_tokens)


def rename_tensors(folder: Path, old: str, new: str) -> None:
    tensors = load_file(folder / ADAPTER_WEIGHTS)
    renamed = {name.replace(old, new): tensor for name, tensor in tensors.items()}
    save_file(renamed, folder / ADAPTER_WEIGHTS, {"format": "pt"})
