"""Qwen2.5-VL, as text."""

from spellings import Config, transformers_4, without
from tiny_adapters import (
    PLAIN,
    older,
)
from tiny_models import (
    mixed_signs,
    plain_rope,
    small,
    wrapped,
)
from transformers import (
    Qwen2_5_VLConfig,
)

ROPE = plain_rope(2000.0) | {"mrope_section": [2, 3, 3]}


def flat_spelling(config: Config) -> Config:
    """The hub's configs have the text model's fields at the top, and no `text_config`."""
    text = without(transformers_4(config["text_config"]), "layer_types")
    return (
        text
        | without(config, "text_config", "dtype")
        | {
            "rope_scaling": {"type": "mrope", "mrope_section": ROPE["mrope_section"]},
            # Unused, since `use_sliding_window` is off.
            "sliding_window": 32,
            "max_window_layers": 1,
            "torch_dtype": config["dtype"],
            "vision_config": without(config["vision_config"], "model_type", "rope_parameters"),
        }
    )


MODELS = {
    "qwen2_5_vl": small(
        wrapped(
            Qwen2_5_VLConfig,
            vision_config={
                "depth": 1,
                "hidden_size": 8,
                "intermediate_size": 8,
                "num_heads": 1,
                "patch_size": 2,
                "fullatt_block_indexes": [0],
                "out_hidden_size": 48,
            },
            vision_start_token_id=298,
            vision_end_token_id=299,
            image_token_id=300,
            video_token_id=301,
            tie_word_embeddings=True,
        ),
        hidden_size=48,
        intermediate_size=52,
        num_attention_heads=3,
        rope_parameters=ROPE,
        draws={"model.norm.weight": mixed_signs(1.0)},
        idle_weights={"q_proj.bias": 0.0},
        faults={"default theta": {"rope_parameters": ROPE | {"rope_theta": 1000000.0}}},
        older_spelling=True,
        respell=flat_spelling,
        adapters=PLAIN
        | {
            # Its names start with `model.layers.` or `visual.`.
            "older_prefix": older("v_proj", "gate_proj"),
        },
    ),
}
