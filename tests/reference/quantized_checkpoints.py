"""Packs a tiny model's 16-bit checkpoint, and unpacks it again."""

import json
import shutil
from pathlib import Path

import torch
from cases import write_json
from packers import Packer, Tensors
from safetensors.torch import save_file
from tiny_checkpoints import WEIGHTS

# The narrowest group, and the side of an FP8 block.
GROUP, BLOCK = 32, 128
# Rounding to 4 bits changes a matrix by a tenth or two, and a misreading by about its own size.
MOST_RELATIVE_ERROR = 0.3
# Calibrated for an FP8 cache. They are drawn as any unread tensor is, but must be positive.
KV_SCALES = (".k_scale", ".v_scale")


def powers_of_two(low: float, high: float, *shape: int) -> torch.Tensor:
    return torch.empty(shape).uniform_(low, high).exp2()


def roughened(weight: torch.Tensor) -> torch.Tensor:
    """Gives rows, groups and blocks ranges of their own, so that no two share a scale."""
    if weight.ndim == 3:
        # Stacked experts are [expert, input, output].
        return torch.stack([roughened(expert.T).T for expert in weight])
    size = weight.float().std()
    groups = (weight.float() / size).unflatten(1, (-1, GROUP))
    each_group = (*groups.shape[:2], 1)
    # A few groups have only one sign, which puts their zero points at an end of the range.
    offsets = 0.7 * torch.randn(each_group) * torch.where(torch.rand(each_group) < 0.04, 5, 1)
    groups = (groups + offsets) * powers_of_two(-1, 1, *each_group)
    matrix = groups.flatten(1) * powers_of_two(-0.5, 0.5, len(weight), 1)
    matrix /= matrix.std()
    for band in matrix.split(BLOCK):
        for block in band.split(BLOCK, dim=1):
            outlier = tuple(torch.randint(side, ()) for side in block.shape)
            block[outlier] = powers_of_two(3, 5)
    return (matrix * size).to(weight.dtype)


def module_of(name: str) -> str:
    return name.removesuffix(".weight")


def is_matrix(name: str, tensor: torch.Tensor) -> bool:
    if name.endswith(".weight"):
        return bool(tensor.ndim == 2) and "embed" not in name
    return bool(tensor.ndim == 3)


class PackedCheckpoint:
    def __init__(self, packer: Packer, original: Tensors) -> None:
        self.packer = packer
        self.tensors: Tensors = {}
        # For each weight that is packed, the ends of its stored tensors' names.
        self.parts: dict[str, list[str]] = {}
        matrices = {}
        for name, weight in sorted(original.items()):
            module = module_of(name)
            if is_matrix(name, weight) and packer.covers(module):
                matrices[name] = roughened(weight)
                stored = packer.pack(module, matrices[name])
                self.parts[name] = list(stored)
                self.tensors |= {module + end: part.contiguous() for end, part in stored.items()}
            elif name.endswith(KV_SCALES):
                self.tensors[name] = weight.float().abs()
            else:
                self.tensors[name] = weight
        self.check_round_trip(matrices)

    def unpacked(self, tensors: Tensors) -> Tensors:
        """`tensors` are those of this checkpoint, or a misreading of them."""
        plain = dict(tensors)
        for name, ends in self.parts.items():
            module = module_of(name)
            stored = {end: plain.pop(module + end) for end in ends}
            plain[name] = self.packer.unpack(module, stored).contiguous()
        return plain

    def check_round_trip(self, matrices: Tensors) -> None:
        """Shows that the library was driven as its own tools drive it."""
        unpacked = self.unpacked(self.tensors)
        for name, matrix in matrices.items():
            error = (unpacked[name] - matrix).norm() / matrix.float().norm()
            if unpacked[name].dtype != torch.float32 or not 0 < error < MOST_RELATIVE_ERROR:
                raise SystemExit(f"{name} comes back as {unpacked[name].dtype}, off by {error}")

    def save(self, original: Path, folder: Path) -> None:
        """The files other than the weights are those of `original`."""
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(original, folder)
        save_weights(self.tensors, folder)
        config = json.loads((folder / "config.json").read_text())
        write_json(folder / "config.json", config | {"quantization_config": self.packer.config()})


def save_weights(tensors: Tensors, folder: Path) -> None:
    save_file(tensors, folder / WEIGHTS, {"format": "pt"})
