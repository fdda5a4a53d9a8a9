"""Gemma 2."""

from spellings import Config, transformers_4, without
from tiny_adapters import (
    EMBEDDING,
    NEW,
    NO_EMBEDDING_LORA,
    NO_TOKENS,
    PLAIN,
    feature,
)
from tiny_models import (
    FULL,
    SLIDING,
    plain_rope,
    small,
)
from transformers import (
    Gemma2Config,
)

FOR_GEMMA2 = PLAIN | {
    "embedding_lora": feature(NO_EMBEDDING_LORA, target_modules=[EMBEDDING]),
    "added_tokens_trainable": feature(
        NO_TOKENS, trainable_token_indices=[NEW, NEW + 1], added_tokens=2
    ),
}


def hub_spelling(config: Config) -> Config:
    return without(transformers_4(config), "layer_types")


MODELS = {
    "gemma2": small(
        Gemma2Config,
        head_dim=48,
        query_pre_attn_scalar=20,
        sliding_window=17,
        attn_logit_softcapping=3.0,
        final_logit_softcapping=6.0,
        # transformers ignores the partial factor here.
        rope_parameters=plain_rope(10000.0, partial_rotary_factor=0.5),
        faults={
            "no attention cap": {"attn_logit_softcapping": None},
            "no logit cap": {"final_logit_softcapping": None},
            "scaled by the head size": {"query_pre_attn_scalar": 48},
            "the other layer slides": {"layer_types": [FULL, SLIDING]},
        },
        older_spelling=True,
        adapters=FOR_GEMMA2,
        respell=hub_spelling,
        idle_norm_weight=0.0,
    ),
}
