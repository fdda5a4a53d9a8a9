"""`bitsandbytes`, packed and unpacked by that library."""

from dataclasses import dataclass
from typing import Any

import bitsandbytes as bnb
import torch
from transformers import BitsAndBytesConfig
from transformers.quantizers.quantizers_utils import should_convert_module

from packers import Misreading, Tensors, shifted, swapped_nibbles


@dataclass(frozen=True)
class Bitsandbytes:
    quant_type: str
    # Whether the scales are quantised too.
    nested: bool = False
    skipped: list[str] | None = None

    def config(self) -> dict[str, Any]:
        config = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type=self.quant_type,
            bnb_4bit_use_double_quant=self.nested,
            bnb_4bit_compute_dtype=torch.bfloat16,
            llm_int8_skip_modules=self.skipped,
        )
        return dict(config.to_dict())

    def covers(self, module: str) -> bool:
        return bool(should_convert_module(module, self.skipped or ["lm_head"]))

    def pack(self, module: str, weight: torch.Tensor) -> Tensors:
        rows, columns = weight.shape
        layer = bnb.nn.Linear4bit(columns, rows, bias=False, device="meta")
        # Moving the weight is what quantises it.
        layer.weight = bnb.nn.Params4bit(
            weight, False, compress_statistics=self.nested, quant_type=self.quant_type
        ).to("cpu")
        return {f".{name}": tensor.clone() for name, tensor in layer.state_dict().items()}

    def unpack(self, module: str, stored: Tensors) -> torch.Tensor:
        rest = {name: tensor for name, tensor in stored.items() if name != ".weight"}
        state = bnb.functional.QuantState.from_dict(rest, "cpu")
        state.dtype = torch.float32
        return bnb.functional.dequantize_4bit(stored[".weight"], state)

    def misreadings(self) -> dict[str, Misreading]:
        found = {
            "nibbles swapped": swapped_nibbles("_proj.weight"),
            "another block's scale": shifted(".absmax", 0),
        }
        if self.nested:
            found["another scale of scales"] = shifted("nested_absmax", 0)
        return found
