"""The tiny quantised models: a family's tiny model, made wider, and the format that packs it.

Rows have several groups, and every model can be divided among four shards.
"""

from dataclasses import replace
from typing import Any

import torch
from families import all_models
from families.gpt_oss import EXPERTS
from families.qwen3_5 import DELTA_NET, LINEAR, ROPE
from packers import Packer, filled, groups_in_order, shifted, swapped_nibbles
from packers.awq import Awq
from packers.bnb import Bitsandbytes
from packers.compressed import CompressedTensors, scheme
from packers.fp8 import Fp8Blocks, Fp8Tensors
from packers.gptq import Gptq
from packers.mxfp4 import Mxfp4
from tiny_adapters import (
    CHANGED_TOKENS,
    EMBEDDING,
    HEAD,
    NO_BIASES,
    NO_DORA,
    NO_EMBEDDING_LORA,
    NO_HEAD_LORA,
    NO_LORA_BIAS,
    NO_SAVED_MODULES,
    NO_SAVED_ROWS,
    NO_TOKENS,
    PLAIN,
    TinyAdapter,
    feature,
    losing,
    older,
)
from tiny_models import FULL, TinyModel, normal

Settings = dict[str, Any]

FAMILIES = all_models()
WIDTHS = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
}
ONE_LAYER: Settings = {"num_hidden_layers": 1}
QWEN3_EXPERTS: Settings = {
    "num_hidden_layers": 1,
    "mlp_only_layers": [],
    "num_local_experts": 5,
    "moe_intermediate_size": 128,
}


def wider(
    family: str,
    adapters: dict[str, TinyAdapter],
    ours: Settings | None = None,
    **settings: Any,
) -> TinyModel:
    """`ours` replaces fields of the `TinyModel`, and `settings` those of its text config."""
    tiny = FAMILIES[family]
    config = tiny.config.to_dict()
    config.get("text_config", config).update(WIDTHS | settings)
    # The family's own tiny model shows the faults of its decoder.
    tiny = replace(tiny, faults={}, idle_weights={}, adapters=PLAIN | adapters)
    return replace(tiny, config=type(tiny.config).from_dict(config), **(ours or {}))


# AWQ's and GPTQ's checkpoints are in f16.
IN_F16: Settings = {"dtype": torch.float16}
NARROWER_EXPERTS: Settings = {"draws": {"experts.down_proj": normal(0.15)}}

# DoRA's norms need the unpacked weights.
DORA = {"dora": feature(NO_DORA, use_dora=True, target_modules="all-linear")}
DORA_WITH_BIASES = {
    "dora_with_biases": feature(NO_DORA, NO_BIASES, use_dora=True, bias="all"),
}
FUSED_EXPERTS = {
    "experts": feature(
        *losing(r"experts\.base_layer\.lora", r"experts\.lora"),
        target_modules=[],
        target_parameters=EXPERTS,
        r=2,
        gain=1.0,
    ),
}
EACH_EXPERT = {
    "each_expert": older(
        "gate_proj", "down_proj", faults=losing(r"\d\.gate_proj", r"\d\.down_proj")
    ),
}
SAVED_NORMS = {
    "saved_norms": feature(NO_SAVED_MODULES, modules_to_save=["input_layernorm", "norm"]),
}

INT4: Settings = {"num_bits": 4, "type": "int", "strategy": "group"}
INT8: Settings = {"num_bits": 8, "type": "int"}
FP8: Settings = {"num_bits": 8, "type": "float"}
BY_TOKEN = {"strategy": "token", "dynamic": True}
INT4_FAULTS = {
    "nibbles swapped": swapped_nibbles("weight_packed"),
    "another row's scale": shifted("weight_scale", 0),
    "another group's scale": shifted("weight_scale", 1),
}

