//! Builds a [`Layout`]: it takes each layer's declarations, and gives back their ids.

use std::sync::Arc;

use loraloom_kernels::{KvDtype, KvShape, Precision, RecurrentLayers, RoutingShape, StateShape};

use super::buffers::{BufferId, BufferList};
use super::config::NormConfig;
use super::cut::{Held, Runs};
use super::layers::{Layer, PerLayerEmbedding};
use super::layout::Parameter;
use super::linear::{LinearLayer, LinearSpec};
use super::rope::Rope;
use super::shard::{Shard, Share};
use super::stack::Stack;
use super::tokens::OwnTokens;
use super::{Layout, ModelConfig, NormModule, Role};
use crate::cache::{CacheGroups, CacheNeeds, CacheSpec};

/// Within a layer, names are relative to that layer.
pub(super) struct LayoutBuilder<'a> {
    pub(super) config: &'a ModelConfig,
    /// The index of the layer that is being declared.
    pub(super) layer: Option<usize>,
    pub(super) shard: Shard,
    layout: Layout,
    cache: CacheNeeds,
}

impl Layout {
    /// The whole model, which checkpoints and adapters are bound through.
    pub(crate) fn new(config: &ModelConfig) -> Self {
        Self::shards(config, 1, KvDtype::Auto).remove(0)
    }

    /// What each of `count` devices holds and runs.
    pub(crate) fn shards(config: &ModelConfig, count: usize, kv_dtype: KvDtype) -> Vec<Self> {
        let shards = Shard::all(count).map(|shard| LayoutBuilder::new(config, shard).build());
        let (layouts, needs): (Vec<_>, Vec<_>) = shards.unzip();
        let caches = CacheGroups::for_shards(&needs, kv_dtype);
        let with_cache = |(layout, cache)| Self { cache, ..layout };
        layouts.into_iter().zip(caches).map(with_cache).collect()
    }
}

impl<'a> LayoutBuilder<'a> {
    fn new(config: &'a ModelConfig, shard: Shard) -> Self {
        Self {
            config,
            layer: None,
            shard,
            layout: Layout {
                own_tokens: OwnTokens::new(shard, config.vocab_size),
                linears: Vec::new(),
                stacks: Vec::new(),
                norms: Vec::new(),
                parameters: Vec::new(),
                scalars: Vec::new(),
                embedding: None,
                per_layer_embedding: None,
                layers: Vec::new(),
                cache: CacheGroups::default(),
                buffers: BufferList::new(config.hidden_size),
                routings: Vec::new(),
                ropes: Vec::new(),
            },
            cache: CacheNeeds::default(),
        }
    }

    /// The layout still lacks its cache, which all shards must agree on.
    fn build(mut self) -> (Layout, CacheNeeds) {
        let config = self.config;
        let (hidden, tokens) = (config.hidden_size, config.vocab_size);
        if let Some(embedding) = config.per_layer_embedding {
            self.layout.per_layer_embedding =
                Some(PerLayerEmbedding::declare(embedding, &mut self));
        }
        for (index, layer) in config.layers.iter().enumerate() {
            self.layer = Some(index);
            let layer = Layer::declare(layer, &mut self);
            self.layout.layers.push(layer);
        }
        self.layer = None;
        let final_norm = NormConfig {
            weight_scale: config.logit_scale,
            ..config.norm
        };
        self.norm_with(config.final_norm, hidden, final_norm);
        let embedding = self.table(Layout::EMBEDDING, [tokens, hidden], false);
        self.layout.embedding = (!config.tied_head).then_some(embedding);
        let head = self.table(Layout::HEAD, [tokens, hidden], config.head_bias);
        self.layout.linears.push(head);
        (self.layout, self.cache)
    }

    pub(super) fn hidden_size(&self) -> usize {
        self.config.hidden_size
    }

    /// The whole name of one of the current layer's modules or tensors.
    pub(super) fn name(&self, name: &str) -> String {
        match self.layer {
            Some(index) => format!("{}{index}.{name}", Layout::LAYERS),
            None => name.into(),
        }
    }

    /// A matrix with a row for each token. It has no id. A shard holds the same tokens of every table,
    /// even of one that is shorter or longer than the vocabulary.
    pub(super) fn table(
        &self,
        name: &str,
        [tokens, width]: [usize; 2],
        has_bias: bool,
    ) -> LinearLayer {
        let Share { own, whole } = self.shard.width(self.config.vocab_size);
        let end = if own.end == whole {
            tokens
        } else {
            own.end.min(tokens)
        };
        let rows = Share {
            own: own.start.min(end)..end,
            whole: tokens,
        };
        let spec = LinearSpec {
            inputs: width,
            parts: &[(name, tokens)],
            fused_as: None,
            has_bias,
            held: Held::Outputs(&[rows]),
        };
        LinearLayer::new("", spec, Role::Table)
    }

