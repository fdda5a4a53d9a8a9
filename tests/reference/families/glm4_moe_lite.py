"""GLM-4.7-Flash."""

from spellings import Config, transformers_4, without
from tiny_adapters import PLAIN
from tiny_models import plain_rope, small, uniform
from transformers import Glm4MoeLiteConfig


def hub_spelling(config: Config) -> Config:
    derived = ("qk_head_dim", "rope_interleave", "mlp_layer_types")
    return without(transformers_4(config), *derived) | {
        "first_k_dense_replace": 1,
        "num_nextn_predict_layers": 1,
        "partial_rotary_factor": 1.0,
        "topk_method": "noaux_tc",
    }


MODELS = {
    "glm4_moe_lite": small(
        Glm4MoeLiteConfig,
        hidden_size=44,
        intermediate_size=52,
        num_attention_heads=5,
        num_key_value_heads=5,
        q_lora_rank=20,
        kv_lora_rank=40,
        qk_rope_head_dim=8,
        qk_nope_head_dim=12,
        v_head_dim=20,
        n_routed_experts=7,
        num_experts_per_tok=2,
        moe_intermediate_size=22,
        rope_parameters=plain_rope(1e6),
        draws={"e_score_correction_bias": uniform(-0.15, 0.15)},
        stored_in_f32=("e_score_correction_bias",),
        faults={
            "rope not interleaved": {"rope_interleave": False},
            "no routed scale": {"routed_scaling_factor": 1.0},
        },
        older_spelling=False,
        respell=hub_spelling,
        adapters=PLAIN,
    ),
}
