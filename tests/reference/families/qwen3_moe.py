"""Qwen3 with experts."""

from spellings import Config, transformers_4, without
from tiny_adapters import (
    PLAIN,
    Fault,
    feature,
    losing,
    older,
)
from tiny_models import (
    normal,
    plain_rope,
    small,
)
from transformers import (
    Qwen3MoeConfig,
)


def hub_spelling(config: Config) -> Config:
    experts = {"num_experts": config["num_local_experts"], "max_window_layers": 3}
    return without(transformers_4(config), "num_local_experts") | experts


MODELS = {
    "qwen3_moe": small(
        Qwen3MoeConfig,
        hidden_size=40,
        intermediate_size=52,
        num_hidden_layers=3,
        mlp_only_layers=[1],
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=16,
        num_experts=9,
        num_experts_per_tok=2,
        moe_intermediate_size=27,
        norm_topk_prob=True,
        rope_parameters=plain_rope(1000000.0),
        draws={"experts.down_proj": normal(0.35)},
        faults={
            "weights not normalised": {"norm_topk_prob": False},
            "one expert too many": {"num_experts_per_tok": 3},
        },
        older_spelling=True,
        respell=hub_spelling,
        adapters=PLAIN
        | {
            "patterns": feature(
                Fault({"alpha_pattern": {}}),
                target_modules=["v_proj"],
                target_parameters=["experts.gate_up_proj", "experts.down_proj"],
                rank_pattern={"experts.gate_up_proj": 1, r"2\.mlp\.experts\.down_proj": 5},
                alpha_pattern={"experts.gate_up_proj": 3, r"0\.mlp\.experts\.down_proj": 20},
            ),
            "gate_up_proj": feature(
                target_modules=[], target_parameters=["experts.gate_up_proj"], r=2, gain=1.0
            ),
            "each_expert": older(
                "gate",
                "gate_proj",
                "up_proj",
                "down_proj",
                faults=losing(r"\d\.gate_proj", r"\d\.up_proj", r"\d\.down_proj", r"\.gate\."),
                peft_converts=True,
            ),
            "few_experts": older(
                "experts.7.up_proj",
                "experts.2.gate_proj",
                "experts.2.down_proj",
                faults=losing(r"7\.up_proj", r"2\.gate_proj", r"2\.down_proj"),
                gain=1.5,
            ),
        },
    ),
}
