//! Llama 2 and 3, and the many models that share their code, such as SmolLM2.

use super::Architecture;
use super::standard::{Defaults, Standard};
use crate::model::ModelConfig;
use crate::model::fields::{Fields, Result};
use crate::model::rope::RopeConfig;

pub(super) static ARCHITECTURE: Architecture = Architecture {
    torchtune_interleaves_rope: true,
    ..Architecture::new("llama", "LlamaForCausalLM", read)
};

fn read(config: &Fields) -> Result<ModelConfig> {
    let rope = RopeConfig::for_all_layers(config)?;
    let mut llama = Standard::read(&ARCHITECTURE, config, Defaults::STANDARD, rope)?;
    llama.set_attention_bias(config.flag("attention_bias")?);
    llama.mlp.bias = config.flag("mlp_bias")?;
    llama.finish(|_| false)
}
