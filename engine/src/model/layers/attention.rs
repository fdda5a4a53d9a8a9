//! Grouped-query attention over the paged KV cache. Shards divide its heads.

use std::sync::Arc;

use loraloom_kernels::{self as kernels, Backend, KvShape, KvSource, PositionScale, Precision};

use crate::cache::CacheSpec;
use crate::model::buffers::BufferId;
use crate::model::builder::LayoutBuilder;
use crate::model::cut::Held;
use crate::model::linear::LinearSpec;
use crate::model::pass::{Pass, Result};
use crate::model::rope::Rope;

/// [`kernels::Attention`] explains the options that the two have in common.
#[derive(Debug, Clone)]
pub(crate) struct AttentionConfig {
    pub(crate) heads: usize,
    pub(crate) kv_heads: usize,
    pub(crate) head_size: usize,
    /// [`KvSource::Cached`] shares the keys and values of the latest layer that has the same window
    /// and heads.
    pub(crate) source: KvSource,
    /// Multiplies `q · k`.
    pub(crate) scale: f32,
    pub(crate) position_scale: Option<PositionScale>,
    pub(crate) softcap: Option<f32>,
    /// The sliding window, in tokens.
    pub(crate) window: Option<usize>,
    pub(crate) rope: Option<Arc<Rope>>,
    /// Whether each query head and key head passes through `q_norm` or `k_norm` before the rope.
    pub(crate) qk_norm: bool,
    pub(crate) value_norm: bool,
    pub(crate) has_sinks: bool,
    pub(crate) is_gated: bool,
    pub(crate) qkv_bias: bool,
    pub(crate) output_bias: bool,
    pub(crate) qkv_modules: [&'static str; 3],
    /// The module that holds q, k and v, if the checkpoint stores them as one.
    pub(crate) fused_qkv: Option<&'static str>,
    pub(crate) output_module: &'static str,
}

#[derive(Clone)]
pub(super) struct Attention {
    pub(super) is_idle: bool,
    /// With the shard's own heads.
    config: AttentionConfig,
    kv_layer: usize,
    qkv_proj: usize,
    query_norm: Option<usize>,
    key_norm: Option<usize>,
    value_epsilon: Option<f32>,
    sinks: Option<usize>,
    o_proj: usize,
    angles: Option<BufferId>,
    qkv: BufferId,
    attended: BufferId,
}

impl Attention {
    pub(super) fn declare(config: &AttentionConfig, layout: &mut LayoutBuilder) -> Self {
        let (hidden, head_size, source) = (layout.hidden_size(), config.head_size, config.source);
        let [heads, kv_heads] = layout.shard.heads(config.heads, config.kv_heads);
        let (outputs, keys) = (heads.times(head_size), kv_heads.times(head_size));
        let queries = outputs.times(if config.is_gated { 2 } else { 1 });
        let sections = &[queries, keys.clone(), keys][..=source.projections()];
        let parts = config.qkv_modules.into_iter().zip(sections);
        let parts = Vec::from_iter(parts.map(|(module, section)| (module, section.whole)));
        let spec = (config.window).map_or(CacheSpec::Full, CacheSpec::SlidingWindow);
        let shape = KvShape::Heads {
            // An idle shard keeps room for one, so that no shard has empty pages.
            kv_heads: kv_heads.len().max(1),
            head_size,
        };
        let has_keys = source != KvSource::Cached;
        Self {
            is_idle: heads.is_empty(),
            config: AttentionConfig {
                heads: heads.len(),
                kv_heads: kv_heads.len(),
                ..config.clone()
            },
            kv_layer: match has_keys {
                true => layout.kv_layer(spec, shape),
                false => (layout.latest_kv_layer(spec, shape)).expect("the family checked for one"),
            },
            qkv_proj: layout.linear(LinearSpec {
                inputs: hidden,
                parts: &parts,
                fused_as: config.fused_qkv,
                has_bias: config.qkv_bias,
                held: Held::Outputs(sections),
            }),
            query_norm: (config.qk_norm).then(|| layout.norm("self_attn.q_norm", head_size)),
            key_norm: (config.qk_norm && has_keys)
                .then(|| layout.norm("self_attn.k_norm", head_size)),
            value_epsilon: config.value_norm.then_some(layout.config.norm.epsilon),
            sinks: (config.has_sinks).then(|| layout.parameter_of_heads("self_attn.sinks", &heads)),
            o_proj: layout.linear(LinearSpec {
                inputs: outputs.whole,
                parts: &[(config.output_module, hidden)],
                fused_as: None,
                has_bias: config.output_bias,
                held: Held::Inputs(&outputs),
            }),
            angles: config.rope.as_ref().map(|rope| layout.rotary_angles(rope)),
            // Queries and keys are rounded only once rotated, because attention magnifies their errors.
            qkv: layout.buffer(
                "qkv",
                sections.iter().map(|section| section.len()).sum(),
                Precision::Full,
            ),
            attended: layout.buffer("attended", outputs.len(), Precision::Model),
        }
    }

    pub(super) fn forward<B: Backend>(
        &self,
        pass: &mut Pass<B>,
        x: BufferId,
        out: BufferId,
    ) -> Result {
        pass.linear(self.qkv_proj, x, self.qkv)?;
        let (config, weights) = (&self.config, pass.weights);
        let attention = kernels::Attention {
            layer: self.kv_layer,
            heads: config.heads,
            source: config.source,
            scale: config.scale,
            position_scale: config.position_scale,
            window: config.window,
            softcap: config.softcap,
            query_norm: self.query_norm.map(|id| &weights.norms[id]),
            key_norm: self.key_norm.map(|id| &weights.norms[id]),
            value_norm: self.value_epsilon,
            sinks: self.sinks.map(|id| &weights.parameters[id]),
            is_gated: config.is_gated,
        };
        let (angles, [qkv, attended]) = match self.angles {
            Some(angles) => {
                let [angles, qkv, attended] = pass.buffers.get([angles, self.qkv, self.attended]);
                (Some(&*angles), [qkv, attended])
            }
            None => (None, pass.buffers.get([self.qkv, self.attended])),
        };
        (pass.backend).attend(pass.step, attention, angles, qkv, pass.pool, attended)?;
        pass.linear(self.o_proj, self.attended, out)
    }
}
