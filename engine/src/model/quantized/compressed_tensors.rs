//! `compressed-tensors`: integers or floats with a row for each output, in schemes that the config
//! assigns to modules.

use std::collections::BTreeMap;

use loraloom_kernels::Code;
use safetensors::Dtype;
use serde_json::Value;

use super::by_output::ByOutput;
use super::names::Spelling;
use super::parts::{FLOATS, INTEGERS};
use super::scale_grid::{FLOATS_OR_EXPONENTS, ScaleGrid};
use super::settings::{
    Pattern, WHOLE_ROW, block_size, choice, group_size, refuse_unknown_features, unsupported,
    unsupported_field,
};
use super::{Format, Packed, Part, Parts, damaged};
use crate::model::fields::{self, Fields};
use crate::model::unsupported::is_on;
use crate::model::{CheckpointError, ConfigError};

pub(super) const SPELLINGS: &[Spelling] = &[
    (Part::Codes, ".weight_packed", ".weight"),
    (Part::Scales, ".weight_scale", ".weight"),
    (Part::Zeros, ".weight_zero_point", ".weight"),
    (Part::GroupNumbers, ".weight_g_idx", ".weight"),
    (Part::Description, ".weight_shape", ".weight"),
];

const FORMATS: [&str; 7] = [
    "pack-quantized",
    "int-quantized",
    "float-quantized",
    "naive-quantized",
    "mxfp4-pack-quantized",
    "mxfp8-quantized",
    "mixed-precision",
];

/// The fields of a group's `weights` that are read, or that change no stored value.
const WEIGHT_FIELDS: [&str; 11] = [
    "num_bits",
    "type",
    "symmetric",
    "strategy",
    "group_size",
    "block_structure",
    "actorder",
    "scale_dtype",
    "zp_dtype",
    "observer",
    "observer_kwargs",
];

#[derive(Debug)]
pub(super) struct CompressedTensors {
    /// The first that matches a module applies to it.
    targets: Vec<(Target, Scheme)>,
    /// Set where all groups agree, so that no module has to be found among the targets.
    only_scheme: Option<Scheme>,
}

#[derive(Debug)]
enum Target {
    Module(String),
    Pattern(Pattern),
    /// Such as `Linear`.
    Class(String),
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Scheme {
    /// What packed codes are. Integers that are not packed take a byte each.
    code: Code,
    /// The outputs and the inputs that share a scale. `None` for one scale in all.
    block: Option<[usize; 2]>,
    is_symmetric: bool,
    is_activation_order: bool,
}

impl CompressedTensors {
    /// Takes from `settings` a `sparsity_config` that changes nothing.
    pub(super) fn read(settings: &mut Fields) -> fields::Result<Self> {
        // Zeros that are stored like any other weight need nothing of a reader.
        let sparsity = settings.object("sparsity_config")?.unwrap_or_default();
        if sparsity.get::<String>("format")?.as_deref() == Some("dense") {
            settings.0.remove("sparsity_config");
        }
        let groups = settings.object("config_groups")?.unwrap_or_default();
        let (mut schemes, mut by_name) = (Vec::new(), BTreeMap::new());
        for name in groups.0.keys() {
            let group = groups.object(name)?.unwrap_or_default();
            let Some(weights) = group.object("weights")? else {
                continue;
            };
            choice(settings, "format", &FORMATS)?;
            choice(&group, "format", &FORMATS)?;
            refuse_unknown_features(&group)?;
            let scheme = Scheme::read(&weights)?;
            let targets: Vec<String> = group.get("targets")?.unwrap_or_default();
            by_name.extend(targets.into_iter().map(|target| (target, scheme)));
            schemes.push(scheme);
        }
        // As in the library: names come before patterns, and those go by the alphabet.
        let mut targets = Vec::new();
        for (target, scheme) in by_name {
            targets.push((Target::parse(target)?, scheme));
        }
        targets.sort_by_key(|(target, _)| target.precedence());
        schemes.dedup();
        let only_scheme = schemes.first().copied().filter(|_| schemes.len() == 1);
        Ok(Self {
            targets,
            only_scheme,
        })
    }

    fn scheme_of(&self, parts: &Parts) -> Option<Scheme> {
        self.only_scheme.or_else(|| {
            let names = parts.module_names();
            let mut targets = self.targets.iter();
            let found = targets.find(|(target, _)| match target {
                Target::Module(name) => names.contains(name),
                Target::Pattern(pattern) => pattern.matches_any(&names),
                Target::Class(class) if parts.is_embedding => class == "Embedding",
                Target::Class(class) => class == "Linear",
            });
            found.map(|&(_, scheme)| scheme)
        })
    }
}

impl Target {
    fn parse(target: String) -> fields::Result<Self> {
        Ok(match target.strip_prefix("re:") {
            Some(pattern) => Self::Pattern(Pattern::new("targets", pattern)?),
            None if target.starts_with(char::is_uppercase) => Self::Class(target),
            None => Self::Module(target),
        })
    }

