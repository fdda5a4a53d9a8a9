//! Llama 2 and 3, and the many models that share their code, such as SmolLM2.

use crate::model::fields::{Fields, Result};
use crate::model::rope::RopeConfig;
use crate::model::standard::Standard;
use crate::model::{Architecture, ModelConfig};

pub(super) const ARCHITECTURES: &[Architecture] =
    &[Architecture::new("llama", "LlamaForCausalLM", read)];

fn read(config: &Fields) -> Result<ModelConfig> {
    let mut llama = Standard::read(config, RopeConfig::for_all_layers(config)?)?;
    llama.set_attention_bias(config.flag("attention_bias")?);
    llama.mlp.bias = config.flag("mlp_bias")?;
    llama.model.torchtune_interleaves_rope = true;
    llama.finish(|_| false)
}
