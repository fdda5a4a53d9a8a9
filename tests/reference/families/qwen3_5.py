"""Qwen3.5 and 3.6: a dense model in its wrapper, and one with experts as text alone."""

from typing import Any

from spellings import Config, without
from tiny_adapters import (
    NO_SAVED_MODULES,
    PLAIN,
    feature,
    losing,
)
from tiny_models import (
    FULL,
    mixed_signs,
    normal,
    plain_rope,
    small,
    uniform,
    wrapped,
)
from transformers import (
    Qwen3_5Config,
    Qwen3_5MoeTextConfig,
)

LINEAR = "linear_attention"
ROPE = plain_rope(200.0, partial_rotary_factor=0.25) | {
    "mrope_interleaved": True,
    "mrope_section": [2, 2, 2],
}
HYBRID: dict[str, Any] = {
    "head_dim": 48,
    "rope_parameters": ROPE,
    # With a tiny one, the gated norm would cancel the scale of the queries.
    "rms_norm_eps": 2e-4,
    "idle_norm_weight": 0.0,
    "stored_in_f32": ("A_log", "linear_attn.norm.weight"),
    "draws": {
        # A head forgets over a few tokens, or tens of them.
        "A_log": uniform(-4.0, -2.0),
        "dt_bias": uniform(-1.5, 3.0),
        # Unlike the other norms, this one adds no 1 to its weight.
        "linear_attn.norm.weight": uniform(0.5, 1.5),
        "model.norm.weight": mixed_signs(0.0),
        # Stacked delta nets magnify rounding, which would loosen the tolerance.
        "out_proj.weight": normal(0.06),
        "mlp.down_proj.weight": normal(0.06),
        "embed_tokens.weight": normal(0.4),
        "o_proj.weight": normal(0.25),
    },
    "idle_weights": {"A_log": 0.0, "dt_bias": 0.0, "linear_attn.norm.weight": 1.0},
    "faults": {
        "default epsilon": {"rms_norm_eps": 1e-6},
        "whole heads rotate": {"rope_parameters": ROPE | {"partial_rotary_factor": 1.0}},
        "default theta": {"rope_parameters": ROPE | {"rope_theta": 10000000.0}},
    },
    # Part of the head that predicts further tokens.
    "unread_tensors": {"mtp.fc.weight": (8, 16), "mtp.layers.0.input_layernorm.weight": (8,)},
}
DELTA_NET = ["in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a", "linear_attn.out_proj"]
SHARED_EXPERT = ["gate_proj", "up_proj", "down_proj", "shared_expert_gate"]


def text_spelling(config: Config) -> Config:
    return without(config, "partial_rotary_factor", "bos_token_id", "pad_token_id") | {
        "attn_output_gate": True,
        "full_attention_interval": config["layer_types"].index(FULL) + 1,
        "mamba_ssm_dtype": "float32",
        "mlp_only_layers": [],
        "mtp_num_hidden_layers": 1,
        "mtp_use_dedicated_embeddings": False,
    }


def wrapper_spelling(config: Config) -> Config:
    return without(config, "dtype") | {
        "text_config": text_spelling(config["text_config"]) | {"dtype": config["dtype"]},
        "vision_config": without(config["vision_config"], "rope_parameters")
        | {"model_type": "qwen3_5"},
    }


MODELS = {
    "qwen3_5": small(
        wrapped(
            Qwen3_5Config,
            vision_config={
                "depth": 1,
                "hidden_size": 8,
                "intermediate_size": 8,
                "num_heads": 1,
                "patch_size": 2,
                "num_position_embeddings": 4,
                "out_hidden_size": 56,
            },
            vision_start_token_id=298,
            vision_end_token_id=299,
            image_token_id=300,
            video_token_id=301,
            tie_word_embeddings=True,
        ),
        **HYBRID,
        hidden_size=56,
        intermediate_size=44,
        num_hidden_layers=4,
        layer_types=[LINEAR, LINEAR, LINEAR, FULL],
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        linear_key_head_dim=16,
        linear_value_head_dim=24,
        tie_word_embeddings=True,
        older_spelling=True,
        respell=wrapper_spelling,
        adapters=PLAIN
        | {
            "delta_net": feature(*losing(*DELTA_NET), target_modules=DELTA_NET, gain=1.5),
            "text_only": feature(
                NO_SAVED_MODULES,
                *losing("q_proj"),
                target_modules=["q_proj", "v_proj"],
                modules_to_save=["linear_attn.norm", "q_norm"],
                gain=1.0,
                renamed={"model.language_model.": "model."},
            ),
        },
    ),
    "qwen3_5_moe": small(
        lambda intermediate_size, **settings: Qwen3_5MoeTextConfig(**settings),
        **HYBRID,
        hidden_size=40,
        layer_types=[LINEAR, FULL],
        linear_num_key_heads=2,
        linear_num_value_heads=6,
        linear_key_head_dim=24,
        linear_value_head_dim=12,
        num_experts=7,
        num_experts_per_tok=3,
        moe_intermediate_size=22,
        shared_expert_intermediate_size=36,
        # The real checkpoints store their experts fused.
        save_original_format=False,
        older_spelling=False,
        respell=lambda config: without(text_spelling(config), "layer_types"),
        adapters=PLAIN
        | {
            "experts": feature(
                *losing(r"experts\.base_layer\.lora", r"experts\.lora", r"mlp\.gate\."),
                target_modules=[],
                target_parameters=["experts.gate_up_proj", "experts.down_proj", "gate.weight"],
                r=3,
                gain=1.0,
            ),
            "shared_expert_of_wrapper": feature(
                *losing(*SHARED_EXPERT),
                target_modules=SHARED_EXPERT,
                gain=1.5,
                renamed={"model.layers.": "model.language_model.layers."},
            ),
        },
    ),
}
