"""Gemma 3: the text model of the 1B, and the wrapper of the larger sizes."""

from spellings import Config, transformers_4, without
from tiny_adapters import (
    EMBEDDING,
    HEAD,
    NO_DORA,
    NO_SAVED_MODULES,
    NO_SAVED_ROWS,
    PLAIN,
    feature,
    older,
)
from tiny_models import (
    FULL,
    SLIDING,
    mixed_signs,
    plain_rope,
    small,
    uniform,
    wrapped,
)
from transformers import (
    Gemma3Config,
    Gemma3TextConfig,
)

GEMMA3_ROPE = {
    "full_attention": {"rope_type": "linear", "rope_theta": 50000.0, "factor": 8.0},
    "sliding_attention": plain_rope(500.0),
}
FOR_GEMMA3 = PLAIN | {
    "embedding_dora": feature(NO_DORA, use_dora=True, target_modules=[EMBEDDING]),
    "saved_norms": feature(
        NO_SAVED_MODULES, modules_to_save=["post_feedforward_layernorm", "k_norm", "norm"]
    ),
    "saved_embedding_tied": feature(
        NO_SAVED_ROWS, modules_to_save=[EMBEDDING, HEAD], ensure_weight_tying=True
    ),
}


DEFAULT_THETAS = {
    FULL: {"rope_type": "linear", "rope_theta": 1000000.0, "factor": 8.0},
    SLIDING: plain_rope(10000.0),
}


def hub_spelling(config: Config) -> Config:
    ropes = config["rope_parameters"]
    return without(
        transformers_4(config | {"rope_parameters": ropes[FULL]}, type_key="rope_type"),
        "layer_types",
        "_sliding_window_pattern",
    ) | {
        "rope_local_base_freq": ropes[SLIDING]["rope_theta"],
        "sliding_window_pattern": config["layer_types"].index(FULL) + 1,
    }


def sparse_spelling(config: Config) -> Config:
    """As in Gemma 3 4B, whose `text_config` leaves out each field that has its default value."""
    text = hub_spelling(config["text_config"])
    stated = [
        "model_type",
        "vocab_size",
        "hidden_size",
        "intermediate_size",
        "num_hidden_layers",
        "head_dim",
        "max_position_embeddings",
        "rope_scaling",
        "sliding_window",
        "sliding_window_pattern",
    ]
    return without(config, "dtype", "tie_word_embeddings") | {
        "text_config": {key: text[key] for key in stated},
        "eos_token_id": [text["eos_token_id"]],
        "torch_dtype": config["dtype"],
    }


MODELS = {
    "gemma3": small(
        Gemma3TextConfig,
        num_hidden_layers=3,
        head_dim=32,
        query_pre_attn_scalar=16,
        sliding_window=25,
        layer_types=[SLIDING, SLIDING, FULL],
        # transformers never applies this one.
        attn_logit_softcapping=1.0,
        rope_parameters=GEMMA3_ROPE,
        faults={
            "no rope scaling": {"rope_parameters": GEMMA3_ROPE | {FULL: plain_rope(50000.0)}},
            "default local theta": {
                "rope_parameters": GEMMA3_ROPE | {SLIDING: plain_rope(10000.0)}
            },
            "no window": {"sliding_window": 1024},
        },
        older_spelling=True,
        adapters=FOR_GEMMA3,
        respell=hub_spelling,
        idle_norm_weight=0.0,
    ),
    "gemma3_wrapper": small(
        wrapped(
            Gemma3Config,
            vision_config={
                "model_type": "siglip_vision_model",
                "hidden_size": 8,
                "intermediate_size": 8,
                "num_hidden_layers": 1,
                "num_attention_heads": 1,
                "image_size": 4,
                "patch_size": 2,
                "vision_use_head": False,
            },
            mm_tokens_per_image=4,
            boi_token_index=298,
            eoi_token_index=299,
            image_token_index=300,
        ),
        hidden_size=40,
        intermediate_size=44,
        num_attention_heads=8,
        num_key_value_heads=4,
        head_dim=16,
        sliding_window=27,
        layer_types=[SLIDING, FULL],
        rope_parameters=DEFAULT_THETAS,
        idle_norm_weight=0.0,
        # The default `query_pre_attn_scalar` would flatten the attention of so small a head.
        draws={"q_norm.weight": uniform(3.0, 7.0), "model.norm.weight": mixed_signs(0.0)},
        faults={
            "no rope scaling": {"rope_parameters": DEFAULT_THETAS | {FULL: plain_rope(1000000.0)}},
            "scaled by the head size": {"query_pre_attn_scalar": 16},
            "no window": {"sliding_window": 1024},
        },
        older_spelling=True,
        respell=sparse_spelling,
        adapters=PLAIN
        | {
            # Its names start with `language_model.model.` or `vision_tower.`.
            "older_prefix": older("q_proj", "v_proj", "down_proj"),
        },
    ),
}
