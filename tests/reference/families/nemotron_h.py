"""Nemotron 3, with each kind of layer, and latent projections around the experts."""

from spellings import Config, without
from tiny_adapters import (
    NO_SAVED_MODULES,
    feature,
    losing,
    older,
)
from tiny_models import (
    normal,
    small,
    uniform,
)
from transformers import (
    NemotronHConfig,
)

PATTERN = "ME*M-"
LATENT = ["fc1_latent_proj", "fc2_latent_proj"]


def hub_spelling(config: Config) -> Config:
    newer = ("layers_block_type", "mtp_layers_block_type", "dtype")
    return without(config, *newer) | {
        "hybrid_override_pattern": PATTERN,
        "num_hidden_layers": len(PATTERN),
        "norm_eps": config["layer_norm_epsilon"],
        # Python writes this as a bare `Infinity`, which is not JSON.
        "time_step_limit": [0.0, float("inf")],
        "torch_dtype": config["dtype"],
        # The attention layers rotate nothing, whatever these say.
        "rope_theta": 10000,
        "partial_rotary_factor": 1.0,
    }


MODELS = {
    "nemotron_h": small(
        NemotronHConfig,
        hybrid_override_pattern=PATTERN,
        num_hidden_layers=len(PATTERN),
        hidden_size=56,
        intermediate_size=44,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=16,
        mamba_num_heads=6,
        mamba_head_dim=12,
        n_groups=2,
        ssm_state_size=20,
        chunk_size=32,
        n_routed_experts=7,
        num_experts_per_tok=3,
        moe_latent_size=36,
        moe_intermediate_size=26,
        moe_shared_expert_intermediate_size=38,
        routed_scaling_factor=2.5,
        draws={
            "embeddings.weight": normal(0.5),
            # A head forgets over about 5 to 100 tokens.
            "A_log": uniform(-3.0, -1.0),
            "dt_bias": uniform(-2.5, 0.0),
            "mixer.D": uniform(0.5, 2.0),
            "e_score_correction_bias": uniform(-0.15, 0.15),
            # Squared activations would drown the other layers.
            "down_proj": normal(0.1),
            "down_proj.weight": normal(0.1),
            "o_proj.weight": normal(0.3),
        },
        stored_in_f32=("e_score_correction_bias",),
        idle_weights=dict.fromkeys(
            ["A_log", "dt_bias", "mixer.D", "conv1d.bias", "e_score_correction_bias"], 0.0
        )
        | {"mixer.norm.weight": 1.0},
        faults={
            "no routed scale": {"routed_scaling_factor": 1.0},
            "plain ReLU": {"mlp_hidden_act": "relu"},
        },
        # Part of the head that predicts further tokens.
        unread_tensors={"mtp.layers.0.eh_proj.weight": (8, 16)},
        older_spelling=False,
        respell=hub_spelling,
        adapters={
            # peft refuses `out_proj` on this family. Its earlier releases did not.
            "lora": feature(target_modules="all-linear", exclude_modules=["out_proj"]),
            "experts_and_gated_norm": feature(
                *losing(r"experts\.base_layer\.lora", r"experts\.lora", *LATENT),
                NO_SAVED_MODULES,
                target_modules=LATENT,
                target_parameters=["experts.up_proj", "experts.down_proj"],
                modules_to_save=["mixer.norm"],
                gain=0.7,
            ),
            # Its names start with `backbone.`.
            "older_mamba_and_experts": older(
                "in_proj",
                "out_proj",
                "up_proj",
                "down_proj",
                faults=losing("in_proj", "out_proj", r"experts\.\d", "shared_experts"),
                gain=0.6,
            ),
        },
    ),
}
