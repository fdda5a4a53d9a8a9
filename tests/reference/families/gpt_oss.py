"""gpt-oss, with its experts in bf16."""

from spellings import Config, transformers_4, without
from tiny_adapters import (
    PLAIN,
    Fault,
    feature,
    losing,
)
from tiny_models import (
    YARN,
    normal,
    plain_rope,
    small,
    uniform,
)
from transformers import (
    GptOssConfig,
)

ROPE = YARN | {"beta_fast": 32.0, "beta_slow": 1.0, "truncate": False}
EXPERTS = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]


def hub_spelling(config: Config) -> Config:
    return without(transformers_4(config, type_key="rope_type"), "swiglu_alpha") | {
        "experts_per_token": config["num_experts_per_tok"],
        "initial_context_length": ROPE["original_max_position_embeddings"],
    }


MODELS = {
    "gpt_oss": small(
        GptOssConfig,
        # As in the real models, `down_proj` is square, so its shape does not show its layout.
        hidden_size=44,
        intermediate_size=44,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=16,
        num_local_experts=5,
        num_experts_per_tok=2,
        sliding_window=13,
        swiglu_limit=1.25,
        rope_parameters=ROPE,
        draws={"sinks": uniform(1.0, 5.0), "proj_bias": normal(0.4)},
        idle_weights={"sinks": -100.0}
        | dict.fromkeys(
            ["gate_up_proj_bias", "down_proj_bias", "router.bias", "q_proj.bias", "o_proj.bias"],
            0.0,
        ),
        faults={
            "default limit": {"swiglu_limit": 7.0},
            "window one too long": {"sliding_window": 14},
            "no rope scaling": {"rope_parameters": plain_rope(10000.0)},
        },
        older_spelling=True,
        respell=hub_spelling,
        adapters=PLAIN
        | {
            "experts": feature(
                *losing(r"experts\.base_layer\.lora", r"experts\.lora", "router"),
                target_modules=["q_proj"],
                target_parameters=[*EXPERTS, "router.weight"],
                r=3,
                gain=1.0,
            ),
            "one_layers_down_proj": feature(
                target_modules=[], target_parameters=["1.mlp.experts.down_proj"], gain=1.5
            ),
            "saved_router": feature(
                Fault({"modules_to_save": None}, "router"),
                target_modules=["v_proj"],
                modules_to_save=["router"],
            ),
            # Patterns match a parameter's name, so the module's name has no effect.
            "router_patterns": feature(
                target_modules=[],
                target_parameters=["router.weight"],
                rank_pattern={"router.weight": 2},
                alpha_pattern={"router": 1},
                gain=1.0,
            ),
        },
    ),
}