MODELS: dict[str, tuple[TinyModel, Packer]] = {
    # Blocks are partial both ways, and one of `kv_b_proj` ends inside a head.
    "fp8_blocks": (
        wider(
            "deepseek_v3",
            {
                "kv_b_proj_dora": feature(
                    NO_DORA, use_dora=True, target_modules=["kv_b_proj", "kv_a_proj_with_mqa"]
                ),
            },
            {"unread_tensors": {"model.layers.2.self_attn.o_proj.weight": (8, 32)}},
            hidden_size=160,
            intermediate_size=128,
            num_hidden_layers=2,
            num_key_value_heads=4,
            head_dim=16,
            q_lora_rank=96,
            kv_lora_rank=128,
            qk_nope_head_dim=48,
            qk_head_dim=64,
            v_head_dim=32,
            n_routed_experts=4,
            n_group=1,
            topk_group=1,
            num_experts_per_tok=2,
            moe_intermediate_size=128,
        ),
        Fp8Blocks(),
    ),
    "fp8_tensors": (
        wider(
            "llama",
            DORA,
            {
                "unread_tensors": {
                    f"model.layers.0.self_attn.{name}": () for name in ("k_scale", "v_scale")
                },
            },
            **ONE_LAYER,
        ),
        Fp8Tensors(
            {"ignored_layers": ["lm_head"], "kv_cache_scheme": "static"},
            weight_scale=".weight_scale",
            input_scale=".input_scale",
        ),
    ),
    # As Ministral 3 is published.
    "fp8_wrapper": (
        wider("mistral3", {}, **ONE_LAYER, intermediate_size=128),
        Fp8Tensors(
            {
                "dequantize": False,
                "modules_to_not_convert": [
                    "model.vision_tower",
                    "model.multi_modal_projector",
                    "lm_head",
                ],
                "weight_block_size": None,
            },
            weight_scale=".weight_scale_inv",
            input_scale=".activation_scale",
        ),
    ),
    "compressed_experts": (
        wider("qwen3_moe", FUSED_EXPERTS, NARROWER_EXPERTS, **QWEN3_EXPERTS),
        CompressedTensors(
            [scheme("Linear", **INT4, group_size=32)],
            ["lm_head", "model.layers.0.mlp.gate"],
            INT4_FAULTS | {"the same in experts alone": shifted("up_proj.weight_scale", 1)},
        ),
    ),
    # Two parts of the delta net's fused input stay in 16 bits.
    "compressed_hybrid": (
        wider(
            "qwen3_5",
            {"delta_net_dora": feature(NO_DORA, use_dora=True, target_modules=DELTA_NET)},
            num_hidden_layers=2,
            layer_types=[LINEAR, FULL],
            intermediate_size=128,
            linear_num_key_heads=4,
            linear_value_head_dim=32,
            rope_parameters=ROPE | {"mrope_section": [2, 1, 1]},
        ),
        CompressedTensors(
            [scheme("Linear", **INT4, group_size=64)],
            ["lm_head", "re:.*visual.*", "re:^mtp.*", "re:.*in_proj_[ab]$"],
            INT4_FAULTS,
        ),
    ),
    "compressed_g_idx": (
        wider("qwen2", DORA_WITH_BIASES),
        CompressedTensors(
            [scheme("Linear", **INT4, group_size=64, symmetric=False, actorder="group")],
            ["lm_head"],
            INT4_FAULTS
            | {
                "no g_idx": groups_in_order("weight_g_idx"),
                "no zero points": filled("weight_zero_point", 0x88),
                "zero points in another order": swapped_nibbles("weight_zero_point"),
                "another group's zero point": shifted("weight_zero_point", 1),
            },
        ),
    ),
    # Every 8-bit scheme. The two parts of the MLP's fused input differ.
    "compressed_mixed": (
        wider("llama", DORA, **ONE_LAYER, intermediate_size=384),
        CompressedTensors(
            [
                scheme(r"re:.*[qkv]_proj$", **FP8, strategy="channel", inputs=FP8 | BY_TOKEN),
                scheme(r"re:.*o_proj$", **INT8, strategy="channel", inputs=INT8 | BY_TOKEN),
                scheme(r"re:.*gate_proj$", **INT8, strategy="group", group_size=64),
                scheme(r"re:.*up_proj$", **INT8, strategy="channel"),
                scheme(
                    r"re:.*down_proj$",
                    **FP8,
                    strategy="block",
                    block_structure=[128, 128],
                    inputs=FP8 | {"strategy": "group", "group_size": 128, "dynamic": True},
                ),
            ],
            ["lm_head"],
            {
                f"another scale in {module}": shifted(f"{module}.weight_scale", dim)
                for module, dim in [
                    ("v_proj", 0),
                    ("o_proj", 0),
                    ("gate_proj", 1),
                    ("up_proj", 0),
                    ("down_proj", 1),
                ]
            },
        ),
    ),
    "mxfp4": (wider("gpt_oss", FUSED_EXPERTS, intermediate_size=128, num_local_experts=4), Mxfp4()),
    "awq": (
        wider(
            "qwen2",
            DORA_WITH_BIASES | {"lora_bias": feature(NO_LORA_BIAS, lora_bias=True)},
            IN_F16,
            intermediate_size=384,
        ),
        Awq(group_size=128),
    ),
    # The checkpoint itself fuses q, k and v, and gate and up.
    "awq_fused": (
        wider("phi3_short", DORA, IN_F16, **ONE_LAYER, layer_types=[FULL]),
        Awq(group_size=32, modules_to_not_convert=["o_proj"]),
    ),
    "gptq_desc_act": (
        wider(
            "llama",
            {
                "head_dora": feature(
                    NO_DORA,
                    use_dora=True,
                    target_modules=[HEAD, "o_proj", "k_proj"],
                    save_embedding_layers=False,
                ),
                "embedding_and_head_lora": feature(
                    NO_EMBEDDING_LORA,
                    NO_HEAD_LORA,
                    target_modules=[EMBEDDING, HEAD],
                    gain=1.5,
                    save_embedding_layers=False,
                ),
                "saved_head": feature(NO_SAVED_ROWS, modules_to_save=[HEAD]),
            },
            IN_F16,
            **ONE_LAYER,
            vocab_size=328,
            tie_word_embeddings=False,
        ),
        Gptq(bits=4, group_size=32, sym=True, desc_act=True, lm_head=True),
    ),
    # Each expert has an order of its own.
    "gptq_experts": (
        wider("qwen3_moe", EACH_EXPERT, IN_F16 | NARROWER_EXPERTS, **QWEN3_EXPERTS),
        Gptq(bits=4, group_size=64, sym=False, desc_act=True),
    ),
    "gptq_v2": (
        wider("llama", SAVED_NORMS, IN_F16, **ONE_LAYER),
        Gptq(bits=4, group_size=64, sym=False, format="gptq_v2"),
    ),
    "gptq_8_bits": (
        wider("llama", {}, IN_F16, **ONE_LAYER, intermediate_size=128),
        Gptq(bits=8, group_size=-1, sym=False),
    ),
    # One part of a fused matrix stays in 16 bits.
    "nf4_nested": (
        wider(
            "qwen3",
            DORA | {"trainable_tokens": feature(NO_TOKENS, trainable_token_indices=CHANGED_TOKENS)},
            intermediate_size=384,
        ),
        Bitsandbytes("nf4", nested=True, skipped=["lm_head", "model.layers.1.mlp.up_proj"]),
    ),
    # Blocks of 64 run on from one row of 96 into the next.
    "nf4_straddling": (
        wider(
            "llama",
            DORA
            | {"added_tokens": feature(NO_SAVED_ROWS, modules_to_save=[EMBEDDING], added_tokens=5)},
            **ONE_LAYER,
            hidden_size=96,
        ),
        Bitsandbytes("nf4"),
    ),
    "fp4": (wider("llama", {}, **ONE_LAYER, intermediate_size=128), Bitsandbytes("fp4")),
}