    fn precedence(&self) -> u8 {
        match self {
            Self::Module(_) => 0,
            Self::Pattern(_) => 1,
            Self::Class(_) => 2,
        }
    }
}

impl Scheme {
    fn read(weights: &Fields) -> fields::Result<Self> {
        let is_float = choice(weights, "type", &["int", "float"])? == Some("float");
        let strategy = choice(
            weights,
            "strategy",
            &["tensor", "channel", "group", "block"],
        )?;
        let mut unknown = (weights.0.iter()).filter(|it| !WEIGHT_FIELDS.contains(&it.0.as_str()));
        if let Some((field, _)) = unknown.find(|(_, value)| is_on(value)) {
            return Err(unsupported_field(field));
        }
        let is_symmetric = weights.get("symmetric")?.unwrap_or(true);
        if is_float && !is_symmetric {
            return Err(unsupported("symmetric", false, &["true, for floats"]));
        }
        let missing = |field: &str| ConfigError::Missing {
            field: field.into(),
        };
        let group = group_size(weights, "group_size")?;
        Ok(Self {
            code: match (is_float, weights.get::<i64>("num_bits")?.unwrap_or(8)) {
                (false, 4) => Code::Int4,
                (false, 8) => Code::Int8,
                (true, 4) => Code::Fp4,
                (true, 8) => Code::Fp8,
                (_, bits) => return Err(unsupported("num_bits", bits, &["4", "8"])),
            },
            block: match strategy {
                None => group.map(|group| [1, group]),
                Some("tensor") => None,
                Some("channel") => Some([1, WHOLE_ROW]),
                Some("group") => Some([1, group.ok_or_else(|| missing("group_size"))?]),
                Some(_) => {
                    let block = block_size(weights, "block_structure")?;
                    Some(block.ok_or_else(|| missing("block_structure"))?)
                }
            },
            is_symmetric,
            is_activation_order: match weights.0.get("actorder") {
                Some(Value::String(kind)) => matches!(&*kind.to_lowercase(), "group" | "dynamic"),
                other => other.is_some_and(is_on),
            },
        })
    }
}

impl Format for CompressedTensors {
    fn open(&self, parts: &mut Parts) -> Result<Box<dyn Packed>, CheckpointError> {
        let (outputs, inputs) = (parts.outputs, parts.inputs);
        let stored = parts.peek(Part::Codes).expect("names are checked first");
        let fault = "is quantised, but none of `config_groups` targets its module";
        let scheme = (self.scheme_of(parts)).ok_or_else(|| damaged(stored, fault))?;
        let is_packed = stored.name.ends_with(".weight_packed");
        let (code, dtype, columns) = match scheme.code {
            Code::Fp8 => (Code::Fp8, Dtype::F8_E4M3, inputs),
            Code::Fp4 => (Code::Fp4, Dtype::U8, inputs.div_ceil(2)),
            code if is_packed => (code, Dtype::I32, (inputs * code.bits()).div_ceil(32)),
            _ => (Code::Int8, Dtype::I8, inputs),
        };
        let codes = parts.take(Part::Codes, &[dtype], &parts.stacked(&[outputs, columns]))?;
        let grids = match scheme.block {
            Some(block) => vec![ScaleGrid::blocks(parts, block)],
            None => ScaleGrid::by_tensor(parts),
        };
        let is_float = matches!(code, Code::Fp8 | Code::Fp4);
        let dtypes = if is_float {
            FLOATS_OR_EXPONENTS
        } else {
            FLOATS
        };
        let (scales, grid) = ScaleGrid::take(parts, dtypes, &grids)?;

        let [blocks, groups] = grid.shape();
        let zeros = match parts.peek(Part::Zeros) {
            None if scheme.is_symmetric => None,
            _ if is_float => {
                Some(parts.take(Part::Zeros, &[Dtype::F8_E4M3, Dtype::I8], &scales.shape)?)
            }
            Some(zeros) if is_packed && zeros.dtype == Dtype::I32 => {
                let shape = parts.stacked(&[(blocks * code.bits()).div_ceil(32), groups]);
                Some(parts.take(Part::Zeros, &[], &shape)?)
            }
            _ => Some(parts.take(Part::Zeros, &[Dtype::I8], &scales.shape)?),
        };
        let mut weight = ByOutput::new(parts, code, codes, (scales, grid));
        (weight.zeros, weight.has_zeros) = (zeros, !scheme.is_symmetric);
        weight.is_activation_order = scheme.is_activation_order;
        weight.group_numbers = match scheme.is_activation_order && groups > 1 {
            true => Some(parts.take(Part::GroupNumbers, INTEGERS, &[inputs])?),
            false => parts.take_if_stored(Part::GroupNumbers, INTEGERS, &[inputs])?,
        };
        let shape = parts.stacked(&[outputs, inputs]);
        let stated = parts.take_if_stored(Part::Description, INTEGERS, &[shape.len()])?;
        let shape = Vec::from_iter(shape.into_iter().map(|length| length as i64));
        weight.description = stated.map(|tensor| (tensor, shape));
        Ok(Box::new(weight))
    }
}
