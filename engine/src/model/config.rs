//! A model's structure as plain data, whatever its family.

use std::path::Path;

use loraloom_kernels::NormKind;
use serde_json::{Map, Value};

use super::fields::Fields;
use super::layers::{LayerConfig, PartConfig, PerLayerEmbeddingConfig};
use super::names::TensorNames;
use super::quantized::{QuantConfig, QuantMethod};
use super::weight_files::unless_mistral_format;
use super::{Architecture, CheckpointError, Layout, LoadError};
use crate::read_json;

#[derive(Debug, Clone)]
pub(crate) struct ModelConfig {
    /// transformers' class.
    pub(crate) class: &'static str,
    pub(crate) vocab_size: usize,
    pub(crate) hidden_size: usize,
    /// The longest sequence that the model was made for, in tokens.
    pub(crate) context: usize,
    /// Multiplies each token's embedding.
    pub(super) embedding_scale: f32,
    pub(super) per_layer_embedding: Option<PerLayerEmbeddingConfig>,
    /// At least one of them attends or is recurrent.
    pub(crate) layers: Vec<LayerConfig>,
    /// Multiplies each branch before it joins the residual.
    pub(super) branch_scale: f32,
    /// Of every norm that does not state its own.
    pub(super) norm: NormConfig,
    /// The module name of the norm before the head.
    pub(super) final_norm: &'static str,
    /// Whether the head's weight is the embedding table.
    pub(crate) tied_head: bool,
    pub(crate) head_bias: bool,
    /// Multiplies the logits. It is part of the final norm's weight, so whatever is added to the
    /// head's product must be multiplied by it separately.
    pub(crate) logit_scale: f32,
    pub(super) logit_softcap: Option<f32>,
    pub(crate) names: TensorNames,
    /// How the checkpoint stores those of its weights that are not floats.
    pub(super) quantization: Option<QuantConfig>,
    /// Whether the family's trained models have activations beyond float16's range.
    pub(crate) overflows_f16: bool,
    /// Whether torchtune keeps the two elements of a head that rotate together side by side, where
    /// transformers keeps them half a head apart.
    pub(crate) torchtune_interleaves_rope: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct NormConfig {
    pub(super) kind: NormKind,
    pub(super) epsilon: f32,
    /// Added to each stored weight, for checkpoints that store `weight − 1`.
    pub(super) weight_offset: f32,
    /// A constant factor that follows the norm, and so joins its weight.
    pub(super) weight_scale: f32,
}

impl NormConfig {
    pub(super) fn rms(epsilon: f32) -> Self {
        Self {
            kind: NormKind::Rms,
            epsilon,
            weight_offset: 0.0,
            weight_scale: 1.0,
        }
    }

    /// Turns a stored weight into the one that the kernels multiply by.
    pub(crate) fn prepare(&self, weight: &mut [f32]) {
        for weight in weight {
            *weight = (*weight + self.weight_offset) * self.weight_scale;
        }
    }
}

impl ModelConfig {
    pub(crate) fn read(folder: &Path) -> Result<Self, LoadError> {
        let missing = || {
            let error = LoadError::NoConfig {
                folder: folder.into(),
            };
            unless_mistral_format(folder, error)
        };
        let mut model = Self::parse(read_json(folder, "config.json")?.ok_or_else(missing)?)?;
        if model.quantization.is_none() {
            // Such a file may be left over beside 16-bit weights, which do not need it.
            model.quantization = QuantConfig::read_own_file(folder).unwrap_or_default();
        }
        Ok(model)
    }

    /// Why the tensors in `folder` were refused. Settings that [`Self::read`] could not use are the
    /// likelier cause.
    pub(super) fn explain(&self, folder: &Path, refusal: CheckpointError) -> LoadError {
        match (&self.quantization, QuantConfig::read_own_file(folder)) {
            (None, Err(cause)) => cause,
            _ => refusal.into(),
        }
    }

    pub(crate) fn parse(config: Map<String, Value>) -> Result<Self, LoadError> {
        let config = Fields(config);
        let parsed = Architecture::of(&config).and_then(|architecture| architecture.model(&config));
        parsed.map_err(LoadError::Config)
    }

    pub(crate) fn quant_method(&self) -> Option<QuantMethod> {
        self.quantization.as_ref().map(|config| config.method)
    }

    /// The tensor that holds the weight of `module`, which for a tied head is the embedding's.
    pub(crate) fn weight_name(&self, module: &str) -> String {
        let tied = self.tied_head && module == Layout::HEAD;
        format!("{}.weight", if tied { Layout::EMBEDDING } else { module })
    }

    /// Of all layers, in the order that they run.
    pub(crate) fn parts(&self) -> impl Iterator<Item = &PartConfig> {
        self.layers.iter().flat_map(LayerConfig::parts)
    }

    /// Set for longrope: a sequence longer than this rotates all of its positions by the long
    /// factors, so its cached keys must be computed again.
    pub(crate) fn original_context(&self) -> Option<usize> {
        let mut ropes = self.parts().filter_map(PartConfig::rope);
        ropes.find_map(|rope| rope.original_context())
    }
}
