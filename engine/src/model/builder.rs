//! Builds a [`Layout`]: it takes each layer's declarations, and gives back their ids.

use std::sync::Arc;

use loraloom_kernels::{KvDtype, KvShape, Precision, RecurrentLayers, RoutingShape, StateShape};

use super::buffers::{BufferId, BufferList};
use super::config::NormConfig;
use super::layers::{Layer, PerLayerEmbedding};
use super::layout::Parameter;
use super::linear::{LinearLayer, LinearSpec};
use super::rope::Rope;
use super::shard::{Shard, ShardAxis};
use super::stack::Stack;
use super::{Layout, ModelConfig, NormModule, Role};
use crate::cache::{CacheGroups, CacheSpec};

/// Within a layer, names are relative to that layer.
pub(super) struct LayoutBuilder<'a> {
    pub(super) config: &'a ModelConfig,
    /// The index of the layer that is being declared.
    pub(super) layer: Option<usize>,
    layout: Layout,
    kv_layers: Vec<(CacheSpec, KvShape)>,
    recurrent: Option<RecurrentLayers>,
}

impl Layout {
    /// The whole model, which checkpoints and adapters are bound through.
    pub(crate) fn new(config: &ModelConfig) -> Self {
        Self::on_device(config, Shard::WHOLE, KvDtype::Auto)
    }

    /// What one device holds and runs.
    pub(crate) fn on_device(config: &ModelConfig, shard: Shard, kv_dtype: KvDtype) -> Self {
        let mut builder = LayoutBuilder::new(config, shard);
        let (hidden, tokens) = (config.hidden_size, config.vocab_size);
        if let Some(embedding) = config.per_layer_embedding {
            builder.layout.per_layer_embedding =
                Some(PerLayerEmbedding::declare(embedding, &mut builder));
        }
        for (index, layer) in config.layers.iter().enumerate() {
            builder.layer = Some(index);
            let layer = Layer::declare(layer, &mut builder);
            builder.layout.layers.push(layer);
        }
        builder.layer = None;
        let final_norm = NormConfig {
            weight_scale: config.logit_scale,
            ..config.norm
        };
        builder.norm_with(config.final_norm, hidden, final_norm);
        let embedding = builder.table(Self::EMBEDDING, [tokens, hidden], false);
        let head = builder.table(Self::HEAD, [tokens, hidden], config.head_bias);
        builder.layout.linears.push(head);
        Self {
            embedding: (!config.tied_head).then_some(embedding),
            cache: CacheGroups::new(&builder.kv_layers, kv_dtype, builder.recurrent),
            ..builder.layout
        }
    }
}

impl<'a> LayoutBuilder<'a> {
    fn new(config: &'a ModelConfig, shard: Shard) -> Self {
        Self {
            config,
            layer: None,
            layout: Layout {
                shard,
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
            kv_layers: Vec::new(),
            recurrent: None,
        }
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

    /// A matrix with a row for each token. It has no id.
    pub(super) fn table(
        &self,
        name: &str,
        [tokens, width]: [usize; 2],
        has_bias: bool,
    ) -> LinearLayer {
        let spec = LinearSpec {
            inputs: width,
            parts: &[(name, tokens)],
            fused_as: None,
            has_bias,
            axis: ShardAxis::Vocabulary,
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
    pub(super) fn projection(
        &mut self,
        module: &str,
        [outputs, inputs]: [usize; 2],
        has_bias: bool,
    ) -> usize {
        self.linear(LinearSpec {
            inputs,
            parts: &[(module, outputs)],
            fused_as: None,
            has_bias,
            axis: ShardAxis::Replicated,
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
        let name = self.name(name);
        push(
            &mut self.layout.norms,
            NormModule {
                name,
                width,
                config,
            },
        )
    }

    pub(super) fn parameter(&mut self, name: &str, shape: &[usize]) -> usize {
        let (name, shape) = (self.name(name), shape.into());
        push(&mut self.layout.parameters, Parameter { name, shape })
    }

    pub(super) fn scalar(&mut self, name: &str) -> usize {
        let name = self.name(name);
        push(&mut self.layout.scalars, name)
    }

    /// Gives a layer its place in the KV cache.
    pub(super) fn kv_layer(&mut self, spec: CacheSpec, shape: KvShape) -> usize {
        push(&mut self.kv_layers, (spec, shape))
    }

    /// The place of the latest layer with this need, whose keys and values a layer may share.
    pub(super) fn latest_kv_layer(&self, spec: CacheSpec, shape: KvShape) -> Option<usize> {
        self.kv_layers
            .iter()
            .rposition(|&layer| layer == (spec, shape))
    }

    /// Gives a layer its place in each sequence's recurrent state.
    pub(super) fn recurrent_layer(&mut self, shape: StateShape) -> usize {
        let layers = self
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
