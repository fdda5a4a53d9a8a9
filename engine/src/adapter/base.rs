//! The base model's config and stored tensors, which adapters are checked and compared against.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use loraloom_kernels::HostMatrix;

use super::untrained::EmbeddingStats;
use crate::Quantization;
use crate::model::{Layout, LoadError, ModelConfig, PartConfig, TensorSource, WeightSource};

pub(crate) struct BaseModel {
    pub(crate) config: ModelConfig,
    pub(crate) layout: Layout,
    pub(crate) tensors: Box<dyn TensorSource>,
    quantize: Option<Quantization>,
    pub(super) embedding_stats: OnceLock<EmbeddingStats>,
    pub(super) mean_embedding: OnceLock<Vec<f32>>,
    embedding_table: Mutex<Weak<HostMatrix>>,
}

impl BaseModel {
    pub(crate) fn new(
        config: ModelConfig,
        tensors: Box<dyn TensorSource>,
        quantize: Option<Quantization>,
    ) -> Self {
        Self {
            layout: Layout::new(&config),
            quantize,
            config,
            tensors,
            embedding_stats: OnceLock::new(),
            mean_embedding: OnceLock::new(),
            embedding_table: Mutex::default(),
        }
    }

    pub(crate) fn weights(&self) -> WeightSource<'_> {
        WeightSource {
            config: &self.config,
            tensors: &*self.tensors,
            quantize: self.quantize,
        }
    }

    /// `rows` of the weight of `module`, which has `shape`. The range may reach past the last row.
    pub(super) fn rows(
        &self,
        module: &str,
        shape: [usize; 2],
        rows: Range<usize>,
    ) -> Result<HostMatrix, LoadError> {
        self.tensors
            .rows(&self.config.weight_name(module), &shape, rows)
    }

    /// Any request can ask for a merge, so its size is bounded: by half of the base model in 16 bits.
    pub(crate) fn max_merged_bytes(&self) -> usize {
        let matrices = self.layout.matrices().map(|m| m.inputs * m.outputs());
        let shapes = self.layout.stacks.iter().map(|stack| stack.shape);
        let stacks = shapes.map(|shape| shape.count * shape.inputs * shape.outputs);
        matrices.chain(stacks).sum::<usize>().max(320 << 20)
    }

    /// The parts of the layer that `module` is in, each beside the module's name within that layer.
    pub(super) fn layer_parts<'a>(
        &'a self,
        module: &'a str,
    ) -> impl Iterator<Item = (&'a PartConfig, &'a str)> {
        let found = module.strip_prefix(Layout::LAYERS).and_then(|rest| {
            let (index, name) = rest.split_once('.')?;
            Some((self.config.layers.get(index.parse::<usize>().ok()?)?, name))
        });
        (found.into_iter()).flat_map(|(layer, name)| layer.parts().map(move |part| (part, name)))
    }

    /// Whether `module` weighs experts: routed ones, or a shared one.
    pub(super) fn is_router(&self, module: &str) -> bool {
        self.layer_parts(module).any(|(part, name)| match part {
            PartConfig::Experts(experts) => experts.router.module == name,
            PartConfig::Mlp(mlp) => mlp.output_gate == Some(name),
            _ => false,
        })
    }

    /// The shape of the embedding, and of the head.
    pub(super) fn table_shape(&self) -> [usize; 2] {
        [self.config.vocab_size, self.config.hidden_size]
    }

    /// `rows` of the embedding or the head.
    pub(super) fn table_rows(
        &self,
        module: &str,
        rows: Range<usize>,
    ) -> Result<HostMatrix, LoadError> {
        self.rows(module, self.table_shape(), rows)
    }

    /// The whole embedding in host memory. Adapters share one copy, which is freed with the last.
    pub(super) fn embedding_table(&self) -> Result<Arc<HostMatrix>, LoadError> {
        let mut shared = self
            .embedding_table
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(table) = shared.upgrade() {
            return Ok(table);
        }
        let table = Arc::new(self.table_rows(Layout::EMBEDDING, 0..self.config.vocab_size)?);
        *shared = Arc::downgrade(&table);
        Ok(table)
    }
}
