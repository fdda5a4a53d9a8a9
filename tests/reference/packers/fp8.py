"""`fp8`, packed and unpacked by transformers' `Fp8Quantize` and `Fp8Dequantize`."""

import re
from dataclasses import dataclass
from typing import Any

import torch
from transformers import FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

from packers import Misreading, Tensors, shifted

BLOCK = 128


def quantizer(block: tuple[int, int] | None) -> Any:
    return FineGrainedFP8HfQuantizer(FineGrainedFP8Config(weight_block_size=block))


def quantize(weight: torch.Tensor, block: tuple[int, int] | None) -> tuple[Any, Any]:
    packed = Fp8Quantize(quantizer(block)).convert({"matrix.weight": weight})
    return packed["matrix.weight"], packed["matrix.weight_scale_inv"]


def dequantize(codes: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    """transformers finds the block from the shapes."""
    stored = {"weight": codes, "weight_scale_inv": scales}
    return Fp8Dequantize(quantizer(None)).convert(stored)["weight"]


def in_whole_blocks(matrix: torch.Tensor) -> torch.Tensor:
    """transformers takes no partial block, and DeepSeek's checkpoints have some."""
    rows, columns = matrix.shape
    return torch.nn.functional.pad(matrix.float(), (0, -columns % BLOCK, 0, -rows % BLOCK))


class Fp8Blocks:
    """As DeepSeek's checkpoints have it, whose config lists no module that stays in 16 bits."""

    def config(self) -> dict[str, Any]:
        return {
            "quant_method": "fp8",
            "activation_scheme": "dynamic",
            "fmt": "e4m3",
            "weight_block_size": [BLOCK, BLOCK],
        }

    def covers(self, module: str) -> bool:
        return not module.endswith(("lm_head", "mlp.gate", "eh_proj"))

    def pack(self, module: str, weight: torch.Tensor) -> Tensors:
        rows, columns = weight.shape
        codes, scales = quantize(in_whole_blocks(weight), (BLOCK, BLOCK))
        return {".weight": codes[:rows, :columns], ".weight_scale_inv": scales}

    def unpack(self, module: str, stored: Tensors) -> torch.Tensor:
        rows, columns = stored[".weight"].shape
        whole = dequantize(in_whole_blocks(stored[".weight"]), stored[".weight_scale_inv"])
        return whole[:rows, :columns]

    def misreadings(self) -> dict[str, Misreading]:
        return {
            "the scale of the block above": shifted("weight_scale_inv", 0),
            "the scale of the block to the left": shifted("weight_scale_inv", 1),
            "the same in kv_b_proj alone": shifted("kv_b_proj.weight_scale_inv", 0),
        }


def one_scale_for_fused_parts(tensors: Tensors) -> Tensors:
    def first_part(name: str) -> str:
        return re.sub(r"[kv]_proj", "q_proj", name).replace("up_proj", "gate_proj")

    return {name: tensors[first_part(name) if "_scale" in name else name] for name in tensors}


@dataclass(frozen=True)
class Fp8Tensors:
    """One scale for each weight, and a static one for its input. Makers name them differently."""

    settings: dict[str, Any]
    weight_scale: str
    input_scale: str

    def config(self) -> dict[str, Any]:
        return {"quant_method": "fp8", "activation_scheme": "static"} | self.settings

    def covers(self, module: str) -> bool:
        return ".layers." in module and "vision_tower" not in module

    def pack(self, module: str, weight: torch.Tensor) -> Tensors:
        codes, scale = quantize(weight, None)
        return {
            ".weight": codes,
            self.weight_scale: scale.reshape(()),
            self.input_scale: torch.empty(()).uniform_(0.01, 0.05),
        }

    def unpack(self, module: str, stored: Tensors) -> torch.Tensor:
        return dequantize(stored[".weight"], stored[self.weight_scale].reshape(1, 1))

    def misreadings(self) -> dict[str, Misreading]:
        return {"one scale for fused parts": one_scale_for_fused_parts}
