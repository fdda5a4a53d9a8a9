"""Llama 2 and Llama 3."""

import torch
from tiny_adapters import (
    ADAPTERS,
    TinyAdapter,
)
from tiny_models import (
    CHATML_TEMPLATE,
    COMMON,
    SENTENCEPIECE_TOKENS,
    TinyModel,
    plain_rope,
)
from tiny_tokenizers import byte_level, sentencepiece
from transformers import (
    LlamaConfig,
)

LLAMA2_TEMPLATE = (
    "{% for message in messages %}"
    "{% if message.role == 'assistant' %}{{ ' ' + message.content + ' ' + eos_token }}"
    "{% else %}{{ bos_token + '[INST] ' + message.content + ' [/INST]' }}"
    "{% endif %}{% endfor %}"
)
# The original length of 64 leaves 3 of the 32 frequencies as they are, blends 3 and scales 26.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
HEAD_ADAPTER = TinyAdapter(
    torch.float32, {"r": 8, "lora_alpha": 8, "target_modules": ["v_proj", "gate_proj", "lm_head"]}
)

MODELS = {
    "llama": TinyModel(
        config=LlamaConfig(
            **COMMON,
            vocab_size=323,
            hidden_size=96,
            intermediate_size=160,
            num_attention_heads=4,
            num_key_value_heads=2,
            head_dim=64,
            rms_norm_eps=1e-5,
            rope_parameters=dict(LLAMA3_ROPE),
            tie_word_embeddings=True,
            bos_token_id=321,
            eos_token_id=322,
        ),
        dtype=torch.bfloat16,
        tokenizer=byte_level(323, ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]),
        tokenizer_config={
            "bos_token": "<|im_start|>",
            "eos_token": "<|im_end|>",
            "chat_template": CHATML_TEMPLATE,
        },
        faults={
            "no rope scaling": {"rope_parameters": plain_rope(500000.0)},
            "no blended band": {"rope_parameters": LLAMA3_ROPE | {"low_freq_factor": 3.99}},
        },
        older_spelling=True,
    ),
    "llama2": TinyModel(
        config=LlamaConfig(
            **COMMON,
            vocab_size=365,
            hidden_size=32,
            intermediate_size=96,
            num_attention_heads=2,
            num_key_value_heads=2,
            head_dim=128,
            rope_parameters=plain_rope(2000.0),
            tie_word_embeddings=False,
        ),
        dtype=torch.float32,
        tokenizer=sentencepiece(365, metaspace=False),
        tokenizer_config=SENTENCEPIECE_TOKENS | {"chat_template": LLAMA2_TEMPLATE},
        faults={"default theta": {"rope_parameters": plain_rope(10000.0)}},
        older_spelling=False,
        shard_size="200KB",
        adapters=ADAPTERS | {"head": HEAD_ADAPTER},
    ),
}
