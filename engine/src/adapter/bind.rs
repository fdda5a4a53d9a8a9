//! Reads an adapter's folder, and binds everything in it to the base model's modules.

use std::path::Path;

use loraloom_kernels::{AdapterWeights, NormWeights};

use super::config::{AdapterConfig, CONFIG_FILE};
use super::embedding::Embedding;
use super::error::CHECK_BASE_MODEL;
use super::experts::{self, ExpertStack};
use super::latent::UpProjection;
use super::lora::LoraSettings;
use super::names::Role;
use super::report::Report;
use super::state_dict::{StateDict, Tensor};
use super::{
    AdapterError, AdapterInfo, BaseModel, Result, linear, listed, pattern_cost, replaced,
    tensor_file, vocabulary,
};
use crate::model::NormModule;
use crate::read_json;

/// An opened adapter beside its base model: all that is needed to read any of its modules.
pub(super) struct Source<'a> {
    pub(super) base: &'a BaseModel,
    pub(super) config: AdapterConfig,
    pub(super) saved: StateDict,
    pub(super) loras: LoraSettings,
    /// Whether the A of fused experts has a column for each output, and the B a row for each input.
    pub(super) experts_are_swapped: bool,
}

impl<'a> Source<'a> {
    /// Reads the config and the tensors' names, but no tensor. If the adapter `is_new`, its regexes
    /// are first tried in the sandbox.
    pub(super) fn open(folder: &Path, base: &'a BaseModel, is_new: bool) -> Result<Self> {
        let tensor_file = tensor_file::locate(folder)?;
        let Some(fields) = read_json(folder, CONFIG_FILE)? else {
            return Err(AdapterError::Folder(format!(
                "there is no {CONFIG_FILE}; upload the folder that peft's `save_pretrained` wrote"
            )));
        };
        let mut config = AdapterConfig::parse(fields)?;
        let saved = StateDict::open(folder, tensor_file, base, &config.packing)?;
        listed::resolve(&mut config, &saved, base);
        if is_new {
            pattern_cost::check(&config, &saved)?;
        }
        Ok(Self {
            base,
            loras: LoraSettings::new(&config, &saved, &base.config)?,
            experts_are_swapped: experts::are_swapped(&config, &saved, &base.layout),
            config,
            saved,
        })
    }

    /// The weight that was saved in place of `module`'s.
    pub(super) fn weight(&self, module: &str) -> Result<Option<Tensor<'_>>> {
        match self.saved.parameter(module, Role::Weight) {
            None if self.config.saves(module) => Err(AdapterError::NotSaved {
                module: module.into(),
            }),
            found => Ok(found),
        }
    }

    /// The bias that was saved in place of `module`'s. It is refused if the base module has none.
    pub(super) fn bias(
        &self,
        module: &str,
        has_bias: bool,
        width: usize,
    ) -> Result<Option<Vec<f32>>> {
        match self.saved.parameter(module, Role::Bias) {
            Some(tensor) if !has_bias => Err(AdapterError::Inconsistent(format!(
                "tensor `{}` replaces a bias that the base model lacks; {CHECK_BASE_MODEL}",
                tensor.name()
            ))),
            found => found.map(|tensor| tensor.vector(width)).transpose(),
        }
    }
}

pub(super) fn read(source: &Source) -> Result<(AdapterWeights, AdapterInfo)> {
    let (layout, mut report) = (&source.base.layout, Report::default());
    let layers = layout.layer_linears().iter();
    let linears = layers.map(|layer| linear::read(source, layer, &mut report));
    let mut weights = AdapterWeights {
        linears: linears.collect::<Result<_>>()?,
        stacks: vec![Vec::new(); layout.stacks.len()],
        norms: Vec::new(),
    };
    for experts in ExpertStack::all(layout) {
        weights.stacks[experts.id] = experts.read(source, &mut report)?;
    }
    for projection in UpProjection::all(layout) {
        projection.bind(source, &mut weights, &mut report)?;
    }
    finish(source, weights, report)
}

/// Adds the norms, the embedding and the head to `weights`, which has the layers' matrices.
pub(super) fn finish(
    source: &Source,
    mut weights: AdapterWeights,
    mut report: Report,
) -> Result<(AdapterWeights, AdapterInfo)> {
    let Source { base, config, .. } = source;
    let norms = base.layout.norms.iter();
    let norms = norms.map(|module| norm(source, module, &mut report));
    weights.norms = norms.collect::<Result<_>>()?;
    let [embedding, head] = vocabulary::read(source)?;
    let vocab_size = head.size;
    report.vocabulary(&embedding, &head, base.config.vocab_size);
    let embedding = Embedding::read(source, embedding, &mut report)?;
    let head = linear::read_head(source, head, &mut report)?;
    weights.linears.push(head);
    replaced::check_fixed_tensors(source)?;
    report.unused_tensors(&source.saved.unused);

    let info = AdapterInfo {
        rank: report.largest_rank(),
        vocab_size,
        warnings: [config.warnings.clone(), report.warnings()].concat(),
        changes: report.changes(),
        embedding,
    };
    Ok((weights, info))
}

/// `None` where the adapter leaves the norm unchanged.
fn norm(source: &Source, module: &NormModule, report: &mut Report) -> Result<Option<NormWeights>> {
    let (name, width, has_bias) = (&module.name, module.width, module.has_bias());
    let weight = source.weight(name)?;
    let weight = weight.map(|tensor| tensor.vector(width)).transpose()?;
    let bias = source.bias(name, has_bias, width)?;
    if weight.is_none() && bias.is_none() {
        return Ok(None);
    }
    let base = source.base;
    let read_base = |parameter| base.tensors.vector(name, parameter, width);
    let base_weight = read_base("weight")?;
    let base_bias = has_bias.then(|| read_base("bias")).transpose()?;
    let mut weight = weight.unwrap_or_else(|| base_weight.clone());
    let bias = bias.or_else(|| base_bias.clone());
    if weight == base_weight && bias == base_bias {
        return Ok(None);
    }
    report.norms.add(name);
    module.config.prepare(&mut weight);
    Ok(Some(NormWeights { weight, bias }))
}
