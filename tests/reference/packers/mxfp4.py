"""`mxfp4`, packed by Triton's `MXFP4Tensor` and `MXScaleTensor`, and unpacked by transformers."""

from typing import Any

import torch
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from triton.tools.mxfp import MXFP4Tensor, MXScaleTensor

from packers import Misreading, Tensors, shifted, swapped_nibbles

BLOCK = 32
# The largest power of two in e2m1. The MX specification divides a block's largest value by it.
LARGEST_POWER = 4


class Mxfp4:
    """gpt-oss's experts, whose 16-bit weights are [expert, input, output]."""

    def config(self) -> dict[str, Any]:
        return {
            "quant_method": "mxfp4",
            "modules_to_not_convert": [
                "model.layers.*.self_attn",
                "model.layers.*.mlp.router",
                "model.embed_tokens",
                "lm_head",
            ],
        }

    def covers(self, module: str) -> bool:
        return ".experts." in module

    def pack(self, module: str, weight: torch.Tensor) -> Tensors:
        blocks = weight.mT.float().contiguous().unflatten(2, (-1, BLOCK))
        scales = MXScaleTensor(blocks.abs().amax(3) / LARGEST_POWER)
        codes = MXFP4Tensor(blocks / scales.to(torch.float32)[..., None])
        return {"_blocks": codes.to_packed_tensor(dim=3), "_scales": scales.data}

    def unpack(self, module: str, stored: Tensors) -> torch.Tensor:
        return convert_moe_packed_tensors(stored["_blocks"], stored["_scales"], dtype=torch.float32)

    def misreadings(self) -> dict[str, Misreading]:
        return {
            "nibbles swapped": swapped_nibbles("_blocks"),
            "another expert's scale": shifted("_scales", 0),
            "another row's scale": shifted("_scales", 1),
            "another block's scale": shifted("_scales", 2),
        }
