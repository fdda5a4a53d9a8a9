"""How a family describes its tiny adapters, and the parts that several families share."""

from dataclasses import dataclass, field
from typing import Any

import torch

# The rows that training changes in a saved embedding or head.
CHANGED_TOKENS = [7, 40, 41, 150, 283]
# The first id past the vocabulary of the small models.
NEW = 307


@dataclass(frozen=True)
class Fault:
    """Changes to a saved adapter: fields of its config, and a regex for the tensors to lose."""

    config: dict[str, Any] = field(default_factory=dict)
    lost: str | None = None


@dataclass(frozen=True)
class TinyAdapter:
    dtype: torch.dtype
    lora: dict[str, Any]
    # Each stands for a server that drops a feature, and must miss the tolerance.
    faults: tuple[Fault, ...] = ()
    # How many tokens the vocabulary gains or loses before training.
    added_tokens: int = 0
    save_embedding_layers: bool | str = "auto"
    # Standard deviation of an update, for inputs of unit size.
    gain: float = 0.5
    # Replacements in the saved tensors' names, as if it were trained on another model class.
    renamed: dict[str, str] = field(default_factory=dict)
    # Whether it is as transformers 4 made it: see `older`.
    is_older: bool = False
    # Whether peft still loads such an adapter, and so can confirm its reference.
    peft_converts: bool = False


ADAPTERS = {
    "all": TinyAdapter(torch.bfloat16, {"r": 16, "lora_alpha": 32, "target_modules": "all-linear"}),
    "qv": TinyAdapter(
        torch.float32, {"r": 3, "lora_alpha": 4.5, "target_modules": ["q_proj", "v_proj"]}
    ),
    # Parts of the q/k/v and gate/up groups, in the second layer alone.
    "wide": TinyAdapter(
        torch.float16,
        {
            "r": 40,
            "lora_alpha": 20,
            "target_modules": ["k_proj", "o_proj", "dense", "up_proj", "down_proj", "fc2"],
            "layers_to_transform": [1],
        },
    ),
}


def feature(
    *faults: Fault,
    dtype: torch.dtype = torch.bfloat16,
    added_tokens: int = 0,
    save_embedding_layers: bool | str = "auto",
    gain: float = 0.5,
    renamed: dict[str, str] | None = None,
    **lora: Any,
) -> TinyAdapter:
    plain = {"r": 4, "lora_alpha": 8, "target_modules": ["v_proj", "up_proj"]}
    return TinyAdapter(
        dtype, plain | lora, faults, added_tokens, save_embedding_layers, gain, renamed or {}
    )


def older(
    *target_modules: str,
    faults: tuple[Fault, ...] = (),
    gain: float = 1.0,
    peft_converts: bool = False,
) -> TinyAdapter:
    """LoRA on the modules of transformers 4, whose names are those of the checkpoint's tensors.

    There each expert is a module of its own, and so has a pair of its own.
    """
    lora = {"r": 3, "lora_alpha": 6, "target_modules": list(target_modules)}
    return TinyAdapter(
        torch.bfloat16, lora, faults, gain=gain, is_older=True, peft_converts=peft_converts
    )


def losing(*patterns: str) -> tuple[Fault, ...]:
    """One fault for each regex, so that each part of an adapter is shown to matter."""
    return tuple(Fault(lost=pattern) for pattern in patterns)


EMBEDDING, HEAD = "embed_tokens", "lm_head"
NO_DORA = Fault({"use_dora": False}, "magnitude")
NO_BIASES = Fault(lost=".bias")
NO_LORA_BIAS = Fault({"lora_bias": False}, "lora_B.bias")
NO_SAVED_MODULES = Fault({"modules_to_save": None}, "norm")
NO_SAVED_ROWS = Fault({"modules_to_save": None}, "embed_tokens|lm_head")
NO_TOKENS = Fault({"trainable_token_indices": None}, "token_adapter")
NO_EMBEDDING_LORA = Fault(lost="lora_embedding")
NO_HEAD_LORA = Fault({"ensure_weight_tying": False}, "lm_head.lora")
NO_BASE_LAYER = Fault(lost="base_layer")
PLAIN = {"lora": feature(target_modules="all-linear")}
