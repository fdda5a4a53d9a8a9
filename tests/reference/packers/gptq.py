"""`gptq`, packed and unpacked by GPTQModel's `TorchLinear`."""

from dataclasses import asdict, dataclass
from typing import Any

import gptqmodel
import torch
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.quantization import QuantizeConfig, Quantizer
from gptqmodel.utils.model import (
    convert_gptq_v1_to_v2_format_module,
    convert_gptq_v2_to_v1_format_module,
)

from packers import (
    Misreading,
    Tensors,
    activation_order,
    as_linear,
    changing,
    groups_in_order,
    shifted,
    swapped_nibbles,
)

ONE_IN_EACH_NIBBLE = 0x11111111


@dataclass(frozen=True)
class Gptq:
    bits: int
    # -1 stands for a whole row.
    group_size: int
    sym: bool
    desc_act: bool = False
    format: str = "gptq"
    lm_head: bool = False

    @property
    def settings(self) -> Any:
        return QuantizeConfig(**asdict(self), act_group_aware=False, offload_to_disk=False)

    def config(self) -> dict[str, Any]:
        # The rest of `meta` describes the calibration.
        meta = {"quantizer": [f"gptqmodel:{gptqmodel.__version__}"]}
        return dict(self.settings.to_dict()) | {"meta": meta}

    def covers(self, module: str) -> bool:
        return self.lm_head if module == "lm_head" else not module.endswith("mlp.gate")

    def layer(self, rows: int, columns: int) -> Any:
        return TorchLinear(self.bits, self.group_size, self.sym, self.desc_act, columns, rows)

    def pack(self, module: str, weight: torch.Tensor) -> Tensors:
        rows, columns = weight.shape
        layer, settings = self.layer(rows, columns), self.settings
        order = activation_order(module, columns) if self.desc_act else torch.arange(columns)
        quantizer = Quantizer(settings)
        quantizer.configure(perchannel=True)
        quantizer.find_params(weight[:, order].float().reshape(-1, layer.group_size), weight=True)
        scales, zeros = quantizer.scale.view(rows, -1), quantizer.zero.view(rows, -1)
        groups = (order.argsort() // layer.group_size).int()
        layer.pack_original(as_linear(weight.float()), scales, zeros, groups)
        if self.format == "gptq":
            convert_gptq_v2_to_v1_format_module(layer, settings)
        return {f".{name}": tensor.clone() for name, tensor in layer.state_dict().items()}

    def unpack(self, module: str, stored: Tensors) -> torch.Tensor:
        layer = self.layer(stored[".scales"].shape[1], len(stored[".g_idx"])).float()
        layer.load_state_dict({name.removeprefix("."): tensor for name, tensor in stored.items()})
        if self.format == "gptq":
            convert_gptq_v1_to_v2_format_module(layer, self.bits, torch.int32)
        return layer.dequantize_weight().T

    def misreadings(self) -> dict[str, Misreading]:
        found = {
            "nibbles swapped": swapped_nibbles("qweight"),
            "another row's scale": shifted("scales", 1),
        }
        if self.group_size > 0:
            found["another group's scale"] = shifted("scales", 0)
        if self.desc_act:
            found["no g_idx"] = groups_in_order("g_idx")
        if not self.sym:
            found["another row's zero point"] = shifted("qzeros", 1)
        if self.bits == 4:
            step = -ONE_IN_EACH_NIBBLE if self.format == "gptq" else ONE_IN_EACH_NIBBLE
            found["the other version's zero points"] = changing("qzeros", lambda word: word + step)
        if self.lm_head:
            found["another row's scale in the head"] = shifted("lm_head.scales", 1)
        return found
