//! Models and adapters with random weights.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use loraloom_kernels::conformance::Inputs;
use loraloom_kernels::{AdapterWeights, Dtype, HostMatrix, LinearUpdate, LoraPair};

use super::Shape;
use crate::adapter::{AdapterInfo, BaseModel};
use crate::model::{ModelConfig, TensorSource};
use crate::{Adapter, AdapterError, Engine, LoadError, Quantization};

pub(super) fn model(
    shape: Shape,
    layers: Option<usize>,
    quantize: Option<Quantization>,
) -> Result<BaseModel, LoadError> {
    let mut config = shape.config();
    config.extend(layers.map(|layers| ("num_hidden_layers".into(), layers.into())));
    Ok(BaseModel::new(
        ModelConfig::parse(config)?,
        Box::new(RandomTensors),
        quantize,
    ))
}

/// Each tensor's values follow from its name, and from where a read starts.
struct RandomTensors;

impl TensorSource for RandomTensors {
    fn contains(&self, _: &str) -> bool {
        true
    }

    fn rows(
        &self,
        name: &str,
        shape: &[usize],
        wanted: Range<usize>,
    ) -> Result<HostMatrix, LoadError> {
        let (&columns, others) = shape.split_last().expect("tensors have a dimension");
        if others.is_empty() {
            return Ok(HostMatrix::from_f32(1, columns, &vec![1.0; columns]));
        }
        let rows = wanted.start..wanted.end.min(others.iter().product());
        let mut seed = DefaultHasher::new();
        (name, rows.start).hash(&mut seed);
        Ok(matrix(
            &mut Inputs::seeded(seed.finish()),
            rows.len(),
            columns,
        ))
    }
}

/// Rows are windows on a short random strip, because billions of draws would take minutes.
fn matrix(inputs: &mut Inputs, rows: usize, columns: usize) -> HostMatrix {
    let strip = inputs.matrix(Dtype::Bf16, 2 + (4 * rows).min(4096) / columns, columns);
    let strip = strip.bytes();
    let mut bytes = Vec::with_capacity(2 * rows * columns);
    for _ in 0..rows {
        let start = 2 * inputs.below(strip.len() / 2 - columns);
        bytes.extend_from_slice(&strip[start..][..2 * columns]);
    }
    HostMatrix::new(Dtype::Bf16, rows, columns, bytes)
}

pub(super) fn pair(
    inputs: &mut Inputs,
    rank: usize,
    width: usize,
    outputs: usize,
    first_output: usize,
) -> LoraPair {
    LoraPair {
        a: matrix(inputs, rank, width),
        b: matrix(inputs, outputs, rank),
        scale: 0.5,
        first_output,
    }
}

/// An adapter of `rank` on every linear layer but the head, and on every expert.
pub(super) fn adapter_weights(base: &BaseModel, rank: usize) -> AdapterWeights {
    let inputs = &mut Inputs::seeded(rank as u64);
    let linears = base.layout.layer_linears().iter().map(|projection| {
        let modules = projection.modules.iter();
        let pairs = modules.map(|module| {
            pair(
                inputs,
                rank,
                projection.inputs,
                module.outputs,
                module.first_output,
            )
        });
        LinearUpdate {
            pairs: pairs.collect(),
            ..LinearUpdate::default()
        }
    });
    let linears = linears.collect();
    let stacks = base.layout.stacks.iter().map(|stack| {
        let update = |_| LinearUpdate {
            pairs: vec![pair(
                inputs,
                rank,
                stack.shape.inputs,
                stack.shape.outputs,
                0,
            )],
            ..LinearUpdate::default()
        };
        (0..stack.shape.count).map(update).collect()
    });
    AdapterWeights {
        linears,
        stacks: stacks.collect(),
        ..AdapterWeights::default()
    }
}

/// Each call makes a separate adapter, with a copy of `weights` of its own.
pub(super) fn adapter(engine: &Engine, weights: &AdapterWeights) -> Result<Adapter, AdapterError> {
    let facts = AdapterInfo {
        vocab_size: engine.info().vocab_size,
        ..AdapterInfo::default()
    };
    engine.adapters.register(weights, facts)
}
