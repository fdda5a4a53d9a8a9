//! Finds the family that a config.json belongs to, and the text model within a wrapper.

use super::families::ALL;
use super::fields::{Fields, Result};
use super::quantized::QuantConfig;
use super::unsupported::refuse_unsupported;
use super::{ConfigError, ModelConfig};

/// One `model_type` of transformers.
#[derive(Debug)]
pub(super) struct Architecture {
    pub(super) model_type: &'static str,
    /// transformers' class, as config.json's `architectures` names it.
    pub(super) class: &'static str,
    /// Reads the text model's config.
    pub(super) read: fn(&Fields) -> Result<ModelConfig>,
    pub(super) wrapper: Option<Wrapper>,
    /// Whether `read` applies `per_layer_config`, which is otherwise refused.
    pub(super) reads_per_layer_config: bool,
}

/// A model that holds a text model beside vision or audio towers. Only the text model is served.
#[derive(Debug, Clone, Copy)]
pub(super) struct Wrapper {
    /// The default of its `tie_word_embeddings`.
    pub(super) tied_head: bool,
    /// The modules that no text passes through.
    pub(super) towers: &'static [&'static str],
}

impl Architecture {
    pub(super) const fn new(
        model_type: &'static str,
        class: &'static str,
        read: fn(&Fields) -> Result<ModelConfig>,
    ) -> Self {
        Self {
            model_type,
            class,
            read,
            wrapper: None,
            reads_per_layer_config: false,
        }
    }

    pub(super) const fn wrapped_in(self, wrapper: Wrapper) -> Self {
        Self {
            wrapper: Some(wrapper),
            ..self
        }
    }

    pub(super) fn of(config: &Fields) -> Result<&'static Self> {
        let model_type: String = config.require("model_type")?;
        let classes: Vec<String> = config.get("architectures")?.unwrap_or_default();
        // Case varies between conversions, as in `LLaMAForCausalLM`.
        let is_named = |known: &Self| {
            classes
                .iter()
                .any(|it| it.eq_ignore_ascii_case(known.class))
        };
        // A fine-tune may keep a wrapper's `model_type`, but name the text model's class.
        let families = ALL
            .iter()
            .filter(|family| classes.is_empty() || family.iter().any(is_named));
        let found = families
            .copied()
            .flatten()
            .find(|known| known.model_type == model_type);
        found.ok_or_else(|| ConfigError::UnknownArchitecture {
            class: classes.first().unwrap_or(&model_type).clone(),
            model_type,
            supported: ALL
                .iter()
                .copied()
                .flatten()
                .map(|known| known.model_type)
                .collect(),
        })
    }

    pub(super) fn model(&self, config: &Fields) -> Result<ModelConfig> {
        // Older wrappers have the text model's fields at the top.
        let inner = self
            .wrapper
            .map(|_| config.object("text_config"))
            .transpose()?
            .flatten();
        for fields in inner.iter().chain([config]) {
            refuse_unsupported(fields, self)?;
        }
        let text = inner.as_ref().unwrap_or(config);
        let quantization = match QuantConfig::find(config)? {
            None => QuantConfig::find(text)?,
            found => found,
        };
        let mut model = (self.read)(text)?;
        model.quantization = quantization;
        model.class = self.class;
        if let Some(wrapper) = self.wrapper {
            const TIED: &str = "tie_word_embeddings";
            model.tied_head = text.flag(TIED)? || config.get(TIED)?.unwrap_or(wrapper.tied_head);
        }
        // A text-only model takes the adapters that were trained on its wrapper, too.
        let family = ALL
            .iter()
            .find(|family| family.iter().any(|it| it.model_type == self.model_type));
        let wrapper = family.and_then(|family| family.iter().find_map(|it| it.wrapper));
        model.names.towers = wrapper.map_or(&[], |wrapper| wrapper.towers);
        Ok(model)
    }
}
