"""Phi-1.5 and Phi-2."""

import torch
from tiny_adapters import (
    ADAPTERS,
    HEAD,
    NO_BIASES,
    NO_DORA,
    NO_SAVED_ROWS,
    feature,
)
from tiny_models import (
    COMMON,
    TinyModel,
    plain_rope,
)
from tiny_tokenizers import byte_level
from transformers import (
    PhiConfig,
)

# Its head and its norms have biases.
FOR_PHI = {
    "dora_with_biases": feature(
        NO_DORA,
        NO_BIASES,
        use_dora=True,
        bias="all",
        target_modules=["k_proj", "fc1", HEAD],
        dtype=torch.float16,
        save_embedding_layers=False,
    ),
    "added_tokens_saved": feature(
        NO_SAVED_ROWS,
        modules_to_save=[HEAD, "final_layernorm"],
        added_tokens=3,
        dtype=torch.float16,
    ),
}

MODELS = {
    "phi": TinyModel(
        config=PhiConfig(
            **COMMON,
            # Like Phi-2, it has more embedding rows than its tokeniser has tokens.
            vocab_size=301,
            hidden_size=160,
            intermediate_size=96,
            num_attention_heads=2,
            rope_parameters=plain_rope(10000.0, partial_rotary_factor=0.4),
            bos_token_id=294,
            eos_token_id=294,
        ),
        dtype=torch.float16,
        tokenizer=byte_level(295, ["<|endoftext|>"]),
        tokenizer_config={"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>"},
        faults={
            "default rotary share": {
                "rope_parameters": plain_rope(10000.0, partial_rotary_factor=0.5)
            },
            "wrong activation": {"hidden_act": "silu"},
        },
        older_spelling=True,
        adapters=ADAPTERS | FOR_PHI,
        idle_weights=dict.fromkeys(
            ["norm.bias", "q_proj.bias", "dense.bias", "fc1.bias", "fc2.bias", "head.bias"], 0.0
        ),
    ),
}