    /// Linear layers must be declared in the order that they run, because the CPU back end prefetches
    /// LoRA weights by id.
    pub(super) fn linear(&mut self, spec: LinearSpec) -> usize {
        self.linear_as(Role::Projection, spec)
    }

    pub(super) fn linear_as(&mut self, role: Role, spec: LinearSpec) -> usize {
        let linear = LinearLayer::new(&self.name(""), spec, role);
        push(&mut self.layout.linears, linear)
    }

    /// A linear layer of one module, which every shard holds whole.
    pub(super) fn projection(&mut self, module: &str, size: [usize; 2], has_bias: bool) -> usize {
        self.part_of_projection(module, size, has_bias, Held::All)
    }

    pub(super) fn part_of_projection(
        &mut self,
        module: &str,
        [outputs, inputs]: [usize; 2],
        has_bias: bool,
        held: Held,
    ) -> usize {
        self.linear(LinearSpec {
            inputs,
            parts: &[(module, outputs)],
            fused_as: None,
            has_bias,
            held,
        })
    }

    pub(super) fn stack(&mut self, stack: Stack) -> usize {
        push(&mut self.layout.stacks, stack)
    }

    /// Layers with one shape share a routing, as they share buffers.
    pub(super) fn routing(&mut self, shape: RoutingShape) -> usize {
        let routings = &mut self.layout.routings;
        let found = routings.iter().position(|&other| other == shape);
        found.unwrap_or_else(|| push(routings, shape))
    }

    pub(super) fn norm(&mut self, name: &str, width: usize) -> usize {
        self.norm_with(name, width, self.config.norm)
    }

    pub(super) fn norm_with(&mut self, name: &str, width: usize, config: NormConfig) -> usize {
        self.part_of_norm(name, Share::all(width), config)
    }

    pub(super) fn part_of_norm(&mut self, name: &str, width: Share, config: NormConfig) -> usize {
        let norm = NormModule {
            name: self.name(name),
            width: width.whole,
            config,
            held: width.own,
        };
        push(&mut self.layout.norms, norm)
    }

    pub(super) fn parameter(&mut self, name: &str, shape: &[usize]) -> usize {
        self.part_of_parameter(name, shape, &[Share::all(shape[0])])
    }

    /// A vector with one value for each head.
    pub(super) fn parameter_of_heads(&mut self, name: &str, heads: &Share) -> usize {
        self.part_of_parameter(name, &[heads.whole], std::slice::from_ref(heads))
    }

    /// `sections` make up the first dimension.
    pub(super) fn part_of_parameter(
        &mut self,
        name: &str,
        shape: &[usize],
        sections: &[Share],
    ) -> usize {
        let row = shape[1..].iter().product();
        let parameter = Parameter {
            name: self.name(name),
            shape: shape.into(),
            held: Runs::of(&Vec::from_iter(sections.iter().map(|it| it.times(row)))),
        };
        push(&mut self.layout.parameters, parameter)
    }

    pub(super) fn scalar(&mut self, name: &str) -> usize {
        let name = self.name(name);
        push(&mut self.layout.scalars, name)
    }

    /// Gives a layer its place in the KV cache.
    pub(super) fn kv_layer(&mut self, spec: CacheSpec, shape: KvShape) -> usize {
        push(&mut self.cache.kv_layers, (spec, shape))
    }

    /// The place of the latest layer with this need, whose keys and values a layer may share.
    pub(super) fn latest_kv_layer(&self, spec: CacheSpec, shape: KvShape) -> Option<usize> {
        self.cache
            .kv_layers
            .iter()
            .rposition(|&layer| layer == (spec, shape))
    }

    /// Gives a layer its place in each sequence's recurrent state.
    pub(super) fn recurrent_layer(&mut self, shape: StateShape) -> usize {
        let layers = self
            .cache
            .recurrent
            .get_or_insert(RecurrentLayers { count: 0, shape });
        assert_eq!(layers.shape, shape, "recurrent layers all have one shape");
        layers.count += 1;
        layers.count - 1
    }

    /// The buffer with this name, width and precision, which every layer that asks for it shares.
    pub(super) fn buffer(
        &mut self,
        name: &'static str,
        width: usize,
        precision: Precision,
    ) -> BufferId {
        self.layout.buffers.shared((name, width, precision))
    }

    /// A buffer that nothing writes, so that it keeps the zeros that it starts with.
    pub(super) fn zeros(&mut self, width: usize) -> BufferId {
        self.buffer("zeros", width, Precision::Full)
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

/// Returns the index of `item`.
fn push<T>(list: &mut Vec<T>, item: T) -> usize {
    list.push(item);
    list.len() - 1
}
