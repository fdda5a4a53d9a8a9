//! Qwen2 and Qwen2.5: biases on q, k and v, and an optional sliding window on the later layers.
//! Qwen2.5-VL is a wrapper around it.

use serde_json::json;

use crate::model::fields::{Fields, Result};
use crate::model::rope::RopeConfig;
use crate::model::standard::Standard;
use crate::model::{Architecture, ModelConfig, Wrapper};

pub(super) const ARCHITECTURES: &[Architecture] = &[
    Architecture::new("qwen2", "Qwen2ForCausalLM", read),
    Architecture::new("qwen2_5_vl", "Qwen2_5_VLForConditionalGeneration", read_vl)
        .wrapped_in(VISION),
];

/// The wrapper of every Qwen.
pub(super) const VISION: Wrapper = Wrapper {
    tied_head: false,
    towers: &["visual"],
};

fn read(config: &Fields) -> Result<ModelConfig> {
    let config = &config.or(json!({"num_key_value_heads": 32, "max_position_embeddings": 32_768}));
    let mut rope = RopeConfig::for_all_layers(config)?;
    // Multimodal rope has three positions for each token, which for text are all the same.
    rope.aliases = &[("mrope", "default")];
    let mut qwen = Standard::read(config, rope)?;
    qwen.attention.qkv_bias = true;
    finish_with_window(qwen, config)
}

fn read_vl(config: &Fields) -> Result<ModelConfig> {
    read(&config.or(json!({
        "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "max_window_layers": 80,
    })))
}

pub(super) fn window(config: &Fields) -> Result<Option<usize>> {
    match config.flag("use_sliding_window")? {
        true => config.nullable("sliding_window", Some(4096)),
        false => Ok(None),
    }
}

pub(super) fn finish_with_window(mut qwen: Standard, config: &Fields) -> Result<ModelConfig> {
    qwen.sliding_window = window(config)?;
    let first_sliding = config.get("max_window_layers")?.unwrap_or(28);
    qwen.finish(|layer| layer >= first_sliding)
}
