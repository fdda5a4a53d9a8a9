"""Qwen2 and Qwen2.5."""

import torch
from spellings import Config, transformers_4, without
from tiny_adapters import (
    CHANGED_TOKENS,
    EMBEDDING,
    HEAD,
    NEW,
    NO_BASE_LAYER,
    NO_BIASES,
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
    FULL,
    YARN,
    plain_rope,
    small,
)
from transformers import (
    Qwen2Config,
)

FOR_UNTIED = PLAIN | {
    "dora": feature(NO_DORA, use_dora=True, target_modules="all-linear", dtype=torch.float32),
    "lora_bias": feature(Fault({"lora_bias": False}, "lora_B.bias"), lora_bias=True),
    "bias_all": feature(NO_BIASES, bias="all"),
    "bias_lora_only": feature(NO_BIASES, bias="lora_only"),
    "dora_with_biases": feature(NO_DORA, NO_BIASES, use_dora=True, bias="all"),
    "embedding_and_head_lora": feature(
        NO_EMBEDDING_LORA, NO_HEAD_LORA, target_modules=[EMBEDDING, HEAD]
    ),
    "saved_norms": feature(NO_SAVED_MODULES, modules_to_save=["input_layernorm", "norm"]),
    "saved_embedding_and_head": feature(
        NO_SAVED_ROWS, modules_to_save=[EMBEDDING, HEAD], dtype=torch.float16
    ),
    "trainable_tokens": feature(NO_TOKENS, trainable_token_indices=CHANGED_TOKENS[::-1]),
    "added_tokens_saved": feature(NO_SAVED_ROWS, modules_to_save=[EMBEDDING, HEAD], added_tokens=5),
    "added_tokens_trainable": feature(
        NO_TOKENS,
        trainable_token_indices={EMBEDDING: [NEW + 1, 40, NEW], HEAD: [7, NEW, NEW + 1]},
        added_tokens=3,
    ),
    "added_tokens_dora": feature(
        NO_DORA,
        NO_BASE_LAYER,
        use_dora=True,
        target_modules=[EMBEDDING, HEAD, "o_proj"],
        added_tokens=21,
    ),
    "fewer_tokens": feature(NO_SAVED_ROWS, added_tokens=-10),
}


def hub_spelling(config: Config) -> Config:
    return without(transformers_4(config), "layer_types")


MODELS = {
    "qwen2": small(
        Qwen2Config,
        use_sliding_window=True,
        sliding_window=21,
        max_window_layers=1,
        rope_parameters=YARN,
        faults={
            "no rope scaling": {"rope_parameters": plain_rope(10000.0)},
            "no attention factor": {"rope_parameters": YARN | {"attention_factor": 1.0}},
            "no window": {"layer_types": [FULL, FULL]},
        },
        older_spelling=True,
        adapters=FOR_UNTIED,
        respell=hub_spelling,
        idle_weights={"q_proj.bias": 0.0},
    ),
}
