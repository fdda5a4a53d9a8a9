//! Writes random adapters in PEFT's format, which any server can load.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use loraloom_kernels::conformance::Inputs;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::json;

use super::{DiagnosticError, random_model};
use crate::model::{Layout, ModelConfig, Stack, StackSource};

pub struct RandomAdapters {
    rank: usize,
    /// Each target's name, inputs and outputs.
    modules: Vec<(String, usize, usize)>,
}

fn short_name(module: &str) -> &str {
    module.rsplit('.').next().unwrap_or(module)
}

/// Each expert's own modules, where a model has such.
fn experts(stack: &Stack) -> Vec<(String, usize, usize)> {
    let (StackSource::Experts(experts), shape) = (&stack.source, stack.shape) else {
        return Vec::new();
    };
    let modules = (0..shape.count).flat_map(|index| {
        experts.parts.iter().map(move |part| {
            let name = format!("{}.{index}.{part}", stack.module);
            (name, shape.inputs, shape.outputs / experts.parts.len())
        })
    });
    modules.collect()
}

impl RandomAdapters {
    /// For the model in `folder`. With no `targets`, every linear layer but the head is one, and
    /// so is each projection of each expert.
    pub fn new(folder: &Path, rank: usize, targets: &[String]) -> Result<Self, DiagnosticError> {
        let layout = Layout::new(&ModelConfig::read(folder)?);
        let modules = layout.layer_linears().iter().flat_map(|projection| {
            projection
                .modules
                .iter()
                .map(|module| (module.name.clone(), projection.inputs, module.outputs))
        });
        let mut adapters = Self {
            rank,
            modules: modules
                .chain(layout.stacks.iter().flat_map(experts))
                .collect(),
        };
        let known = adapters.targets();
        if let Some(unknown) = targets
            .iter()
            .find(|target| !known.contains(target.as_str()))
        {
            return Err(DiagnosticError::UnknownModule {
                name: unknown.clone(),
                known: known.into_iter().map(String::from).collect(),
            });
        }
        adapters.modules.retain(|(name, ..)| {
            targets.is_empty() || targets.iter().any(|target| target == short_name(name))
        });
        Ok(adapters)
    }

    fn targets(&self) -> BTreeSet<&str> {
        self.modules
            .iter()
            .map(|(name, ..)| short_name(name))
            .collect()
    }

    pub fn write(&self, folder: &Path, seed: u64) -> io::Result<()> {
        let random = &mut Inputs::seeded(seed);
        let mut tensors = Vec::new();
        for (name, inputs, outputs) in &self.modules {
            let pair = random_model::pair(random, self.rank, *inputs, *outputs, 0);
            tensors.extend([("A", pair.a), ("B", pair.b)].map(|(part, matrix)| {
                (
                    format!("base_model.model.{name}.lora_{part}.weight"),
                    matrix,
                )
            }));
        }
        let views = tensors.iter().map(|(name, matrix)| {
            Ok((
                name,
                TensorView::new(
                    Dtype::BF16,
                    vec![matrix.rows(), matrix.columns()],
                    matrix.bytes(),
                )?,
            ))
        });
        let weights = views
            .collect::<Result<Vec<_>, _>>()
            .and_then(|views| safetensors::serialize(views, None));
        // A small alpha keeps the base model's activations in their usual range.
        let config = json!({
            "peft_type": "LORA", "task_type": "CAUSAL_LM", "bias": "none", "r": self.rank,
            "lora_alpha": 1, "target_modules": self.targets(),
        });
        std::fs::create_dir_all(folder)?;
        std::fs::write(folder.join("adapter_config.json"), config.to_string())?;
        std::fs::write(
            folder.join("adapter_model.safetensors"),
            weights.map_err(io::Error::other)?,
        )
    }
}
