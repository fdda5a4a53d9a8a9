"""Qwen3-VL, as text."""

from spellings import Config, transformers_4, without
from tiny_adapters import (
    PLAIN,
)
from tiny_models import (
    plain_rope,
    small,
    wrapped,
)
from transformers import (
    Qwen3VLConfig,
)

ROPE = plain_rope(2000.0) | {"mrope_interleaved": True, "mrope_section": [6, 5, 5]}


def hub_spelling(config: Config) -> Config:
    return config | {
        "text_config": transformers_4(config["text_config"]),
        "vision_config": without(config["vision_config"], "rope_parameters")
        | {"model_type": "qwen3_vl"},
    }


MODELS = {
    "qwen3_vl": small(
        wrapped(
            Qwen3VLConfig,
            vision_config={
                "depth": 1,
                "hidden_size": 8,
                "intermediate_size": 8,
                "num_heads": 1,
                "patch_size": 2,
                "num_position_embeddings": 4,
                "deepstack_visual_indexes": [0],
                "out_hidden_size": 72,
            },
            vision_start_token_id=298,
            vision_end_token_id=299,
            image_token_id=300,
            video_token_id=301,
        ),
        hidden_size=72,
        intermediate_size=44,
        head_dim=32,
        rope_parameters=ROPE,
        idle_weights={"q_norm.weight": 1.0},
        faults={"default theta": {"rope_parameters": ROPE | {"rope_theta": 500000.0}}},
        older_spelling=True,
        respell=hub_spelling,
        adapters=PLAIN,
    ),
}
