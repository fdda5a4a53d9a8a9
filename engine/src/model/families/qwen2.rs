//! Qwen2 and Qwen2.5: biases on q, k and v, and an optional sliding window on the later layers.

use super::Architecture;
use super::standard::{Defaults, Standard};
use crate::model::ModelConfig;
use crate::model::fields::{Fields, Result};
use crate::model::rope::RopeConfig;

pub(super) static ARCHITECTURE: Architecture = Architecture::new("qwen2", "Qwen2ForCausalLM", read);

pub(super) const DEFAULTS: Defaults = Defaults {
    kv_heads: Some(32),
    context: 32_768,
    ..Defaults::STANDARD
};

fn read(config: &Fields) -> Result<ModelConfig> {
    let rope = RopeConfig::for_all_layers(config)?;
    let mut qwen = Standard::read(&ARCHITECTURE, config, DEFAULTS, rope)?;
    qwen.attention.qkv_bias = true;
    finish_with_window(qwen, config)
}

pub(super) fn finish_with_window(mut qwen: Standard, config: &Fields) -> Result<ModelConfig> {
    if config.flag("use_sliding_window")? {
        qwen.sliding_window = config.nullable("sliding_window", Some(4096))?;
    }
    let first_sliding = config.get("max_window_layers")?.unwrap_or(28);
    qwen.finish(|layer| layer >= first_sliding)
}
