//! Qwen3: Qwen2 with a norm on each query and key head, and no biases by default.

use super::Architecture;
use super::qwen2;
use super::standard::{Defaults, Standard};
use crate::model::ModelConfig;
use crate::model::fields::{Fields, Result};
use crate::model::rope::RopeConfig;

pub(super) static ARCHITECTURE: Architecture = Architecture::new("qwen3", "Qwen3ForCausalLM", read);

const DEFAULTS: Defaults = Defaults {
    head_size: Some(128),
    ..qwen2::DEFAULTS
};

fn read(config: &Fields) -> Result<ModelConfig> {
    let rope = RopeConfig::for_all_layers(config)?;
    let mut qwen = Standard::read(&ARCHITECTURE, config, DEFAULTS, rope)?;
    qwen.attention.qk_norm = true;
    qwen.set_attention_bias(config.flag("attention_bias")?);
    qwen2::finish_with_window(qwen, config)
}
