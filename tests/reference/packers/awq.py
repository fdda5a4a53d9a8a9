"""`awq`, packed by AutoAWQ's `WQLinear_GEMM` and unpacked by its `dequantize_gemm`."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from awq.models._config import AwqConfig
from awq.modules.linear import WQLinear_GEMM
from awq.quantize.quantizer import AwqQuantizer
from awq.utils.packing_utils import dequantize_gemm

from packers import Misreading, Tensors, as_linear, filled, shifted, swapped_nibbles

BITS = 4


@dataclass(frozen=True)
class Awq:
    group_size: int
    modules_to_not_convert: list[str] | None = None

    def config(self) -> dict[str, Any]:
        config = AwqConfig(
            q_group_size=self.group_size, modules_to_not_convert=self.modules_to_not_convert
        )
        return dict(config.to_transformers_dict())

    def covers(self, module: str) -> bool:
        kept = self.modules_to_not_convert or []
        return ".layers." in module and not any(part in module for part in kept)

    def pack(self, module: str, weight: torch.Tensor) -> Tensors:
        # A whole `AwqQuantizer` would want a model and a text to calibrate on.
        settings = SimpleNamespace(w_bit=BITS, group_size=self.group_size, zero_point=True)
        rounded, scales, zeros = AwqQuantizer.pseudo_quantize_tensor(settings, weight)
        packed = WQLinear_GEMM.from_linear(
            as_linear(rounded), BITS, self.group_size, scales=scales.T, zeros=zeros.T
        )
        return {f".{name}": tensor for name, tensor in packed.state_dict().items()}

    def unpack(self, module: str, stored: Tensors) -> torch.Tensor:
        scales = stored[".scales"].float()
        return dequantize_gemm(
            stored[".qweight"], stored[".qzeros"], scales, BITS, self.group_size
        ).T

    def misreadings(self) -> dict[str, Misreading]:
        return {
            "codes in another order": swapped_nibbles("qweight"),
            "zero points in another order": swapped_nibbles("qzeros"),
            "no zero points": filled("qzeros", 0x88),
            "another group's zero point": shifted("qzeros", 0),
            "another group's scale": shifted("scales", 0),
            "another row's scale": shifted("scales", 1),
        }
