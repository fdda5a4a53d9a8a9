"""Ministral 8B, whose config says which layers slide."""

from tiny_adapters import (
    PLAIN,
)
from tiny_models import (
    FULL,
    SLIDING,
    plain_rope,
    small,
)
from transformers import (
    MinistralConfig,
)

MODELS = {
    "ministral": small(
        MinistralConfig,
        hidden_size=40,
        intermediate_size=52,
        num_hidden_layers=3,
        head_dim=32,
        sliding_window=19,
        layer_types=[FULL, SLIDING, SLIDING],
        rope_parameters=plain_rope(100000000.0),
        faults={
            "every layer slides": {"layer_types": [SLIDING] * 3},
            "no layer slides": {"layer_types": [FULL] * 3},
        },
        older_spelling=True,
        adapters=PLAIN,
    ),
}
