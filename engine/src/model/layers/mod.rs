//! The parts that layers are made of.
//!
//! Each kind of part has one file with its config, a `declare` that lists its modules and buffers,
//! and a `forward`. The enums here only choose between them, and `block` joins them into layers.

mod attention;
mod block;
mod experts;
mod latent_attention;
mod mlp;
mod per_layer_input;
mod recurrent;

use loraloom_kernels::Backend;

use super::buffers::BufferId;
use super::builder::LayoutBuilder;
use super::pass::{Pass, Result};
use super::rope::Rope;
use attention::Attention;
pub(crate) use attention::AttentionConfig;
pub(crate) use block::LayerConfig;
pub(super) use block::{BlockConfig, BranchConfig, Input, Layer};
use experts::Experts;
pub(super) use experts::{ExpertsConfig, LatentProjections, RouterConfig};
use latent_attention::LatentAttention;
pub(super) use latent_attention::LatentAttentionConfig;
use mlp::Mlp;
pub(crate) use mlp::MlpConfig;
use per_layer_input::PerLayerInput;
pub(super) use per_layer_input::{PerLayerEmbedding, PerLayerEmbeddingConfig};
use recurrent::Recurrent;
pub(super) use recurrent::RecurrentConfig;

#[derive(Debug, Clone)]
pub(crate) enum PartConfig {
    Attention(AttentionConfig),
    LatentAttention(LatentAttentionConfig),
    Recurrent(RecurrentConfig),
    Mlp(MlpConfig),
    Experts(ExpertsConfig),
    PerLayerInput(PerLayerEmbeddingConfig),
}

impl PartConfig {
    pub(super) fn rope(&self) -> Option<&Rope> {
        match self {
            Self::Attention(attention) => attention.rope.as_deref(),
            Self::LatentAttention(attention) => Some(&attention.rope),
            _ => None,
        }
    }

    /// Whether it combines positions.
    pub(super) fn is_mixer(&self) -> bool {
        matches!(
            self,
            Self::Attention(_) | Self::LatentAttention(_) | Self::Recurrent(_)
        )
    }
}

/// A part that is ready to run: its config, with the ids of its modules and buffers.
#[derive(Clone)]
enum Part {
    Attention(Attention),
    LatentAttention(LatentAttention),
    Recurrent(Recurrent),
    Mlp(Mlp),
    Experts(Experts),
    PerLayerInput(PerLayerInput),
}

impl Part {
    fn declare(config: &PartConfig, layout: &mut LayoutBuilder) -> Self {
        match config {
            PartConfig::Attention(it) => Self::Attention(Attention::declare(it, layout)),
            PartConfig::LatentAttention(it) => {
                Self::LatentAttention(LatentAttention::declare(it, layout))
            }
            PartConfig::Recurrent(it) => Self::Recurrent(Recurrent::declare(it, layout)),
            PartConfig::Mlp(it) => Self::Mlp(Mlp::declare(it, layout)),
            PartConfig::Experts(it) => Self::Experts(Experts::declare(it, layout)),
            PartConfig::PerLayerInput(it) => {
                Self::PerLayerInput(PerLayerInput::declare(*it, layout))
            }
        }
    }

    /// Whether each shard computes one term of its output. Otherwise each computes all of it.
    fn is_divided(&self) -> bool {
        !matches!(self, Self::PerLayerInput(_))
    }

    /// Whether this shard has no share of it, because there are too few heads to go round. It then
    /// holds none of the divided weights, and must not run.
    fn is_idle(&self) -> bool {
        match self {
            Self::Attention(part) => part.is_idle,
            Self::LatentAttention(part) => part.is_idle,
            Self::Recurrent(part) => part.is_idle,
            Self::Mlp(part) => part.is_idle,
            Self::Experts(part) => part.is_idle,
            Self::PerLayerInput(_) => false,
        }
    }

    /// Leaves `x` as it is.
    fn forward<B: Backend>(&self, pass: &mut Pass<B>, x: BufferId, out: BufferId) -> Result {
        match self {
            Self::Attention(part) => part.forward(pass, x, out),
            Self::LatentAttention(part) => part.forward(pass, x, out),
            Self::Recurrent(part) => part.forward(pass, x, out),
            Self::Mlp(part) => part.forward(pass, x, out),
            Self::Experts(part) => part.forward(pass, x, out),
            Self::PerLayerInput(part) => part.forward(pass, x, out),
        }
    }
}
