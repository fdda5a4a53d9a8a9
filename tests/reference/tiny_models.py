"""How a family describes its tiny models, and the parts that several families share."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from spellings import Config, transformers_4
from tiny_adapters import ADAPTERS, TinyAdapter
from tiny_tokenizers import byte_level
from tokenizers import Tokenizer

CHATML_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
SENTENCEPIECE_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
COMMON = {"num_hidden_layers": 2, "max_position_embeddings": 1024}
SMALL = {
    "vocab_size": 307,
    "hidden_size": 64,
    "intermediate_size": 80,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "pad_token_id": None,
    "bos_token_id": 295,
    "eos_token_id": 296,
}
SLIDING, FULL = "sliding_attention", "full_attention"
YARN = {
    "rope_type": "yarn",
    "rope_theta": 10000.0,
    "factor": 4.0,
    "original_max_position_embeddings": 256,
}

# Fills a tensor with random values.
Draw = Callable[[torch.Tensor], object]


def uniform(low: float, high: float) -> Draw:
    return lambda tensor: tensor.uniform_(low, high)


def normal(deviation: float) -> Draw:
    return lambda tensor: tensor.normal_(0.0, deviation)


def mixed_signs(idle_norm_weight: float) -> Draw:
    """For the final norm before a tied head.

    With positive weights, the head is all but sure that a token repeats. The log-probabilities
    of a case's forced tokens would then be zero, whatever the layers did.
    """
    return lambda tensor: tensor.normal_(idle_norm_weight - 1, 1.0)


def plain_rope(theta: float, **others: float) -> dict[str, Any]:
    return {"rope_type": "default", "rope_theta": theta, **others}


@dataclass(frozen=True)
class TinyModel:
    config: Any
    dtype: torch.dtype
    tokenizer: Tokenizer
    tokenizer_config: dict[str, str]
    # Changes to the text model's config that stand for a faulty decoder. Each must miss the
    # tolerance.
    faults: dict[str, dict[str, Any]]
    # Whether config.json has the spelling of `respell`, or that of today's transformers.
    older_spelling: bool
    # From the config that transformers saves to the one that the real checkpoints have.
    respell: Callable[[Config], Config] = transformers_4
    shard_size: str = "1GB"
    adapters: dict[str, TinyAdapter] = field(default_factory=ADAPTERS.copy)
    # The weight with which a norm scales nothing.
    idle_norm_weight: float = 1.0
    # The keys of these three are the ends of tensors' names.
    # How to draw the tensors that are no ordinary matrix, norm or bias.
    draws: dict[str, Draw] = field(default_factory=dict)
    # Values that stand for a decoder that ignores a tensor. Each must miss the tolerance.
    idle_weights: dict[str, float] = field(default_factory=dict)
    # The tensors that stay in f32, whatever `dtype` is.
    stored_in_f32: tuple[str, ...] = ()
    # The shapes of tensors that the real checkpoints hold and the text model never reads.
    unread_tensors: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # Whether the tensors get the names and layout of transformers 4, as in most checkpoints.
    save_original_format: bool = True
    # The real checkpoints' `model_type`, if transformers knows them only by another.
    published_type: str | None = None


def small(make_config: Callable[..., Any], **settings: Any) -> TinyModel:
    """A bf16 ChatML model, small enough to carry many adapters that save whole matrices.

    Each setting is a field of `TinyModel`, or else of the config.
    """
    ours = {
        each.name: settings.pop(each.name) for each in fields(TinyModel) if each.name in settings
    }
    return TinyModel(
        config=make_config(**deepcopy(COMMON | SMALL | settings)),
        dtype=torch.bfloat16,
        tokenizer=byte_level(297, ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]),
        tokenizer_config={"eos_token": "<|im_end|>", "chat_template": CHATML_TEMPLATE},
        **ours,
    )


def wrapped(wrapper_class: Any, **wrapper_settings: Any) -> Callable[..., Any]:
    """Makes a wrapper's config from the settings of its text model."""
    return lambda **text: wrapper_class(text_config=text, **deepcopy(wrapper_settings))
