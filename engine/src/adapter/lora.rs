//! One module's low-rank update, read and checked against the config.

use std::collections::BTreeMap;
use std::iter::zip;

use loraloom_kernels::HostMatrix;

use super::bind::Source;
use super::config::{AdapterConfig, CONFIG_FILE};
use super::error::MERGE_INTO_BASE;
use super::names::Role;
use super::state_dict::{StateDict, Tensor};
use super::{AdapterError, Result};
use crate::model::{Layout, ModelConfig};

/// `W + scale · B A`
pub(super) struct Lora {
    pub(super) a: HostMatrix,
    pub(super) b: HostMatrix,
    pub(super) scale: f32,
    /// `lora_B.bias`, before scaling.
    pub(super) bias: Option<Vec<f32>>,
    /// DoRA's magnitude vector, with one value for each output.
    pub(super) magnitude: Option<Vec<f32>>,
}

/// What the config says of the modules that have a LoRA.
pub(super) struct LoraSettings {
    ranks_and_alphas: BTreeMap<String, (usize, f64)>,
    /// Whether the head has no LoRA of its own, and is tied to the embedding's, transposed.
    head_is_tied: bool,
}

impl LoraSettings {
    pub(super) fn new(
        config: &AdapterConfig,
        saved: &StateDict,
        model: &ModelConfig,
    ) -> Result<Self> {
        let mut modules = saved.adapted_modules();
        let head_is_tied = model.tied_head
            && config.ensure_weight_tying
            && modules.contains(&Layout::EMBEDDING)
            && !modules.contains(&Layout::HEAD);
        modules.extend(head_is_tied.then_some(Layout::HEAD));
        let names = Vec::from_iter(modules.iter().map(|module| saved.trainer_name(module)));
        let ranks = config.rank_pattern.resolve(&names, config.rank)?;
        let alphas = config.alpha_pattern.resolve(&names, config.alpha)?;
        let modules = modules.into_iter().map(String::from);
        Ok(Self {
            ranks_and_alphas: modules.zip(zip(ranks, alphas)).collect(),
            head_is_tied,
        })
    }

    pub(super) fn adapts(&self, module: &str) -> bool {
        self.ranks_and_alphas.contains_key(module)
    }
}

impl Lora {
    /// `None` unless the adapter has a LoRA on `module`.
    pub(super) fn read(source: &Source, module: &str, shape: [usize; 2]) -> Result<Option<Self>> {
        let (config, saved, [outputs, inputs]) = (&source.config, &source.saved, shape);
        let Some(&(rank, alpha)) = source.loras.ranks_and_alphas.get(module) else {
            return Ok(None);
        };
        let needed_by = format!("this base model, at the config's rank {rank},");
        let matrix = |module, role, shape| match saved.get(module, role) {
            Some(tensor) if role == Role::B => tensor.outputs(shape, &needed_by),
            Some(tensor) => tensor.matrix(shape, &needed_by),
            None => Err(AdapterError::Inconsistent(format!(
                "`{module}` has no `lora_{role:?}`, though A and B come in pairs; save the adapter again"
            ))),
        };
        let (a, b) = if module == Layout::HEAD && source.loras.head_is_tied {
            (
                matrix(Layout::EMBEDDING, Role::B, [inputs, rank])?.transposed(),
                matrix(Layout::EMBEDDING, Role::A, [rank, outputs])?.transposed(),
            )
        } else {
            (
                matrix(module, Role::A, [rank, inputs])?,
                matrix(module, Role::B, [outputs, rank])?,
            )
        };
        let divisor = match config.use_rslora {
            true => (rank as f64).sqrt(),
            false => rank as f64,
        };
        let scale = (alpha / divisor) as f32;
        if !scale.is_finite() {
            return Err(AdapterError::Config(format!(
                "{CONFIG_FILE}: the alpha {alpha:e} overflows; restore the value used in training"
            )));
        }
        let magnitude = saved.get(module, Role::Magnitude);
        if module == Layout::EMBEDDING && magnitude.is_some_and(Tensor::is_mlx) {
            return Err(AdapterError::OnlyAsBaseModel(format!(
                "MLX's DoRA on the embedding is not served, since it differs from peft's; {MERGE_INTO_BASE}"
            )));
        }
        let vector = |role, option: &str, is_on: bool| match (saved.get(module, role), is_on) {
            (Some(tensor), true) => tensor.output_vector(outputs).map(Some),
            (None, false) => Ok(None),
            (Some(tensor), false) => Err(AdapterError::Inconsistent(format!(
                "tensor `{}` needs `{option}`, which is off in {CONFIG_FILE}; restore the file that training saved",
                tensor.name()
            ))),
            (None, true) => Err(AdapterError::Inconsistent(format!(
                "`{option}` is on in {CONFIG_FILE}, but `{module}` has no tensor for it; save the adapter and its config again"
            ))),
        };
        Ok(Some(Self {
            a,
            b,
            scale,
            bias: vector(Role::LoraBias, "lora_bias", config.lora_bias)?,
            magnitude: vector(Role::Magnitude, "use_dora", config.use_dora)?,
        }))
    }

    /// DoRA's factor for each output, given the norms of the updated weight.
    pub(super) fn gains(magnitude: &[f32], norms: &[f32], module: &str) -> Result<Vec<f32>> {
        let gains = Vec::from_iter(zip(magnitude, norms).map(|(m, norm)| m / norm));
        if gains.iter().chain(norms).any(|value| !value.is_finite()) {
            return Err(AdapterError::Unsupported(format!(
                "DoRA cannot normalise `{module}`, since the norm of one of its outputs is zero or overflows; train without DoRA on that module"
            )));
        }
        Ok(gains)
    }
}
