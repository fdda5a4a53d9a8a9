//! One module's low-rank update, read and checked against the config.

use std::collections::BTreeMap;
use std::iter::zip;

use loraloom_kernels::{HostMatrix, LoraPair};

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
    ranks_and_scales: BTreeMap<String, (usize, f32)>,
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
        let name = |module: &&str| config.pattern_name(saved.trainer_name(module));
        let names = Vec::from_iter(modules.iter().map(name));
        let names = Vec::from_iter(names.iter().map(String::as_str));
        let ranks = config.rank_pattern.resolve(&names, config.rank)?;
        let alphas = config.alpha_pattern.resolve(&names, config.alpha)?;
        let entries = zip(modules, zip(ranks, alphas)).map(|(module, (rank, alpha))| {
            Ok((module.into(), (rank, scale(config, rank, alpha)?)))
        });
        Ok(Self {
            ranks_and_scales: entries.collect::<Result<_>>()?,
            head_is_tied,
        })
    }

    pub(super) fn adapts(&self, module: &str) -> bool {
        self.ranks_and_scales.contains_key(module)
    }

    pub(super) fn rank_and_scale(&self, module: &str) -> Option<(usize, f32)> {
        self.ranks_and_scales.get(module).copied()
    }
}

fn scale(config: &AdapterConfig, rank: usize, alpha: f64) -> Result<f32> {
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
    Ok(scale)
}

impl Lora {
    pub(super) fn plain(a: HostMatrix, b: HostMatrix, scale: f32) -> Self {
        Self {
            a,
            b,
            scale,
            bias: None,
            magnitude: None,
        }
    }

    /// The A or the B of a module that has a LoRA.
    pub(super) fn tensor<'a>(source: &'a Source, module: &str, role: Role) -> Result<Tensor<'a>> {
        source.saved.get(module, role).ok_or_else(|| {
            AdapterError::Inconsistent(format!(
                "`{module}` has no `lora_{role:?}`, though A and B come in pairs; save the adapter again"
            ))
        })
    }

    /// `None` unless the adapter has a LoRA on `module`.
    pub(super) fn read(source: &Source, module: &str, shape: [usize; 2]) -> Result<Option<Self>> {
        let (config, saved, [outputs, inputs]) = (&source.config, &source.saved, shape);
        let Some((rank, scale)) = source.loras.rank_and_scale(module) else {
            return Ok(None);
        };
        let needed_by = format!("this base model, at the config's rank {rank},");
        let matrix = |module, role, shape| match Self::tensor(source, module, role)? {
            tensor if role == Role::B => tensor.outputs(shape, &needed_by),
            tensor => tensor.matrix(shape, &needed_by),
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

    pub(super) fn is_plain(&self) -> bool {
        self.bias.is_none() && self.magnitude.is_none()
    }

    /// Leaves out the bias and DoRA.
    pub(super) fn into_pair(self, first_output: usize) -> LoraPair {
        let Self { a, b, scale, .. } = self;
        LoraPair {
            a,
            b,
            scale,
            first_output,
        }
    }

    /// DoRA's factor for each row of a linear module's weight. `None` without DoRA.
    pub(super) fn row_gains(
        &self,
        module: &str,
        read_weight: impl FnOnce() -> Result<HostMatrix>,
    ) -> Result<Option<Vec<f32>>> {
        let Some(magnitude) = &self.magnitude else {
            return Ok(None);
        };
        let norms = read_weight()?.updated_norms(&self.b, &self.a, self.scale);
        Self::gains(magnitude, &norms.rows, module).map(Some)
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
