"""Breaks a tiny model's reference in the ways that a wrong server might."""

import json
import re
import tempfile
import warnings
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from cases import Case, load, write_json
from safetensors.torch import load_file, save_file
from tiny_adapters import Fault, TinyAdapter
from tiny_checkpoints import stored_tensors
from tiny_models import TinyModel
from tiny_training import ADAPTER_CONFIG, ADAPTER_WEIGHTS, load_adapted
from transformers import AutoConfig


def with_settings(folder: Path, settings: dict[str, Any]) -> Any:
    config = AutoConfig.from_pretrained(folder)
    config.get_text_config().update(deepcopy(settings))
    return load(folder, None, torch.float32, config=config)


def with_filled(folder: Path, name_end: str, value: float) -> Any:
    model = load(folder, None, torch.float32)
    for name, weight in stored_tensors(model).items():
        if name.endswith(name_end):
            weight.fill_(value)
    return model


def with_fault(folder: Path, name: str, adapter: TinyAdapter, fault: Fault) -> Any:
    source = folder / "adapters" / name
    config = json.loads((source / ADAPTER_CONFIG).read_text())
    kept = {
        key: value
        for key, value in load_file(source / ADAPTER_WEIGHTS).items()
        if not (fault.lost and re.search(fault.lost, key))
    }
    # peft warns of the tensors that are lost.
    with tempfile.TemporaryDirectory() as faulty, warnings.catch_warnings(action="ignore"):
        write_json(Path(faulty, ADAPTER_CONFIG), config | fault.config)
        save_file(kept, Path(faulty, ADAPTER_WEIGHTS))
        return load_adapted(adapter, folder, Path(faulty), torch.float32)


def faulty_models(
    tiny: TinyModel, folder: Path, cases: list[Case]
) -> Iterator[tuple[str, Any, Case]]:
    """Each fault's name and model, and the case that should expose it."""
    plain = cases[0]
    for name, settings in tiny.faults.items():
        yield name, with_settings(folder, settings), plain
    for name, value in ({"norm.weight": tiny.idle_norm_weight} | tiny.idle_weights).items():
        yield f"no {name}", with_filled(folder, name, value), plain
    base = load(folder, None, torch.float32)
    for (name, adapter), case in zip(tiny.adapters.items(), cases[1:], strict=True):
        if not adapter.faults:
            yield f"adapter {name} not applied", base, case
        for fault in adapter.faults:
            yield f"adapter {name} with {fault}", with_fault(folder, name, adapter, fault), case
