"""`compressed-tensors`, packed and unpacked by that library's compressors."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from compressed_tensors.compressors import BaseCompressor, ModelCompressor
from compressed_tensors.compressors.format import infer_module_format
from compressed_tensors.quantization import QuantizationConfig, QuantizationScheme
from compressed_tensors.quantization.utils import calculate_qparams
from compressed_tensors.utils.match import is_match

from packers import Misreading, Tensors, activation_order

LINEAR = torch.nn.Linear(1, 1)


def scheme(*targets: str, inputs: dict[str, Any] | None = None, **weights: Any) -> Any:
    group = QuantizationScheme(targets=list(targets), weights=weights, input_activations=inputs)
    group.format = infer_module_format(torch.nn.Linear, group).value
    return group


def compressor(group: Any) -> Any:
    return BaseCompressor.get_value_from_registry(group.format)


def tiles(weight: torch.Tensor, args: Any) -> torch.Tensor:
    """As [tile's row, row, tile's column, column], where a tile has one scale."""
    height, width = args.block_structure or (1, args.group_size or weight.shape[1])
    return weight.unflatten(1, (-1, width)).unflatten(0, (-1, height))


@dataclass(frozen=True)
class CompressedTensors:
    groups: list[Any]
    ignore: list[str]
    faults: dict[str, Misreading]

    def config(self) -> dict[str, Any]:
        formats = {group.format for group in self.groups}
        config = QuantizationConfig(
            config_groups={f"group_{index}": group for index, group in enumerate(self.groups)},
            format=formats.pop() if len(formats) == 1 else "mixed-precision",
            ignore=self.ignore,
            quantization_status="compressed",
        )
        with tempfile.TemporaryDirectory() as folder:
            ModelCompressor(quantization_config=config).update_config(folder)
            return dict(json.loads(Path(folder, "config.json").read_text())["quantization_config"])

    def group_of(self, module: str) -> Any:
        found = (
            each for each in self.groups if is_match(module, LINEAR, each.targets, self.ignore)
        )
        return next(found, None)

    def covers(self, module: str) -> bool:
        return self.group_of(module) is not None

    def pack(self, module: str, weight: torch.Tensor) -> Tensors:
        group, state = self.group_of(module), {"weight": weight}
        args = group.weights
        if args.actorder == "group":
            order = activation_order(module, weight.shape[1])
            state["weight_g_idx"] = (order.argsort() // args.group_size).int()
            weight = weight[:, order]
        tiled = tiles(weight, args)
        scales, zeros = calculate_qparams(tiled.amin((1, 3)), tiled.amax((1, 3)), args)
        state |= {"weight_scale": scales, "weight_zero_point": zeros}
        packed = compressor(group).compress(state, group)
        return {f".{name}": tensor for name, tensor in packed.items()}

    def unpack(self, module: str, stored: Tensors) -> torch.Tensor:
        group = self.group_of(module)
        state = {name.removeprefix("."): tensor for name, tensor in stored.items()}
        state["weight_scale"] = state["weight_scale"].float()
        return compressor(group).decompress(state, group)["weight"]

    def misreadings(self) -> dict[str, Misreading]:
        return self.faults
