"""Qwen3."""

from spellings import Config, transformers_4, without
from tiny_adapters import (
    CHANGED_TOKENS,
    EMBEDDING,
    HEAD,
    NEW,
    NO_BASE_LAYER,
    NO_DORA,
    NO_EMBEDDING_LORA,
    NO_HEAD_LORA,
    NO_SAVED_MODULES,
    NO_SAVED_ROWS,
    NO_TOKENS,
    PLAIN,
    Fault,
    feature,
)
from tiny_models import (
    YARN,
    small,
)
from transformers import (
    Qwen3Config,
)

TUNED_YARN = YARN | {
    "beta_fast": 13.0,
    "beta_slow": 8.5,
    "mscale": 2.0,
    "mscale_all_dim": 0.5,
    "truncate": False,
}
FOR_TIED = PLAIN | {
    "saved_embedding": feature(NO_SAVED_ROWS, modules_to_save=[EMBEDDING]),
    "saved_head": feature(NO_SAVED_ROWS, modules_to_save=[HEAD]),
    "saved_embedding_tied": feature(
        Fault({"ensure_weight_tying": False}, HEAD),
        modules_to_save=[EMBEDDING],
        ensure_weight_tying=True,
    ),
    "embedding_lora": feature(NO_EMBEDDING_LORA, target_modules=[EMBEDDING]),
    "embedding_lora_tied": feature(
        NO_HEAD_LORA, target_modules=[EMBEDDING], ensure_weight_tying=True
    ),
    "trainable_tokens": feature(NO_TOKENS, trainable_token_indices=CHANGED_TOKENS),
    "trainable_tokens_apart": feature(
        NO_TOKENS, trainable_token_indices={EMBEDDING: [7, 40], HEAD: [41, 150, 283]}
    ),
    "saved_head_norms": feature(NO_SAVED_MODULES, modules_to_save=["q_norm", "k_norm"]),
    "added_tokens_resized": feature(NO_SAVED_ROWS, added_tokens=2),
    "added_tokens_saved": feature(NO_SAVED_ROWS, modules_to_save=[EMBEDDING], added_tokens=2),
    "added_tokens_lora": feature(
        NO_EMBEDDING_LORA, NO_BASE_LAYER, target_modules=[EMBEDDING, "v_proj"], added_tokens=4
    ),
    "added_tokens_no_matrix": feature(
        NO_TOKENS,
        trainable_token_indices=[NEW, NEW + 2, NEW + 1, 7],
        added_tokens=3,
        save_embedding_layers=False,
    ),
    "fewer_tokens_dora": feature(
        NO_DORA, use_dora=True, target_modules=[EMBEDDING, HEAD], added_tokens=-10
    ),
}


def hub_spelling(config: Config) -> Config:
    return without(transformers_4(config), "layer_types")


MODELS = {
    "qwen3": small(
        Qwen3Config,
        head_dim=48,
        tie_word_embeddings=True,
        rope_parameters=TUNED_YARN,
        faults={
            "default ramp": {"rope_parameters": TUNED_YARN | {"beta_fast": 32.0, "beta_slow": 1.0}},
            "truncated ramp": {"rope_parameters": TUNED_YARN | {"truncate": True}},
            "no mscale": {"rope_parameters": TUNED_YARN | {"mscale": 0.5}},
        },
        older_spelling=False,
        adapters=FOR_TIED,
        respell=hub_spelling,
    ),
}
