//! Attention over the paged KV cache.

use crate::{Backend, Norm};

/// Causal grouped-query attention.
///
/// A row of `qkv` is its query heads, and then what `source` says. Each head passes through its
/// norm, if any. Then the rotary angles, if any, rotate element `i` of each query and key with
/// element `i + n`, where `2n` is their width; later elements pass through. The keys and values
/// join the pool, and `out[row] = softmax(cap(scale · q Kᵀ)) V`.
pub struct Attention<'a, B: Backend> {
    /// Its index in [`PageLayout::layers`](crate::PageLayout::layers).
    pub layer: usize,
    /// Query heads: a multiple of the layer's KV heads, each of which serves a run of them.
    pub heads: usize,
    pub source: KvSource,
    pub scale: f32,
    pub position_scale: Option<PositionScale>,
    /// A query sees only this many positions, its own included.
    pub window: Option<usize>,
    /// Each scaled score becomes `softcap · tanh(score / softcap)`.
    pub softcap: Option<f32>,
    /// An RMS norm with no bias, one head wide.
    pub query_norm: Option<&'a Norm<B>>,
    /// As `query_norm`.
    pub key_norm: Option<&'a Norm<B>>,
    /// The epsilon of an RMS norm with no weight, on each value head.
    pub value_norm: Option<f32>,
    /// For each query head, one more scaled score in the softmax, whose value is zero.
    pub sinks: Option<&'a B::Vector>,
    /// Whether each query head in `qkv` is followed by a gate of its size. The head's output is
    /// then multiplied by `sigmoid(gate)`.
    pub is_gated: bool,
}

/// Where a row's keys and values come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KvSource {
    /// The key heads follow the queries, and the value heads follow those.
    KeysAndValues,
    /// The key heads follow the queries, and before their norm and rotation are the values too.
    KeysAsValues,
    /// Nothing follows the queries: an earlier operation of this step has stored the layer's keys
    /// and values.
    Cached,
}

/// Multiplies the query at `position` by `1 + beta · ln(1 + ⌊position / period⌋)`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct PositionScale {
    pub beta: f32,
    pub period: usize,
}

/// Multi-head latent attention, in its absorbed form.
///
/// A position caches one latent `c = norm(kv[..rank])` and one rotated key `k = rope(kv[rank..])`,
/// which all heads share. For each head,
/// `out = softmax(scale · (absorbed · Cᵀ + rope(q) · Kᵀ)) C`, which is `rank` wide.
pub struct LatentAttention<'a, B: Backend> {
    /// Its index in [`PageLayout::layers`](crate::PageLayout::layers).
    pub layer: usize,
    pub heads: usize,
    pub scale: f32,
    /// An RMS norm with no bias.
    pub norm: &'a Norm<B>,
    /// Whether elements `2i` and `2i + 1` rotate together, and not `i` and `i + n`.
    pub interleaves_rope: bool,
}

pub struct LatentInputs<'a, B: Backend> {
    /// Of [`Precision::Full`](crate::Precision::Full).
    pub angles: &'a B::Buffer,
    /// For each head, elements that are not read here, and then `q`, as wide as `angles`.
    pub queries: &'a B::Buffer,
    /// For each head, the rest of its query, multiplied into the latent space.
    pub absorbed: &'a B::Buffer,
    /// Of [`Precision::Full`](crate::Precision::Full). It may be overwritten.
    pub kv: &'a mut B::Buffer,
}

impl<B: Backend> Attention<'_, B> {
    /// With none of the options.
    pub fn plain(layer: usize, heads: usize, scale: f32) -> Self {
        Self {
            layer,
            heads,
            source: KvSource::KeysAndValues,
            scale,
            position_scale: None,
            window: None,
            softcap: None,
            query_norm: None,
            key_norm: None,
            value_norm: None,
            sinks: None,
            is_gated: false,
        }
    }

    /// The earliest position that a query at `position` sees.
    pub fn first_visible(&self, position: usize) -> usize {
        self.window
            .map_or(0, |window| (position + 1).saturating_sub(window))
    }

    /// How many head-sized runs of a row of `qkv` hold the queries and their gates.
    pub(crate) fn query_runs(&self) -> usize {
        self.heads * (1 + usize::from(self.is_gated))
    }
}

impl KvSource {
    /// How many times the KV heads follow the queries in a row of `qkv`.
    pub fn projections(self) -> usize {
        match self {
            Self::KeysAndValues => 2,
            Self::KeysAsValues => 1,
            Self::Cached => 0,
        }
    }
}

impl PositionScale {
    pub(crate) fn at(self, position: usize) -> f32 {
        1.0 + self.beta * ((1 + position / self.period) as f32).ln()
    }
}
