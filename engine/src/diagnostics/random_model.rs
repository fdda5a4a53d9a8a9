//! Models and adapters with random weights.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::str::FromStr;

use loraloom_kernels::conformance::Inputs;
use loraloom_kernels::{AdapterWeights, Dtype, HostMatrix, LinearUpdate, LoraPair};
use serde_json::{Map, json};

use crate::adapter::{AdapterInfo, BaseModel};
use crate::model::{ModelConfig, TensorSource};
use crate::{Adapter, AdapterError, Engine, LoadError, Quantization};

/// The dimensions of a Llama-style model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Tiny,
    SmolLm2,
    Llama3,
}

impl FromStr for Shape {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "tiny" => Ok(Self::Tiny),
            "smollm2-135m" => Ok(Self::SmolLm2),
            "llama-3-8b" => Ok(Self::Llama3),
            _ => Err("use llama-3-8b, smollm2-135m or tiny"),
        }
    }
}

pub(super) fn model(
    shape: Shape,
    layers: Option<usize>,
    quantize: Option<Quantization>,
) -> Result<BaseModel, LoadError> {
    let (vocabulary, hidden, mlp, depth, heads, kv_heads) = match shape {
        Shape::Tiny => (1000, 256, 512, 2, 4, 2),
        Shape::SmolLm2 => (49_152, 576, 1536, 30, 9, 3),
        Shape::Llama3 => (128_256, 4096, 14_336, 32, 32, 8),
    };
    let config = [
        ("model_type", json!("llama")),
        ("vocab_size", json!(vocabulary)),
        ("hidden_size", json!(hidden)),
        ("intermediate_size", json!(mlp)),
        ("num_hidden_layers", json!(layers.unwrap_or(depth))),
        ("num_attention_heads", json!(heads)),
        ("num_key_value_heads", json!(kv_heads)),
        ("tie_word_embeddings", json!(shape == Shape::SmolLm2)),
    ];
    let config = Map::from_iter(config.map(|(name, value)| (name.into(), value)));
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

/// An adapter of `rank` on every linear layer but the head.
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
    AdapterWeights {
        linears: linears.collect(),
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
