//! The model families, one file for each: its config's fields and defaults, its layers, and its
//! module names. A field that config.json leaves out has transformers' default for that family.

mod gemma2;
mod gemma3;
mod llama;
mod mistral;
mod phi;
mod phi3;
mod qwen2;
mod qwen3;
mod standard;

use super::fields::{Fields, Result};
use super::{ConfigError, ModelConfig};

pub(super) static ALL: &[&Architecture] = &[
    &llama::ARCHITECTURE,
    &mistral::ARCHITECTURE,
    &qwen2::ARCHITECTURE,
    &qwen3::ARCHITECTURE,
    &phi::ARCHITECTURE,
    &phi3::ARCHITECTURE,
    &gemma2::ARCHITECTURE,
    &gemma3::ARCHITECTURE,
];

/// What is true of a family, whatever its config says.
#[derive(Debug)]
pub(crate) struct Architecture {
    model_type: &'static str,
    /// transformers' class, as config.json's `architectures` names it.
    pub(crate) class: &'static str,
    pub(super) read: fn(&Fields) -> Result<ModelConfig>,
    /// Whether its trained models have activations beyond float16's range.
    pub(crate) overflows_f16: bool,
    /// Whether torchtune keeps the two elements of a head that rotate together side by side, where
    /// transformers keeps them half a head apart.
    pub(crate) torchtune_interleaves_rope: bool,
}

impl Architecture {
    const fn new(
        model_type: &'static str,
        class: &'static str,
        read: fn(&Fields) -> Result<ModelConfig>,
    ) -> Self {
        Self {
            model_type,
            class,
            read,
            overflows_f16: false,
            torchtune_interleaves_rope: false,
        }
    }

    pub(super) fn of(config: &Fields) -> Result<&'static Self> {
        let model_type: String = config.require("model_type")?;
        let classes: Vec<String> = config.get("architectures")?.unwrap_or_default();
        let found = ALL.iter().copied().find(|known| {
            // Case varies between conversions, as in `LLaMAForCausalLM`.
            let is_named = |class: &String| class.eq_ignore_ascii_case(known.class);
            known.model_type == model_type && (classes.is_empty() || classes.iter().any(is_named))
        });
        found.ok_or_else(|| ConfigError::UnknownArchitecture {
            class: classes.first().unwrap_or(&model_type).clone(),
            model_type,
            supported: ALL.iter().map(|known| known.class).collect(),
        })
    }
}
