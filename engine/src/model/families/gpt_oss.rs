//! gpt-oss: attention sinks, a short window on every other layer, and experts with biases and a
//! clamped activation.

use loraloom_kernels::Activation;
use serde_json::json;

use crate::model::fields::{Fields, Result};
use crate::model::layers::{ExpertsConfig, RouterConfig};
use crate::model::rope::RopeConfig;
use crate::model::standard::Standard;
use crate::model::{Architecture, ModelConfig, PartConfig};

pub(super) const ARCHITECTURES: &[Architecture] =
    &[Architecture::new("gpt_oss", "GptOssForCausalLM", read)];

fn read(config: &Fields) -> Result<ModelConfig> {
    let mut config = config.or(json!({
        "head_dim": 64, "num_key_value_heads": 8, "max_position_embeddings": 131_072,
        "rms_norm_eps": 1e-5, "attention_bias": true, "sliding_window": 128,
        "num_local_experts": 128, "rope_theta": 150_000,
        "rope_parameters": {
            "rope_type": "yarn", "factor": 32, "truncate": false,
            "original_max_position_embeddings": 4096,
        },
    }));
    // Its experts have an activation of their own.
    config.0.remove("hidden_act");
    let config = &config;
    let mut gpt = Standard::read(config, RopeConfig::for_all_layers(config)?)?;
    gpt.set_attention_bias(config.flag("attention_bias")?);
    gpt.attention.has_sinks = true;
    // Unsloth's copies in 4 bits keep the router's tensors in a module within it.
    gpt.model.names.renames = &[(".router.linear.", ".router.")];
    gpt.sliding_window = config.get("sliding_window")?;
    let experts = ExpertsConfig {
        activation: Activation::ClampedSwiglu {
            alpha: config.factor("swiglu_alpha", 1.702)?,
            limit: config.factor("swiglu_limit", 7.0)?,
        },
        is_transposed_with_bias: true,
        router: RouterConfig {
            bias: true,
            ..RouterConfig::softmax("mlp.router")
        },
        ..gpt.experts(
            config.size_of_any(["num_experts", "num_local_experts"])?,
            config.size("num_experts_per_tok", Some(4))?,
            gpt.mlp.intermediate_size,
        )
    };
    let experts = experts.checked()?;
    gpt.finish_with(|gpt, index| {
        let attention = gpt.attention_of(index, index.is_multiple_of(2))?;
        Ok(gpt.layer(
            PartConfig::Attention(attention),
            [PartConfig::Experts(experts)],
        ))
    })
}
