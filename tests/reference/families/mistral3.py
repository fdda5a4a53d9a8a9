"""Mistral Small 3 and Ministral 3: a wrapper, here around `ministral3`."""

from spellings import Config, without
from tiny_adapters import (
    HEAD,
    PLAIN,
    losing,
    older,
)
from tiny_models import (
    YARN,
    small,
    wrapped,
)
from transformers import (
    Mistral3Config,
)

# Queries grow at positions 24, 48, 72 and so on.
ROPE = YARN | {
    "original_max_position_embeddings": 24,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.4,
}


def hub_spelling(config: Config) -> Config:
    """The wrapper's default is a tied head, yet the checkpoint has a head of its own."""
    text = config["text_config"]
    rope = text["rope_parameters"] | {"type": "yarn"}
    return without(config, "tie_word_embeddings") | {
        "text_config": without(text, "tie_word_embeddings") | {"rope_parameters": rope}
    }


MODELS = {
    "mistral3": small(
        wrapped(
            Mistral3Config,
            vision_config={
                "model_type": "pixtral",
                "hidden_size": 8,
                "intermediate_size": 8,
                "num_hidden_layers": 1,
                "num_attention_heads": 1,
                "image_size": 4,
                "patch_size": 2,
            },
            image_token_index=300,
            tie_word_embeddings=False,
        ),
        model_type="ministral3",
        hidden_size=56,
        intermediate_size=44,
        head_dim=32,
        rope_parameters=ROPE,
        faults={
            "queries not scaled": {"rope_parameters": ROPE | {"llama_4_scaling_beta": 0.0}},
            "no rope scaling": {"rope_parameters": ROPE | {"factor": 1.0}},
        },
        older_spelling=False,
        respell=hub_spelling,
        adapters=PLAIN
        | {
            # Its head is `language_model.lm_head`.
            "older_prefix": older("q_proj", "up_proj", HEAD, faults=losing("q_proj", HEAD)),
        },
    ),
}
