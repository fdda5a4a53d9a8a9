"""Gemma 4: a wrapper like the E2B, and a text model with experts like the 26B-A4B."""

from typing import Any

from spellings import Config, without
from tiny_adapters import (
    CHANGED_TOKENS,
    NO_SAVED_MODULES,
    NO_TOKENS,
    PLAIN,
    feature,
    losing,
)
from tiny_models import (
    FULL,
    SLIDING,
    SMALL,
    mixed_signs,
    normal,
    plain_rope,
    small,
    uniform,
    wrapped,
)
from transformers import (
    Gemma4Config,
    Gemma4TextConfig,
)

ROPES = {
    FULL: {"rope_type": "proportional", "rope_theta": 20000.0, "partial_rotary_factor": 0.25},
    SLIDING: plain_rope(500.0),
}
GEMMA4: dict[str, Any] = {
    "pad_token_id": 294,
    "vocab_size_per_layer_input": SMALL["vocab_size"],
    "sliding_window": 11,
    "final_logit_softcapping": 6.0,
    "rope_parameters": ROPES,
    "draws": {
        # Nothing else scales the attention scores.
        "q_norm.weight": uniform(0.15, 0.45),
        "layer_scalar": uniform(0.65, 0.9),
        "model.norm.weight": mixed_signs(1.0),
        # Louder layers magnify rounding, which would loosen the tolerance.
        "post_feedforward_layernorm.weight": uniform(0.25, 0.75),
        "post_per_layer_input_norm.weight": uniform(0.15, 0.6),
        "embed_tokens_per_layer.weight": normal(0.4),
        "router.scale": uniform(3.0, 12.0),
        "per_expert_scale": uniform(0.2, 2.0),
    },
    "faults": {
        "no logit cap": {"final_logit_softcapping": None},
        "window one too long": {"sliding_window": 12},
        "whole heads rotate": {
            "rope_parameters": ROPES | {FULL: ROPES[FULL] | {"partial_rotary_factor": 1.0}}
        },
    },
}
TOWERS = r".*(vision|audio)_tower.*"
PER_LAYER = ["per_layer_input_gate", "per_layer_projection", "per_layer_model_projection"]
PER_LAYER_NORMS = ["post_per_layer_input_norm", "per_layer_projection_norm"]


def text_spelling(config: Config) -> Config:
    """The hub's configs give the full layers' sizes once, and not for each layer."""
    full_layer = next(iter(config["per_layer_config"].values()))
    return without(config, "per_layer_config") | {
        "global_head_dim": full_layer["head_dim"],
        "num_global_key_value_heads": full_layer.get("num_key_value_heads"),
    }


MODELS = {
    "gemma4": small(
        wrapped(
            Gemma4Config,
            vision_config={
                "hidden_size": 8,
                "intermediate_size": 8,
                "num_hidden_layers": 1,
                "num_attention_heads": 1,
                "num_key_value_heads": 1,
                "head_dim": 8,
                "patch_size": 2,
                "position_embedding_size": 4,
                "use_clipped_linears": True,
            },
            audio_config={
                "hidden_size": 8,
                "num_hidden_layers": 1,
                "num_attention_heads": 1,
                "subsampling_conv_channels": [4, 4],
                "output_proj_dims": 8,
            },
            boi_token_id=298,
            eoi_token_id=299,
            image_token_id=300,
            video_token_id=301,
            boa_token_id=302,
            eoa_token_index=303,
            audio_token_id=304,
        ),
        **GEMMA4,
        hidden_size=40,
        intermediate_size=28,
        head_dim=32,
        global_head_dim=48,
        # Layer 3 reads the keys and values of layer 1, not 0, and layer 4 those of layer 2.
        num_hidden_layers=5,
        layer_types=[SLIDING, SLIDING, FULL, SLIDING, FULL],
        num_kv_shared_layers=2,
        use_double_wide_mlp=True,
        hidden_size_per_layer_input=12,
        idle_weights={
            "layer_scalar": 1.0,
            "embed_tokens_per_layer.weight": 0.0,
            "per_layer_model_projection.weight": 0.0,
        },
        # The real checkpoints keep these for the layers that share.
        unread_tensors={
            "model.language_model.layers.3.self_attn.k_proj.weight": (32, 40),
            "model.language_model.layers.3.self_attn.v_proj.weight": (32, 40),
            "model.language_model.layers.3.self_attn.k_norm.weight": (32,),
        },
        older_spelling=True,
        respell=lambda config: config | {"text_config": text_spelling(config["text_config"])},
        adapters=PLAIN
        | {
            "per_layer": feature(
                *losing(*PER_LAYER[::2], r"per_layer_projection\."),
                NO_SAVED_MODULES,
                target_modules=PER_LAYER,
                modules_to_save=PER_LAYER_NORMS,
                gain=1.0,
            ),
            "trainable_tokens": feature(
                NO_TOKENS, exclude_modules=TOWERS, trainable_token_indices=CHANGED_TOKENS
            ),
            "text_only": feature(
                target_modules=["q_proj", "k_proj", "v_proj"],
                exclude_modules=TOWERS,
                gain=1.0,
                renamed={"model.language_model.": "model."},
            ),
        },
    ),
    "gemma4_moe": small(
        Gemma4TextConfig,
        **GEMMA4,
        hidden_size=56,
        intermediate_size=36,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=16,
        attention_k_eq_v=True,
        num_global_key_value_heads=1,
        global_head_dim=48,
        layer_types=[SLIDING, FULL],
        use_bidirectional_attention="vision",
        hidden_size_per_layer_input=0,
        enable_moe_block=True,
        num_experts=6,
        top_k_experts=2,
        moe_intermediate_size=20,
        idle_weights={"layer_scalar": 1.0, "router.scale": 1.0, "per_expert_scale": 1.0},
        older_spelling=False,
        respell=text_spelling,
        adapters=PLAIN
        | {
            # The full layer's `k_proj` gives its values too.
            "experts_and_keys": feature(
                *losing(r"experts\.base_layer\.lora", r"experts\.lora", r"1\.self_attn", "router"),
                target_modules=["k_proj", "router.proj"],
                target_parameters=["experts.gate_up_proj", "experts.down_proj"],
                gain=1.0,
            ),
        },
    ),
}
