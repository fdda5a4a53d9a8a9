//! The list of a model's modules and buffers, as its layers declare them.
//!
//! A linear layer's or a norm's index in its list is its id, by which the kernels find an adapter's
//! update of it. A tensor that belongs to no module here is refused.

use std::collections::BTreeSet;
use std::sync::Arc;

use loraloom_kernels::{NormKind, Precision, StepLimits, WeightFormat};

use super::ModelConfig;
use super::buffers::{BufferId, BufferList};
use super::layers::Layer;
use super::linear::{LinearLayer, LinearSpec};
use super::rope::Rope;
use super::shard::{Shard, ShardAxis};
use crate::Quantization;
use crate::cache::CacheGroups;

/// How many tokens an adapter may add to the base model's vocabulary.
pub(crate) const MAX_ADDED_TOKENS: usize = 1 << 16;

pub(crate) struct Layout {
    /// The head is last.
    pub(crate) linears: Vec<LinearLayer>,
    /// The final norm is last.
    pub(crate) norms: Vec<NormModule>,
    /// `None` where the head's weight is the embedding table too.
    pub(super) embedding: Option<LinearLayer>,
    pub(super) layers: Vec<Layer>,
    pub(crate) cache: CacheGroups,
    pub(super) buffers: BufferList,
    /// Each distinct rope, and the buffer for its angles, which a step computes once for all layers.
    pub(super) ropes: Vec<(Arc<Rope>, BufferId)>,
}

pub(crate) struct NormModule {
    pub(crate) name: String,
    pub(crate) width: usize,
    pub(crate) has_bias: bool,
}

impl Layout {
    pub(crate) const EMBEDDING: &str = "model.embed_tokens";
    /// A layer's modules are named `model.layers.0.…`.
    pub(crate) const LAYERS: &str = "model.layers.";
    pub(crate) const HEAD: &str = "lm_head";

    /// Each weight gets its format here. Nothing else in the model reads `quantize`.
    pub(crate) fn new(config: &ModelConfig, quantize: Option<Quantization>) -> Self {
        let format = match quantize {
            None => WeightFormat::Float,
            Some(Quantization::Int8) => WeightFormat::Int8,
        };
        let table = |name, has_bias| {
            let spec = LinearSpec {
                inputs: config.hidden_size,
                parts: &[(name, config.vocab_size)],
                fused_as: None,
                has_bias,
                axis: ShardAxis::Vocabulary,
            };
            LinearLayer::new("", spec, format)
        };
        let mut builder = LayoutBuilder {
            layout: Self {
                linears: Vec::new(),
                norms: Vec::new(),
                embedding: (!config.tied_head).then(|| table(Self::EMBEDDING, false)),
                layers: Vec::new(),
                cache: config.cache_groups(),
                buffers: BufferList::new(config.hidden_size),
                ropes: Vec::new(),
            },
            config,
            format,
            prefix: String::new(),
        };
        for (index, layer) in config.layers.iter().enumerate() {
            builder.prefix = format!("{}{index}.", Self::LAYERS);
            let layer = Layer::declare(layer, builder.layout.cache.slots[index], &mut builder);
            builder.layout.layers.push(layer);
        }
        builder.prefix.clear();
        builder.norm(config.final_norm, config.hidden_size);
        let mut layout = builder.layout;
        layout.linears.push(table(Self::HEAD, config.head_bias));
        layout
    }

    pub(crate) fn head(&self) -> &LinearLayer {
        &self.linears[self.linears.len() - 1]
    }

    /// All but the head.
    pub(crate) fn layer_linears(&self) -> &[LinearLayer] {
        &self.linears[..self.linears.len() - 1]
    }

    pub(crate) fn linear_names(&self) -> impl Iterator<Item = &str> {
        let modules = self.linears.iter().flat_map(|linear| &linear.modules);
        modules.map(|module| module.name.as_str())
    }

    /// The linear layers and the embedding.
    pub(crate) fn matrices(&self) -> impl Iterator<Item = &LinearLayer> {
        self.linears.iter().chain(&self.embedding)
    }

    pub(crate) fn formats(&self) -> BTreeSet<WeightFormat> {
        self.matrices().map(|linear| linear.format).collect()
    }

    /// What `shard`'s matrices take once they are loaded.
    pub(crate) fn weight_bytes(&self, shard: Shard) -> usize {
        self.matrices().map(|linear| linear.bytes(shard)).sum()
    }

    /// What a step's activations and logits take on a device with 16-bit activations.
    pub(crate) fn buffer_bytes(&self, limits: StepLimits) -> usize {
        limits.rows * self.buffers.row_bytes() + 4 * limits.output_rows * self.logits_width()
    }

    pub(super) fn logits_width(&self) -> usize {
        self.head().outputs() + MAX_ADDED_TOKENS
    }
}

/// Takes one layer's declarations, and gives back their ids. Names are relative to the layer.
pub(super) struct LayoutBuilder<'a> {
    layout: Layout,
    config: &'a ModelConfig,
    format: WeightFormat,
    prefix: String,
}

impl LayoutBuilder<'_> {
    pub(super) fn hidden_size(&self) -> usize {
        self.config.hidden_size
    }

    pub(super) fn linear(&mut self, spec: LinearSpec) -> usize {
        let linear = LinearLayer::new(&self.prefix, spec, self.format);
        self.layout.linears.push(linear);
        self.layout.linears.len() - 1
    }

    pub(super) fn norm(&mut self, name: &str, width: usize) -> usize {
        self.layout.norms.push(NormModule {
            name: format!("{}{name}", self.prefix),
            width,
            has_bias: self.config.norm.kind == NormKind::Layer,
        });
        self.layout.norms.len() - 1
    }

    /// Scratch space, which holds its values only until the part's forward pass returns.
    pub(super) fn buffer(
        &mut self,
        name: &'static str,
        width: usize,
        precision: Precision,
    ) -> BufferId {
        self.layout.buffers.shared((name, width, precision))
    }

    /// The buffer that holds each row's cosines and sines under `rope`.
    pub(super) fn rotary_angles(&mut self, rope: &Arc<Rope>) -> BufferId {
        let Layout { ropes, buffers, .. } = &mut self.layout;
        if let Some(&(_, angles)) = ropes.iter().find(|(other, _)| Arc::ptr_eq(other, rope)) {
            return angles;
        }
        let angles = buffers.add(("angles", rope.width(), Precision::Full));
        ropes.push((Arc::clone(rope), angles));
        angles
    }
}
