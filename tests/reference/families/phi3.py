"""Phi-3 and Phi-4, on either side of longrope's original context."""

from typing import Any

from tiny_adapters import (
    NO_DORA,
    PLAIN,
    feature,
)
from tiny_models import (
    FULL,
    SLIDING,
    small,
)
from transformers import (
    Phi3Config,
)


def longrope(pairs: int, **others: Any) -> dict[str, Any]:
    return {
        "rope_type": "longrope",
        "rope_theta": 10000.0,
        "short_factor": [1 + pair / 8 for pair in range(pairs)],
        "long_factor": [1.5 + pair for pair in range(pairs)],
        **others,
    }


SHORT_ROPE = longrope(16)
LONG_ROPE = longrope(12, partial_rotary_factor=0.75)
FUSED = PLAIN | {
    "fused_dora": feature(NO_DORA, use_dora=True, target_modules=["qkv_proj", "gate_up_proj"]),
}

MODELS = {
    "phi3_short": small(
        Phi3Config,
        original_max_position_embeddings=128,
        sliding_window=37,
        # transformers ignores this here.
        layer_types=[FULL, SLIDING],
        rope_parameters=SHORT_ROPE,
        faults={
            "long factors": {
                "rope_parameters": SHORT_ROPE | {"short_factor": SHORT_ROPE["long_factor"]}
            },
            "no attention factor": {"rope_parameters": SHORT_ROPE | {"attention_factor": 1.0}},
            "no window": {"sliding_window": None},
        },
        older_spelling=True,
        adapters=FUSED,
    ),
    # Like Phi-4-mini, it is tied and rotates three quarters of each head.
    "phi3_long": small(
        Phi3Config,
        original_max_position_embeddings=64,
        tie_word_embeddings=True,
        rope_parameters=LONG_ROPE,
        faults={
            "short factors": {
                "rope_parameters": LONG_ROPE | {"long_factor": LONG_ROPE["short_factor"]}
            },
        },
        older_spelling=False,
        adapters=FUSED,
    ),
}
