//! Reads an adapter's folder, and binds everything in it to the base model's modules.

use std::path::Path;

use loraloom_kernels::{AdapterWeights, LinearUpdate, NormWeights};

use super::config::{AdapterConfig, CONFIG_FILE};
use super::embedding::Embedding;
use super::error::CHECK_BASE_MODEL;
use super::lora::LoraReader;
use super::names::Role;
use super::report::Report;
use super::state_dict::{StateDict, Tensor};
use super::{AdapterError, AdapterInfo, BaseModel, Result, linear, pattern_cost, vocabulary};
use crate::model::NormModule;
use crate::read_json;

/// An opened adapter beside its base model: all that is needed to read any of its modules.
pub(super) struct Source<'a> {
    pub(super) base: &'a BaseModel,
    pub(super) config: &'a AdapterConfig,
    pub(super) saved: &'a StateDict,
    pub(super) loras: LoraReader<'a>,
}

/// An adapter's config and its tensors' names. No tensor has been read yet.
pub(super) struct AdapterFiles {
    config: AdapterConfig,
    saved: StateDict,
}

impl AdapterFiles {
    pub(super) fn new(folder: &Path, base: &BaseModel) -> Result<Self> {
        let tensor_file = StateDict::locate(folder)?;
        let Some(fields) = read_json(folder, CONFIG_FILE)? else {
            return Err(AdapterError::Folder(format!(
                "there is no {CONFIG_FILE}; upload the folder that peft's `save_pretrained` wrote"
            )));
        };
        let mut config = AdapterConfig::parse(fields)?;
        let saved = StateDict::open(folder, tensor_file, base)?;
        config.translate_names(&saved, &base.layout);
        Ok(Self { config, saved })
    }

    pub(super) fn check_pattern_cost(&self) -> Result<()> {
        let modules = self.saved.adapted_modules();
        let names = modules.iter().map(|module| self.saved.trainer_name(module));
        pattern_cost::check(&self.config, &Vec::from_iter(names))
    }

    pub(super) fn source<'a>(&'a self, base: &'a BaseModel) -> Result<Source<'a>> {
        let Self { config, saved } = self;
        Ok(Source {
            base,
            config,
            saved,
            loras: LoraReader::new(config, saved, &base.config)?,
        })
    }
}

pub(super) fn read(folder: &Path, base: &BaseModel) -> Result<(AdapterWeights, AdapterInfo)> {
    let opened = AdapterFiles::new(folder, base)?;
    let source = opened.source(base)?;
    let mut report = Report::default();
    let layers = base.layout.layer_linears().iter();
    let linears = layers.map(|layer| linear::read(&source, layer, &mut report));
    let linears = linears.collect::<Result<Vec<_>>>()?;
    finish(source, linears, report)
}

/// Reads the norms, the embedding and the head. `linears` are the updates of the layers.
pub(super) fn finish(
    source: Source,
    mut linears: Vec<LinearUpdate>,
    mut report: Report,
) -> Result<(AdapterWeights, AdapterInfo)> {
    let Source { base, config, .. } = source;
    let norms = base.layout.norms.iter();
    let norms = norms.map(|module| norm(&source, module, &mut report));
    let norms = norms.collect::<Result<_>>()?;
    let [embedding, head] = vocabulary::read(&source)?;
    let vocab_size = head.size;
    report.vocabulary(&embedding, &head, base.config.vocab_size);
    let embedding = Embedding::read(&source, embedding, &mut report)?;
    linears.push(linear::read_head(&source, head, &mut report)?);

    let info = AdapterInfo {
        rank: report.largest_rank(),
        vocab_size,
        warnings: [config.warnings.clone(), report.warnings()].concat(),
        changes: report.changes(),
        base_model_hint: config.base_model.clone(),
        embedding,
    };
    Ok((AdapterWeights { linears, norms }, info))
}

/// `None` where the adapter leaves the norm unchanged.
fn norm(source: &Source, module: &NormModule, report: &mut Report) -> Result<Option<NormWeights>> {
    let (name, width, has_bias) = (&module.name, module.width, module.has_bias);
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
    report.saved_norm(name);
    let offset = base.config.norm.weight_offset;
    weight.iter_mut().for_each(|weight| *weight += offset);
    Ok(Some(NormWeights { weight, bias }))
}

impl<'a> Source<'a> {
    /// The weight that was saved in place of `module`'s.
    pub(super) fn weight(&self, module: &str) -> Result<Option<Tensor<'a>>> {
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
