"""Each file here drives the library that makes one quantised format.

The libraries' calibration is left out, since it only chooses better codes. Unpacking is done in
f32, where a code times its scale is not rounded to 16 bits.
"""

import re
import zlib
from collections.abc import Callable
from typing import Any, Protocol

import torch

Tensors = dict[str, Any]
# From a checkpoint's tensors to those that a faulty reader would see in them.
Misreading = Callable[[Tensors], Tensors]


class Packer(Protocol):
    """`module` is a stored weight's name without `.weight`."""

    def config(self) -> dict[str, Any]:
        """The `quantization_config` of config.json."""

    def covers(self, module: str) -> bool: ...

    def pack(self, module: str, weight: torch.Tensor) -> Tensors:
        """The tensors that replace a weight, by what follows `module` in their names."""

    def unpack(self, module: str, stored: Tensors) -> torch.Tensor: ...

    def misreadings(self) -> dict[str, Misreading]:
        """Each must miss the tolerance."""


def as_linear(weight: torch.Tensor) -> Any:
    linear = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    linear.weight = torch.nn.Parameter(weight)
    return linear


def activation_order(module: str, columns: int) -> torch.Tensor:
    """Columns by falling activation. Modules that read one input have one order."""
    input_name = re.sub(r"([qkv]|gate|up)_proj$", "input", module)
    generator = torch.Generator().manual_seed(zlib.crc32(input_name.encode()))
    return torch.randperm(columns, generator=generator)


def changing(name_end: str, change: Callable[[torch.Tensor], torch.Tensor]) -> Misreading:
    return lambda tensors: {
        name: change(tensor) if name.endswith(name_end) else tensor
        for name, tensor in tensors.items()
    }


def shifted(name_end: str, dim: int) -> Misreading:
    """Each value is taken from its neighbour along `dim`."""
    return changing(name_end, lambda tensor: tensor.roll(1, dim))


def swapped_nibbles(name_end: str) -> Misreading:
    def swap(tensor: torch.Tensor) -> torch.Tensor:
        # bitsandbytes keeps its codes under the name of a 16-bit weight.
        if tensor.is_floating_point():
            return tensor
        pairs = tensor.view(torch.uint8)
        return (pairs << 4 | pairs >> 4).view(tensor.dtype)

    return changing(name_end, swap)


def filled(name_end: str, byte: int) -> Misreading:
    return changing(
        name_end, lambda tensor: torch.full_like(tensor.view(torch.uint8), byte).view(tensor.dtype)
    )


def groups_in_order(name_end: str) -> Misreading:
    return changing(name_end, lambda groups: groups.sort().values)
