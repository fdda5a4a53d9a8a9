"""Granite with experts."""

from tiny_adapters import (
    HEAD,
    NO_HEAD_LORA,
    NO_LORA_BIAS,
    NO_SAVED_MODULES,
    PLAIN,
    feature,
    losing,
    older,
)
from tiny_models import (
    mixed_signs,
    normal,
    plain_rope,
    small,
)
from transformers import (
    GraniteMoeConfig,
)

MULTIPLIERS = {
    "embedding_multiplier": 2.0,
    "attention_multiplier": 0.33,
    "residual_multiplier": 0.65,
    "logits_scaling": 1.7,
}

MODELS = {
    "granitemoe": small(
        GraniteMoeConfig,
        **MULTIPLIERS,
        hidden_size=48,
        intermediate_size=26,
        num_attention_heads=3,
        num_local_experts=7,
        num_experts_per_tok=3,
        tie_word_embeddings=True,
        rope_parameters=plain_rope(1500000.0),
        draws={
            "embed_tokens.weight": normal(0.4),
            "model.norm.weight": mixed_signs(1.0),
            "experts.down_proj": normal(0.5),
        },
        faults={f"no {name}": {name: 1.0} for name in MULTIPLIERS}
        | {"scaled by the head size": {"attention_multiplier": 0.25}},
        older_spelling=True,
        adapters=PLAIN
        | {
            "experts": feature(
                *losing(r"experts\.base_layer\.lora", r"experts\.lora", "router"),
                target_modules=[],
                target_parameters=["experts.gate_up_proj", "experts.down_proj", "router.weight"],
                gain=1.0,
            ),
            # `logits_scaling` divides what both of them give.
            "head_and_final_norm": feature(
                NO_HEAD_LORA,
                NO_SAVED_MODULES,
                target_modules=[HEAD],
                modules_to_save=["model.norm"],
                save_embedding_layers=False,
                gain=1.0,
            ),
            "older_router": older("o_proj", "router.layer", faults=losing("router")),
            "head_with_bias": feature(
                NO_LORA_BIAS, target_modules=[HEAD], lora_bias=True, save_embedding_layers=False
            ),
        },
    ),
}
