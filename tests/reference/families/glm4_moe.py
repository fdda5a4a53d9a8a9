"""GLM 4.5 to 4.7."""

from tiny_adapters import (
    PLAIN,
    feature,
    losing,
)
from tiny_models import (
    plain_rope,
    small,
    uniform,
)
from transformers import (
    Glm4MoeConfig,
)

SHARED_EXPERTS = [f"shared_experts.{name}" for name in ("gate_proj", "up_proj", "down_proj")]

MODELS = {
    "glm4_moe": small(
        Glm4MoeConfig,
        hidden_size=56,
        intermediate_size=44,
        num_hidden_layers=3,
        first_k_dense_replace=1,
        # Half of it is odd, which transformers rounds up.
        head_dim=18,
        attention_bias=True,
        use_qk_norm=True,
        n_routed_experts=9,
        n_group=3,
        topk_group=2,
        num_experts_per_tok=3,
        n_shared_experts=2,
        moe_intermediate_size=18,
        routed_scaling_factor=2.5,
        rope_parameters=plain_rope(1000000.0, partial_rotary_factor=0.5),
        # Trained biases share a large offset, so bf16 would lose their differences.
        draws={"e_score_correction_bias": uniform(19.85, 20.15)},
        stored_in_f32=("e_score_correction_bias",),
        idle_weights={"e_score_correction_bias": 0.0, "q_norm.weight": 1.0, "v_proj.bias": 0.0},
        faults={
            "no groups": {"topk_group": 3},
            "no routed scale": {"routed_scaling_factor": 1.0},
            "weights not normalised": {"norm_topk_prob": False},
            "whole heads rotate": {
                "rope_parameters": plain_rope(1000000.0, partial_rotary_factor=1.0)
            },
        },
        # Part of the layer that predicts further tokens.
        unread_tensors={
            "model.layers.3.eh_proj.weight": (8, 16),
            "model.layers.3.input_layernorm.weight": (56,),
        },
        older_spelling=True,
        adapters=PLAIN
        | {
            "shared_experts": feature(
                *losing(*SHARED_EXPERTS), target_modules=SHARED_EXPERTS, gain=1.0
            ),
            "router": feature(target_modules=[], target_parameters=["gate.weight"]),
        },
    ),
}
