//! Multi-head latent attention, which caches one small latent for each position.
//!
//! `kv_b_proj` would expand a latent into each head's key and value. It is *absorbed* instead: its key
//! rows take the queries into the latent space, and its value rows take the result out of it.
//!
//! Shards divide the heads. Every head reads the same latents, so each shard computes and caches them.

use std::sync::Arc;

use loraloom_kernels::{
    self as kernels, Backend, KvShape, LatentInputs, Precision, RoutingShape, StackShape,
};

use crate::cache::CacheSpec;
use crate::model::Role;
use crate::model::buffers::BufferId;
use crate::model::builder::LayoutBuilder;
use crate::model::config::NormConfig;
use crate::model::cut::Held;
use crate::model::pass::{Grouped, Pass, Result};
use crate::model::rope::Rope;
use crate::model::shard::Share;
use crate::model::stack::{HeadRows, Stack, StackSource};

/// transformers gives the two inner norms this epsilon, whatever the config says.
const EPSILON: f32 = 1e-6;

#[derive(Debug, Clone)]
pub(crate) struct LatentAttentionConfig {
    pub(crate) heads: usize,
    /// The width that queries are compressed to on their way, if any.
    pub(crate) query_rank: Option<usize>,
    /// The width of a latent.
    pub(crate) kv_rank: usize,
    /// The elements of a query or key head that do not rotate. Those that do follow them.
    pub(crate) key_size: usize,
    pub(crate) value_size: usize,
    pub(crate) rope: Arc<Rope>,
    pub(crate) interleaves_rope: bool,
    pub(crate) scale: f32,
    /// Whether the projections from and to the hidden state have biases.
    pub(crate) bias: bool,
}

#[derive(Clone)]
pub(super) struct LatentAttention {
    pub(super) is_idle: bool,
    /// With the shard's own heads.
    config: LatentAttentionConfig,
    kv_layer: usize,
    compression: Option<QueryCompression>,
    q_proj: usize,
    kv_proj: usize,
    kv_norm: usize,
    absorb: Grouped,
    expand: Grouped,
    o_proj: usize,
    angles: BufferId,
    queries: BufferId,
    absorbed: BufferId,
    kv: BufferId,
    latents: BufferId,
    attended: BufferId,
}

#[derive(Clone, Copy)]
struct QueryCompression {
    projection: usize,
    norm: usize,
    compressed: BufferId,
    normed: BufferId,
}

impl LatentAttention {
    pub(super) fn declare(config: &LatentAttentionConfig, layout: &mut LayoutBuilder) -> Self {
        let &LatentAttentionConfig {
            kv_rank: rank,
            key_size,
            value_size,
            bias,
            ..
        } = config;
        let (hidden, rope, norm) = (
            layout.hidden_size(),
            config.rope.width(),
            NormConfig::rms(EPSILON),
        );
        let heads = layout.shard.units(config.heads);
        let (queries, values) = (heads.times(key_size + rope), heads.times(value_size));
        let compression = config.query_rank.map(|width| QueryCompression {
            projection: layout.projection("self_attn.q_a_proj", [width, hidden], bias),
            norm: layout.norm_with("self_attn.q_a_layernorm", width, norm),
            compressed: layout.buffer("compressed queries", width, Precision::Full),
            normed: layout.buffer("normed queries", width, Precision::Model),
        });
        let (module, inputs) = match config.query_rank {
            Some(width) => ("self_attn.q_b_proj", width),
            None => ("self_attn.q_proj", hidden),
        };
        let held = Held::Outputs(std::slice::from_ref(&queries));
        let q_proj = layout.part_of_projection(module, [queries.whole, inputs], false, held);
        let rows = |within| HeadRows {
            stride: key_size + value_size,
            within,
        };
        let key_rows = StackSource::AbsorbedKeys {
            rows: rows(0..key_size),
            query_linear: q_proj,
        };
        let value_rows = StackSource::Values(rows(key_size..key_size + value_size));
        Self {
            is_idle: heads.is_empty(),
            config: LatentAttentionConfig {
                heads: heads.len(),
                ..config.clone()
            },
            kv_layer: layout.kv_layer(CacheSpec::Full, KvShape::Latent { rank, rope }),
            compression,
            q_proj,
            kv_proj: layout.projection("self_attn.kv_a_proj_with_mqa", [rank + rope, hidden], bias),
            kv_norm: layout.norm_with("self_attn.kv_a_layernorm", rank, norm),
            absorb: by_head(layout, &heads, [rank, key_size], key_size + rope, key_rows),
            expand: by_head(layout, &heads, [value_size, rank], rank, value_rows),
            o_proj: layout.part_of_projection(
                "self_attn.o_proj",
                [hidden, values.whole],
                bias,
                Held::Inputs(&values),
            ),
            angles: layout.rotary_angles(&config.rope),
            queries: layout.buffer("queries", queries.len(), Precision::Model),
            absorbed: layout.buffer("absorbed queries", heads.len() * rank, Precision::Model),
            kv: layout.buffer("latent and key", rank + rope, Precision::Full),
            latents: layout.buffer("attended latents", heads.len() * rank, Precision::Model),
            attended: layout.buffer("attended", values.len(), Precision::Model),
        }
    }

    pub(super) fn forward<B: Backend>(
        &self,
        pass: &mut Pass<B>,
        x: BufferId,
        out: BufferId,
    ) -> Result {
        let mut for_queries = x;
        if let Some(compression) = self.compression {
            pass.linear(compression.projection, x, compression.compressed)?;
            pass.norm(compression.norm, compression.compressed, compression.normed)?;
            for_queries = compression.normed;
        }
        pass.linear(self.q_proj, for_queries, self.queries)?;
        pass.linear(self.kv_proj, x, self.kv)?;
        pass.grouped_linear(self.absorb, self.queries, self.absorbed)?;

        let attention = kernels::LatentAttention {
            layer: self.kv_layer,
            heads: self.config.heads,
            scale: self.config.scale,
            norm: &pass.weights.norms[self.kv_norm],
            interleaves_rope: self.config.interleaves_rope,
        };
        let [angles, queries, absorbed, kv, latents] = (pass.buffers).get([
            self.angles,
            self.queries,
            self.absorbed,
            self.kv,
            self.latents,
        ]);
        let inputs = LatentInputs {
            angles: &*angles,
            queries: &*queries,
            absorbed: &*absorbed,
            kv,
        };
        (pass.backend).attend_latent(pass.step, attention, inputs, pass.pool, latents)?;
        pass.grouped_linear(self.expand, self.latents, self.attended)?;
        pass.linear(self.o_proj, self.attended, out)
    }
}

/// Declares one half of `kv_b_proj`, as a matrix for each head. It is small, so it is never quantised.
fn by_head(
    layout: &mut LayoutBuilder,
    heads: &Share,
    [outputs, inputs]: [usize; 2],
    input_stride: usize,
    source: StackSource,
) -> Grouped {
    let stack = Stack {
        shape: StackShape {
            count: heads.whole,
            outputs,
            inputs,
            has_bias: false,
        },
        active: heads.whole,
        matrices: heads.own.clone(),
        cut: Held::All.cut([outputs, inputs]),
        role: Role::Sensitive,
        module: layout.name("self_attn.kv_b_proj"),
        source,
    };
    Grouped {
        stack: layout.stack(stack),
        routing: layout.routing(RoutingShape::Heads(heads.len().max(1))),
        input_stride,
    }
}
