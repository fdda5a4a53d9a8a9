//! Mistral: the standard decoder, with a sliding window on every layer.

use super::Architecture;
use super::standard::{Defaults, Standard};
use crate::model::ModelConfig;
use crate::model::fields::{Fields, Result};
use crate::model::rope::RopeConfig;

pub(super) static ARCHITECTURE: Architecture = Architecture {
    torchtune_interleaves_rope: true,
    ..Architecture::new("mistral", "MistralForCausalLM", read)
};

const DEFAULTS: Defaults = Defaults {
    kv_heads: Some(8),
    context: 131_072,
    ..Defaults::STANDARD
};

fn read(config: &Fields) -> Result<ModelConfig> {
    let rope = RopeConfig::for_all_layers(config)?;
    let mut mistral = Standard::read(&ARCHITECTURE, config, DEFAULTS, rope)?;
    mistral.sliding_window = config.nullable("sliding_window", Some(4096))?;
    mistral.finish(|_| true)
}
