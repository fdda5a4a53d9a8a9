"""DeepSeek V3, and Kimi K2, which is the same decoder under another name."""

from typing import Any

from spellings import Config, transformers_4, without
from tiny_adapters import (
    NO_DORA,
    NO_LORA_BIAS,
    NO_SAVED_MODULES,
    PLAIN,
    feature,
    losing,
    older,
)
from tiny_models import (
    YARN,
    plain_rope,
    small,
    uniform,
)
from transformers import (
    DeepseekV3Config,
)

ROPE = YARN | {
    "factor": 8.0,
    "original_max_position_embeddings": 128,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
}
KIMI_ROPE = ROPE | {"rope_theta": 50000.0, "beta_fast": 1.0}
DEEPSEEK: dict[str, Any] = {
    "first_k_dense_replace": 1,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "draws": {"e_score_correction_bias": uniform(-0.15, 0.15)},
    "stored_in_f32": ("e_score_correction_bias",),
    "idle_weights": {"e_score_correction_bias": 0.0, "kv_a_layernorm.weight": 1.0},
}


def hub_spelling(config: Config) -> Config:
    derived = ("head_dim", "qk_head_dim", "rope_interleave", "output_router_logits")
    return without(transformers_4(config), *derived) | {
        "ep_size": 1,
        "moe_layer_freq": 1,
        "scoring_func": "sigmoid",
        "topk_method": "noaux_tc",
    }


MODELS = {
    "deepseek_v3": small(
        DeepseekV3Config,
        **DEEPSEEK,
        hidden_size=40,
        intermediate_size=52,
        num_hidden_layers=3,
        q_lora_rank=28,
        kv_lora_rank=32,
        qk_rope_head_dim=16,
        qk_nope_head_dim=24,
        v_head_dim=20,
        n_routed_experts=12,
        n_group=4,
        topk_group=2,
        num_experts_per_tok=3,
        moe_intermediate_size=18,
        rope_parameters=ROPE,
        faults={
            "rope not interleaved": {"rope_interleave": False},
            "no mscale_all_dim": {"rope_parameters": without(ROPE, "mscale_all_dim")},
            "no groups": {"topk_group": 4},
            "no routed scale": {"routed_scaling_factor": 1.0},
        },
        # Part of the layer that predicts further tokens.
        unread_tensors={
            "model.layers.3.eh_proj.weight": (8, 16),
            "model.layers.3.input_layernorm.weight": (40,),
        },
        older_spelling=True,
        respell=hub_spelling,
        adapters=PLAIN
        | {
            "kv_b_proj": feature(target_modules=["kv_b_proj"], r=5),
            "dora_and_latent_norms": feature(
                NO_DORA,
                NO_SAVED_MODULES,
                use_dora=True,
                target_modules=["kv_b_proj", "kv_a_proj_with_mqa"],
                modules_to_save=["kv_a_layernorm", "q_a_layernorm"],
            ),
            "kv_b_proj_bias": feature(NO_LORA_BIAS, lora_bias=True, target_modules=["kv_b_proj"]),
            "queries_and_keys_dora": feature(
                NO_DORA, use_dora=True, target_modules=["q_b_proj", "kv_b_proj"]
            ),
        },
    ),
    "kimi_k2": small(
        DeepseekV3Config,
        **DEEPSEEK,
        published_type="kimi_k2",
        hidden_size=72,
        intermediate_size=44,
        q_lora_rank=None,
        kv_lora_rank=40,
        qk_rope_head_dim=8,
        qk_nope_head_dim=16,
        v_head_dim=24,
        n_routed_experts=10,
        n_group=1,
        topk_group=1,
        num_experts_per_tok=4,
        moe_intermediate_size=14,
        routed_scaling_factor=2.827,
        num_mtp_layers=0,
        rope_parameters=KIMI_ROPE,
        faults={
            "rope not interleaved": {"rope_interleave": False},
            "no rope scaling": {"rope_parameters": plain_rope(50000.0)},
            "no routed scale": {"routed_scaling_factor": 1.0},
        },
        unread_tensors={"model.layers.0.self_attn.rotary_emb.inv_freq": (4,)},
        older_spelling=True,
        respell=hub_spelling,
        adapters=PLAIN
        | {
            "kv_b_proj_dora": feature(NO_DORA, use_dora=True, target_modules=["kv_b_proj"]),
            "each_expert": older(
                "kv_b_proj",
                "gate_proj",
                "up_proj",
                "down_proj",
                faults=losing(r"experts\.\d"),
                gain=0.7,
                peft_converts=True,
            ),
        },
    ),
}
