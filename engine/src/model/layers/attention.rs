//! Grouped-query attention with rotary positions, over the paged KV cache.

use std::sync::Arc;

use loraloom_kernels::{self as kernels, Backend, Precision};

use crate::cache::{CacheSlot, CacheSpec};
use crate::model::buffers::BufferId;
use crate::model::layout::LayoutBuilder;
use crate::model::linear::LinearSpec;
use crate::model::pass::{Pass, Result};
use crate::model::rope::Rope;
use crate::model::shard::ShardAxis;

#[derive(Debug, Clone)]
pub(crate) struct AttentionConfig {
    pub(crate) heads: usize,
    pub(crate) kv_heads: usize,
    pub(crate) head_size: usize,
    /// Multiplies `q · k`.
    pub(crate) scale: f32,
    pub(crate) softcap: Option<f32>,
    /// The sliding window, in tokens.
    pub(crate) window: Option<usize>,
    pub(crate) rope: Arc<Rope>,
    /// Whether each query head and key head passes through `q_norm` or `k_norm` before the rope.
    pub(crate) qk_norm: bool,
    pub(crate) qkv_bias: bool,
    pub(crate) output_bias: bool,
    /// The module that holds q, k and v, if the checkpoint stores them as one.
    pub(crate) fused_qkv: Option<&'static str>,
    pub(crate) output_module: &'static str,
}

impl AttentionConfig {
    pub(crate) const QKV: [&str; 3] = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"];

    pub(super) fn cache(&self) -> CacheSpec {
        self.window
            .map_or(CacheSpec::Full, CacheSpec::SlidingWindow)
    }
}

#[derive(Clone)]
pub(super) struct Attention {
    config: AttentionConfig,
    cache: CacheSlot,
    qkv_proj: usize,
    /// The ids of the query norm and the key norm, which are consecutive.
    qk_norms: Option<[usize; 2]>,
    o_proj: usize,
    angles: BufferId,
    qkv: BufferId,
    attended: BufferId,
}

impl Attention {
    pub(super) fn declare(
        config: &AttentionConfig,
        cache: CacheSlot,
        layout: &mut LayoutBuilder,
    ) -> Self {
        let (hidden, block) = (layout.hidden_size(), config.head_size);
        let [q, k, v] = AttentionConfig::QKV;
        let (queries, keys) = (config.heads * block, config.kv_heads * block);
        let norms = ["self_attn.q_norm", "self_attn.k_norm"];
        Self {
            config: config.clone(),
            cache,
            qkv_proj: layout.linear(LinearSpec {
                inputs: hidden,
                parts: &[(q, queries), (k, keys), (v, keys)],
                fused_as: config.fused_qkv,
                has_bias: config.qkv_bias,
                axis: ShardAxis::Column { block },
            }),
            qk_norms: (config.qk_norm).then(|| norms.map(|name| layout.norm(name, block))),
            o_proj: layout.linear(LinearSpec {
                inputs: queries,
                parts: &[(config.output_module, hidden)],
                fused_as: None,
                has_bias: config.output_bias,
                axis: ShardAxis::Row { block },
            }),
            angles: layout.rotary_angles(&config.rope),
            // Queries and keys are rounded only once rotated, because attention magnifies their errors.
            qkv: layout.buffer("qkv", queries + 2 * keys, Precision::Full),
            attended: layout.buffer("attended", queries, Precision::Model),
        }
    }

    pub(super) fn forward<B: Backend>(
        &self,
        pass: &mut Pass<B>,
        x: BufferId,
        out: BufferId,
    ) -> Result {
        pass.linear(self.qkv_proj, x, self.qkv)?;
        let norms = &pass.weights.norms;
        let attention = kernels::Attention {
            cache_group: self.cache.group,
            layer: self.cache.layer,
            heads: self.config.heads,
            scale: self.config.scale,
            window: self.config.window,
            softcap: self.config.softcap,
            head_norms: self.qk_norms.and_then(|[q, k]| norms[q..=k].first_chunk()),
        };
        let [angles, qkv, attended] = pass.buffers.get([self.angles, self.qkv, self.attended]);
        (pass.backend).attend(pass.step, attention, angles, qkv, pass.pool, attended)?;
        pass.linear(self.o_proj, self.attended, out)
    }
}
