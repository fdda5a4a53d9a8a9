//! What each shard of a model holds.

use std::sync::Arc;

use crate::model::{Footprint, Layout, ModelConfig, TensorSource, WeightSource, footprint};
use crate::{EngineOptions, LoadError, QuantMethod, Quantization, StartError};

/// More than any one machine has use for.
const MAX_SHARDS: usize = 64;

/// Any count can divide any model, as long as each shard gets a token.
pub(crate) fn check_shard_count(
    model: &ModelConfig,
    options: &EngineOptions,
) -> Result<(), StartError> {
    let (asked, limit) = (
        options.tensor_parallel_size,
        MAX_SHARDS.min(model.vocab_size),
    );
    match (1..=limit).contains(&asked) {
        true => Ok(()),
        false => Err(StartError::TensorParallelSize { asked, limit }),
    }
}

/// The format that `model`'s weights are rounded to as they load.
pub(crate) fn rounding(
    model: &ModelConfig,
    options: &EngineOptions,
) -> Result<Option<Quantization>, StartError> {
    match (model.quant_method(), options.quantize) {
        (None, format) => Ok(format),
        (Some(_), None) => Ok(None),
        (Some(QuantMethod::Fp8 | QuantMethod::FbgemmFp8), Some(Quantization::Fp8)) => Ok(None),
        (Some(method), Some(_)) => Err(StartError::AlreadyQuantized { method }),
    }
}

/// A model of which no weight has been read.
#[derive(Clone, Copy)]
pub(super) struct Model<'a> {
    pub(super) config: &'a ModelConfig,
    /// With `None`, the checkpoint is taken to be in floats.
    pub(super) tensors: Option<&'a dyn TensorSource>,
    pub(super) quantize: Option<Quantization>,
}

impl<'a> From<WeightSource<'a>> for Model<'a> {
    fn from(source: WeightSource<'a>) -> Self {
        Self {
            config: source.config,
            tensors: Some(source.tensors),
            quantize: source.quantize,
        }
    }
}

impl Model<'_> {
    pub(super) fn shards(self, options: &EngineOptions) -> Result<ShardSizes, StartError> {
        check_shard_count(self.config, options)?;
        let count = options.tensor_parallel_size;
        let layouts = Layout::shards(self.config, count, options.kv_cache_dtype);
        let weights = layouts.iter().map(|layout| self.footprint(layout));
        Ok(ShardSizes {
            weights: weights.collect::<Result<_, _>>()?,
            layouts: layouts.into(),
            model_context: self.config.context,
        })
    }

    fn footprint(self, layout: &Layout) -> Result<Footprint, LoadError> {
        let (config, quantize) = (self.config, self.quantize);
        let Some(tensors) = self.tensors else {
            return Ok(footprint(config, layout, quantize));
        };
        let source = WeightSource {
            config,
            tensors,
            quantize,
        };
        source.footprint(layout)
    }
}

/// Their caches have the same groups, and as many pages for a state, but the pages differ in size.
pub(super) struct ShardSizes {
    pub(super) layouts: Arc<[Layout]>,
    pub(super) weights: Vec<Footprint>,
    /// The longest sequence that the model was made for.
    pub(super) model_context: usize,
}

impl ShardSizes {
    pub(super) fn weight_bytes(&self) -> usize {
        self.weights.iter().map(|weights| weights.bytes).sum()
    }
}
