//! A decoder layer: a mixer, which combines positions, and a feed-forward, with their norms.
//!
//! Each kind of mixer or feed-forward has one file with its config, a `declare` that lists its
//! modules and buffers, and a `forward`. The enums here only choose between them.

mod attention;
mod mlp;

use loraloom_kernels::{Backend, Rows};

use super::buffers::BufferId;
use super::layout::LayoutBuilder;
use super::pass::{Pass, Pending, Result};
use super::rope::Rope;
use crate::cache::{CacheSlot, CacheSpec};
use attention::Attention;
pub(crate) use attention::AttentionConfig;
use mlp::Mlp;
pub(crate) use mlp::MlpConfig;

#[derive(Debug, Clone)]
pub(crate) struct LayerConfig {
    pub(crate) mixer: MixerConfig,
    pub(crate) feed_forward: FeedForwardConfig,
    pub(super) norms: LayerNorms<&'static str>,
}

#[derive(Debug, Clone)]
pub(crate) enum MixerConfig {
    Attention(AttentionConfig),
}

#[derive(Debug, Clone)]
pub(crate) enum FeedForwardConfig {
    Dense(MlpConfig),
}

/// A layer's norms: by module name in its config, and by id once they are declared.
#[derive(Debug, Clone, Copy)]
pub(super) struct LayerNorms<T> {
    pub(super) before_mixer: T,
    pub(super) after_mixer: Option<T>,
    /// `None` for a parallel block, `x += mixer(n) + feed_forward(n)` with one `n = norm(x)`, which
    /// cannot have `after_mixer`.
    pub(super) before_feed_forward: Option<T>,
    pub(super) after_feed_forward: Option<T>,
}

impl LayerConfig {
    /// What the layer needs from the KV cache.
    pub(super) fn cache(&self) -> CacheSpec {
        match &self.mixer {
            MixerConfig::Attention(attention) => attention.cache(),
        }
    }

    pub(super) fn rope(&self) -> Option<&Rope> {
        match &self.mixer {
            MixerConfig::Attention(attention) => Some(&attention.rope),
        }
    }
}

/// A layer that is ready to run: its config, with the ids of its modules and buffers.
#[derive(Clone)]
pub(super) struct Layer {
    mixer: Mixer,
    feed_forward: FeedForward,
    norms: LayerNorms<usize>,
}

#[derive(Clone)]
enum Mixer {
    Attention(Attention),
}

#[derive(Clone)]
enum FeedForward {
    Dense(Mlp),
}

impl Layer {
    /// Linear layers must be declared in the order that they run, because the CPU back end prefetches
    /// LoRA weights by id.
    pub(super) fn declare(
        config: &LayerConfig,
        cache: CacheSlot,
        layout: &mut LayoutBuilder,
    ) -> Self {
        let (names, width) = (config.norms, layout.hidden_size());
        let mut norm = |name| layout.norm(name, width);
        Self {
            norms: LayerNorms {
                before_mixer: norm(names.before_mixer),
                after_mixer: names.after_mixer.map(&mut norm),
                before_feed_forward: names.before_feed_forward.map(&mut norm),
                after_feed_forward: names.after_feed_forward.map(&mut norm),
            },
            mixer: match &config.mixer {
                MixerConfig::Attention(attention) => {
                    Mixer::Attention(Attention::declare(attention, cache, layout))
                }
            },
            feed_forward: match &config.feed_forward {
                FeedForwardConfig::Dense(mlp) => FeedForward::Dense(Mlp::declare(mlp, layout)),
            },
        }
    }

    /// Takes what the layer before left to be added to the residual, and returns what this one does.
    pub(super) fn forward<B: Backend>(
        &self,
        pass: &mut Pass<B>,
        pending: Pending,
    ) -> Result<Pending> {
        let (norms, x) = (self.norms, BufferId::NORMED);
        pass.add_and_norm(pending, norms.before_mixer, Rows::All)?;
        branch(
            pass,
            norms.after_mixer,
            BufferId::FROM_MIXER,
            |pass, out| match &self.mixer {
                Mixer::Attention(attention) => attention.forward(pass, x, out),
            },
        )?;
        let pending = match norms.before_feed_forward {
            Some(norm) => {
                pass.add_and_norm(Pending::Mixer, norm, Rows::All)?;
                Pending::FeedForward
            }
            None => Pending::Both,
        };
        let (norm, out) = (norms.after_feed_forward, BufferId::FROM_FEED_FORWARD);
        branch(pass, norm, out, |pass, out| match &self.feed_forward {
            FeedForward::Dense(mlp) => mlp.forward(pass, x, out),
        })?;
        Ok(pending)
    }
}

/// Runs `part` and then `norm`, if any, into `out`. Before a norm, the part writes over its own
/// input, so it must write its output last.
fn branch<B: Backend>(
    pass: &mut Pass<B>,
    norm: Option<usize>,
    out: BufferId,
    part: impl FnOnce(&mut Pass<B>, BufferId) -> Result,
) -> Result {
    let Some(norm) = norm else {
        return part(pass, out);
    };
    part(pass, BufferId::NORMED)?;
    pass.norm(norm, BufferId::NORMED, out)
}
