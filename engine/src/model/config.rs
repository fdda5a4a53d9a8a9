//! A model's structure as plain data, whatever its family.

use std::path::Path;

use loraloom_kernels::NormKind;
use serde_json::{Map, Value};

use super::families::Architecture;
use super::fields::Fields;
use super::layers::{LayerConfig, MixerConfig};
use super::unsupported::refuse_unsupported;
use super::{Layout, LoadError};
use crate::cache::CacheGroups;
use crate::read_json;

#[derive(Debug, Clone)]
pub(crate) struct ModelConfig {
    pub(crate) architecture: &'static Architecture,
    pub(crate) vocab_size: usize,
    pub(crate) hidden_size: usize,
    /// The longest sequence that the model was made for, in tokens.
    pub(crate) context: usize,
    /// Multiplies each token's embedding.
    pub(super) embedding_scale: f32,
    /// Never empty.
    pub(crate) layers: Vec<LayerConfig>,
    pub(crate) norm: NormConfig,
    /// The module name of the norm before the head.
    pub(super) final_norm: &'static str,
    /// Whether the head's weight is the embedding table.
    pub(crate) tied_head: bool,
    pub(crate) head_bias: bool,
    pub(super) logit_softcap: Option<f32>,
}

/// The settings that all of a model's norms share.
#[derive(Debug, Clone, Copy)]
pub(crate) struct NormConfig {
    pub(super) kind: NormKind,
    pub(super) epsilon: f32,
    /// Added to each stored weight, for checkpoints that store `weight − 1`.
    pub(crate) weight_offset: f32,
}

impl ModelConfig {
    pub(crate) fn read(folder: &Path) -> Result<Self, LoadError> {
        let missing = || LoadError::NoConfig {
            folder: folder.into(),
        };
        Self::parse(read_json(folder, "config.json")?.ok_or_else(missing)?)
    }

    pub(crate) fn parse(config: Map<String, Value>) -> Result<Self, LoadError> {
        let config = Fields(config);
        let parsed = Architecture::of(&config).and_then(|architecture| {
            refuse_unsupported(&config)?;
            (architecture.read)(&config)
        });
        parsed.map_err(LoadError::Config)
    }

    /// The tensor that holds the weight of `module`, which for a tied head is the embedding's.
    pub(crate) fn weight_name(&self, module: &str) -> String {
        let tied = self.tied_head && module == Layout::HEAD;
        format!("{}.weight", if tied { Layout::EMBEDDING } else { module })
    }

    /// All layers have the first one's KV heads, so their pages are of one size.
    pub(super) fn cache_groups(&self) -> CacheGroups {
        let MixerConfig::Attention(first) = &self.layers[0].mixer;
        let specs = Vec::from_iter(self.layers.iter().map(LayerConfig::cache));
        CacheGroups::new(&specs, first.kv_heads, first.head_size)
    }

    /// Set for longrope: a sequence longer than this rotates all of its positions by the long
    /// factors, so its cached keys must be computed again.
    pub(crate) fn original_context(&self) -> Option<usize> {
        let mut ropes = self.layers.iter().filter_map(LayerConfig::rope);
        ropes.find_map(|rope| rope.original_context())
    }
}
