//! The list of a model's modules and buffers, as its layers declare them.
//!
//! A linear layer's, a stack's or a norm's index in its list is its id, by which the kernels find an
//! adapter's update of it. A tensor that belongs to no module here is refused.
//!
//! Each shard of a tensor-parallel model has a layout of its own, with the same modules under the
//! same ids. Each module says what that shard holds of it; buffers and the cache are the shard's.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use loraloom_kernels::{NormKind, RoutingShape, StepLimits};

use super::ModelConfig;
use super::buffers::{BufferId, BufferList};
use super::config::NormConfig;
use super::cut::Runs;
use super::layers::{Layer, PerLayerEmbedding};
use super::linear::LinearLayer;
use super::rope::Rope;
use super::stack::Stack;
use super::tokens::OwnTokens;
use crate::cache::CacheGroups;

/// How many tokens an adapter may add to the base model's vocabulary.
pub(crate) const MAX_ADDED_TOKENS: usize = 1 << 16;

pub(crate) struct Layout {
    /// `None` unless the model is divided.
    pub(super) own_tokens: Option<OwnTokens>,
    /// The head is last.
    pub(crate) linears: Vec<LinearLayer>,
    pub(crate) stacks: Vec<Stack>,
    /// The final norm is last.
    pub(crate) norms: Vec<NormModule>,
    /// Tensors that a kernel reads as f32, and that no adapter can change.
    pub(crate) parameters: Vec<Parameter>,
    /// The same for tensors of one value, which the host passes to a kernel.
    pub(crate) scalars: Vec<String>,
    /// `None` where the head's weight is the embedding table too.
    pub(super) embedding: Option<LinearLayer>,
    pub(super) per_layer_embedding: Option<(LinearLayer, PerLayerEmbedding)>,
    pub(super) layers: Vec<Layer>,
    pub(crate) cache: CacheGroups,
    pub(super) buffers: BufferList,
    pub(super) routings: Vec<RoutingShape>,
    /// Each distinct rope, and the buffer for its angles, which a step computes once for all layers.
    pub(super) ropes: Vec<(Arc<Rope>, BufferId)>,
}

pub(crate) struct NormModule {
    pub(crate) name: String,
    pub(crate) width: usize,
    pub(crate) config: NormConfig,
    /// The elements that the shard holds.
    pub(crate) held: Range<usize>,
}

impl NormModule {
    pub(crate) fn has_bias(&self) -> bool {
        self.config.kind == NormKind::Layer
    }
}

pub(crate) struct Parameter {
    /// The whole tensor name.
    pub(crate) name: String,
    pub(crate) shape: Vec<usize>,
    /// The elements that the shard holds, counted over all dimensions.
    pub(super) held: Runs,
}

impl Layout {
    pub(crate) const EMBEDDING: &str = "model.embed_tokens";
    /// A layer's modules are named `model.layers.0.…`.
    pub(crate) const LAYERS: &str = "model.layers.";
    pub(crate) const HEAD: &str = "lm_head";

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

    pub(crate) fn per_layer_table(&self) -> Option<&LinearLayer> {
        self.per_layer_embedding.as_ref().map(|(table, _)| table)
    }

    /// The linear layers and the embedding tables.
    pub(crate) fn matrices(&self) -> impl Iterator<Item = &LinearLayer> {
        let tables = self.embedding.iter().chain(self.per_layer_table());
        self.linears.iter().chain(tables)
    }

    /// Every tensor that a checkpoint must have, with its shape. Experts are stored in one of two
    /// ways, and `is_stored` tells which.
    pub(super) fn tensors(
        &self,
        config: &ModelConfig,
        is_stored: impl Fn(&str) -> bool,
    ) -> BTreeMap<String, Vec<usize>> {
        let mut tensors = BTreeMap::new();
        for linear in self.matrices() {
            for module in &linear.modules {
                let (name, outputs) = (&module.name, module.outputs);
                tensors.insert(config.weight_name(name), vec![outputs, linear.inputs]);
                tensors.extend((linear.has_bias).then(|| (format!("{name}.bias"), vec![outputs])));
            }
        }
        for norm in &self.norms {
            let parameters = std::iter::once("weight").chain(norm.has_bias().then_some("bias"));
            tensors.extend(parameters.map(|it| (format!("{}.{it}", norm.name), vec![norm.width])));
        }
        tensors.extend(
            self.stacks
                .iter()
                .flat_map(|stack| stack.tensors(&is_stored)),
        );
        tensors.extend((self.parameters.iter()).map(|it| (it.name.clone(), it.shape.clone())));
        tensors.extend(self.scalars.iter().map(|name| (name.clone(), vec![1])));
        tensors
    }

    /// What a step's activations and logits take on a device with 16-bit activations.
    pub(crate) fn buffer_bytes(&self, limits: StepLimits) -> usize {
        let head = self.head();
        // A GPU packs the logits that it sends or receives.
        let in_transit = match self.samples() {
            true => head.outputs() - head.cut.outputs.len(),
            false => head.cut.outputs.len(),
        };
        let logits = self.logits_width() + in_transit;
        limits.rows * self.buffers.row_bytes() + 4 * limits.output_rows * logits
    }

    /// Whether this is the first shard, or the only one. It gathers the logits and samples from
    /// them, so it also computes those of the tokens that adapters add.
    pub(crate) fn samples(&self) -> bool {
        self.head().cut.outputs.iter().any(|run| run.start == 0)
    }

    pub(super) fn logits_width(&self) -> usize {
        match self.samples() {
            true => self.head().outputs() + MAX_ADDED_TOKENS,
            false => self.head().cut.outputs.len(),
        }
    }
}
