"""Mistral, with a window on every layer or on some."""

import torch
from tiny_adapters import (
    PLAIN,
    Fault,
    feature,
)
from tiny_models import (
    COMMON,
    FULL,
    SENTENCEPIECE_TOKENS,
    SLIDING,
    TinyModel,
    plain_rope,
    small,
)
from tiny_tokenizers import sentencepiece
from transformers import (
    MistralConfig,
)

INST_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{% if message.role == 'user' %}{{ '[INST] ' + message.content + ' [/INST]' }}"
    "{% elif message.role == 'assistant' %}{{ ' ' + message.content + eos_token }}"
    "{% else %}{{ raise_exception('Only user and assistant messages are supported') }}"
    "{% endif %}{% endfor %}"
)
SCALES = PLAIN | {
    "rslora": feature(Fault({"use_rslora": False}), use_rslora=True, r=9, lora_alpha=4.5),
    "rank_and_alpha_patterns": feature(
        Fault({"alpha_pattern": {}}),
        target_modules=r".*\.(q_proj|v_proj|up_proj|down_proj)",
        exclude_modules=["layers.0.self_attn.q_proj"],
        # Some modules match two keys, and "proj" matches none.
        rank_pattern={"^model.layers.1.self_attn.v_proj": 1, "proj": 2, "v_proj": 7},
        alpha_pattern={r"0\.mlp\.(?!down).*": 20, r"mlp\.\w+": 3, "v_proj": 5},
    ),
    "rank_512": feature(r=512, lora_alpha=256, target_modules=["v_proj"], layers_to_transform=0),
}

MODELS = {
    "mistral": TinyModel(
        config=MistralConfig(
            **COMMON,
            vocab_size=357,
            hidden_size=128,
            intermediate_size=96,
            num_attention_heads=2,
            num_key_value_heads=1,
            sliding_window=23,
            rope_parameters=plain_rope(1000000.0),
        ),
        dtype=torch.float16,
        tokenizer=sentencepiece(357, metaspace=True),
        tokenizer_config=SENTENCEPIECE_TOKENS | {"chat_template": INST_TEMPLATE},
        faults={
            "no window": {"sliding_window": None},
            "window one too long": {"sliding_window": 24},
            "default theta": {"rope_parameters": plain_rope(10000.0)},
        },
        older_spelling=False,
    ),
    "mistral_linear": small(
        MistralConfig,
        head_dim=16,
        sliding_window=19,
        layer_types=[FULL, SLIDING],
        rope_parameters={"rope_type": "linear", "rope_theta": 10000.0, "factor": 2.5},
        faults={
            "no rope scaling": {"rope_parameters": plain_rope(10000.0)},
            "every layer slides": {"layer_types": [SLIDING, SLIDING]},
        },
        older_spelling=True,
        adapters=SCALES,
    ),
}
