//! Mistral and Ministral: the standard decoder with a sliding window. Ministral 3 also scales its
//! queries by position. Mistral 3 is a wrapper around either.

use loraloom_kernels::PositionScale;
use serde_json::json;

use crate::model::fields::{Fields, Result};
use crate::model::rope::RopeConfig;
use crate::model::standard::Standard;
use crate::model::{Architecture, ConfigError, ModelConfig, Wrapper};

pub(super) const ARCHITECTURES: &[Architecture] = &[
    Architecture::new("mistral", "MistralForCausalLM", read),
    Architecture::new("ministral", "MinistralForCausalLM", read),
    Architecture::new("ministral3", "Ministral3ForCausalLM", read_ministral3),
    Architecture::new("mistral3", "Mistral3ForConditionalGeneration", read_wrapped).wrapped_in(
        Wrapper {
            tied_head: true,
            towers: &["vision_tower", "multi_modal_projector"],
        },
    ),
];

fn read(config: &Fields) -> Result<ModelConfig> {
    let config = &config.or(json!({
        "num_key_value_heads": 8, "max_position_embeddings": 131_072, "sliding_window": 4096,
    }));
    let mut mistral = Standard::read(config, RopeConfig::for_all_layers(config)?)?;
    mistral.sliding_window = config.get("sliding_window")?;
    mistral.model.torchtune_interleaves_rope = true;
    mistral.finish(|_| true)
}

fn read_ministral3(config: &Fields) -> Result<ModelConfig> {
    let config = &config.or(json!({
        "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262_144,
        "rms_norm_eps": 1e-5,
        "rope_parameters": {
            "rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1, "mscale_all_dim": 1,
            "original_max_position_embeddings": 16_384, "llama_4_scaling_beta": 0.1,
        },
    }));
    let rope = RopeConfig::for_all_layers(config)?;
    let position_scale = PositionScale {
        beta: rope.parameters.require("llama_4_scaling_beta")?,
        period: rope
            .parameters
            .size("original_max_position_embeddings", None)?,
    };
    let mut ministral = Standard::read(config, rope)?;
    ministral.attention.position_scale = Some(position_scale);
    ministral.sliding_window = config.get("sliding_window")?;
    // transformers gives all layers one mask, whatever `layer_types` says.
    ministral.layer_types = None;
    ministral.finish(|_| true)
}

fn read_wrapped(config: &Fields) -> Result<ModelConfig> {
    match config.get::<String>("model_type")?.as_deref() {
        None | Some("mistral" | "ministral") => read(config),
        Some("ministral3") => read_ministral3(config),
        Some(other) => Err(ConfigError::Unsupported(format!(
            "`text_config` has the `model_type` `{other}`, but only mistral, ministral and ministral3 are supported there"
        ))),
    }
}
