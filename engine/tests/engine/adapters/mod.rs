//! Adapter folders as users bring them: peft's own output, changed in one way at a time.

mod accepted;
mod comparison;
mod expert_layouts;
mod experts;
mod families;
mod merged;
mod mutated;
mod refused;
mod reported;
mod trainers;
mod vocabulary;

use std::collections::BTreeMap;
use std::path::Path;

use loraloom_engine::{Adapter, AdapterError, Engine, Logprobs, Request, read_json};
use loraloom_kernels::{Dtype, HostMatrix};
use safetensors::SafeTensors;
use safetensors::tensor::TensorView;
use serde_json::{Map, Value};
use tempfile::TempDir;

use crate::support::{greedy, load, on_cpu, prompt, run, tiny};
use comparison::*;

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";
const A: &str = ".lora_A.weight";
const B: &str = ".lora_B.weight";
const PREFIX: &str = "base_model.model.";

fn engine(model: &str) -> Engine {
    load(model, &on_cpu())
}

#[derive(Debug, Clone)]
struct Tensor {
    shape: Vec<usize>,
    values: Vec<f32>,
}

impl Tensor {
    fn filled(shape: &[usize], value: f32) -> Self {
        Self {
            shape: shape.into(),
            values: vec![value; shape.iter().product()],
        }
    }

    fn transposed(&self) -> Self {
        let (rows, columns) = (self.shape[0], self.shape[1]);
        let values = (0..rows * columns).map(|at| self.values[at % rows * columns + at / rows]);
        Self {
            shape: vec![columns, rows],
            values: values.collect(),
        }
    }

    fn rows(&self, rows: impl IntoIterator<Item = usize>) -> Self {
        let width = self.values.len() / self.shape[0];
        let values = rows
            .into_iter()
            .flat_map(|row| &self.values[row * width..][..width]);
        let values: Vec<f32> = values.copied().collect();
        let shape = [&[values.len() / width], &self.shape[1..]].concat();
        Self { shape, values }
    }

    fn stacked(parts: &[Self]) -> Self {
        let mut shape = parts[0].shape.clone();
        shape[0] = parts.iter().map(|part| part.shape[0]).sum();
        let values = parts.iter().flat_map(|part| part.values.clone()).collect();
        Self { shape, values }
    }
}

fn base_weights(model: &str) -> BTreeMap<String, Tensor> {
    read_tensors(&tiny(model).join("model.safetensors"))
}

fn read_tensors(path: &Path) -> BTreeMap<String, Tensor> {
    let bytes = std::fs::read(path).unwrap();
    let tensors = SafeTensors::deserialize(&bytes)
        .unwrap()
        .tensors()
        .into_iter();
    let tensors = tensors.map(|(name, view)| {
        let dtype = match view.dtype() {
            safetensors::Dtype::BF16 => Dtype::Bf16,
            safetensors::Dtype::F16 => Dtype::F16,
            _ => Dtype::F32,
        };
        let values =
            HostMatrix::new(dtype, 1, view.shape().iter().product(), view.data().into()).to_f32();
        (
            name.trim_start_matches(PREFIX).into(),
            Tensor {
                shape: view.shape().into(),
                values,
            },
        )
    });
    tensors.collect()
}

/// An adapter's files, open to change. Tensors lose their prefix, and are saved again as f32.
#[derive(Debug, Clone)]
struct Files {
    config: Map<String, Value>,
    tensors: BTreeMap<String, Tensor>,
}

impl Files {
    fn of(model: &str, adapter: &str) -> Self {
        let folder = tiny(model).join("adapters").join(adapter);
        Self {
            config: read_json(&folder, CONFIG).unwrap().unwrap(),
            tensors: read_tensors(&folder.join(WEIGHTS)),
        }
    }

    fn configured(mut self, changes: Value) -> Self {
        self.config.extend(changes.as_object().unwrap().clone());
        self
    }

    fn with(mut self, name: &str, tensor: Tensor) -> Self {
        self.tensors.insert(name.into(), tensor);
        self
    }

    /// Drops the tensors whose names hold `part`, of which there must be some.
    fn without(mut self, part: &str) -> Self {
        let before = self.tensors.len();
        self.tensors.retain(|name, _| !name.contains(part));
        assert!(self.tensors.len() < before, "{part}");
        self
    }

    fn renamed(mut self, rename: impl Fn(&str) -> String) -> Self {
        self.tensors = self
            .tensors
            .into_iter()
            .map(|(name, tensor)| (rename(&name), tensor))
            .collect();
        self
    }

    fn zeroed(mut self, part: &str) -> Self {
        let tensors = self
            .tensors
            .iter_mut()
            .filter(|(name, _)| name.contains(part));
        tensors.for_each(|(_, tensor)| tensor.values.fill(0.0));
        self
    }

    fn save(&self) -> TempDir {
        let bytes = self
            .tensors
            .values()
            .map(|tensor| HostMatrix::from_f32(1, tensor.values.len(), &tensor.values));
        let bytes: Vec<_> = bytes.collect();
        let views = self
            .tensors
            .iter()
            .zip(&bytes)
            .map(|((name, tensor), bytes)| {
                (
                    name,
                    TensorView::new(
                        safetensors::Dtype::F32,
                        tensor.shape.clone(),
                        bytes.row_bytes(0),
                    )
                    .unwrap(),
                )
            });
        let folder = TempDir::new().unwrap();
        write(
            &folder,
            WEIGHTS,
            safetensors::serialize(views, None).unwrap(),
        );
        write(
            &folder,
            CONFIG,
            serde_json::to_string_pretty(&self.config).unwrap(),
        );
        folder
    }

    fn load(&self, engine: &Engine) -> Result<Adapter, AdapterError> {
        engine.load_adapter(self.save().path())
    }
}

fn write(folder: &TempDir, name: &str, bytes: impl AsRef<[u8]>) {
    std::fs::write(folder.path().join(name), bytes).unwrap();
}

/// The scores of a prompt that ends with the adapter's last token, and of the token after it.
fn scores(engine: &Engine, adapter: Adapter) -> Vec<Logprobs> {
    let mut tokens = prompt(3, 12);
    tokens.retain(|&id| (id as usize) < adapter.vocab_size());
    tokens.extend(
        [7, 40]
            .into_iter()
            .filter(|&id| (id as usize) < adapter.vocab_size()),
    );
    tokens.extend([adapter.vocab_size() as u32 - 1, 0]);
    let request = Request {
        adapter: Some(adapter),
        prompt_logprobs: Some(2),
        ..greedy(tokens, 0)
    };
    run(engine, request).prompt
}
