//! Tells from a stored tensor's name which weight it belongs to, and which part of it it holds.

use super::{QuantMethod, awq, bitsandbytes, compressed_tensors, damaged, fp8, gptq, mxfp4};
use crate::files::TensorInfo;
use crate::model::CheckpointError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    /// Also all of a weight that is stored as floats.
    Codes,
    Scales,
    Zeros,
    /// For each input, the number of its group.
    GroupNumbers,
    /// The weight's shape or layout.
    Description,
    /// What each code stands for.
    CodeValues,
    /// Where the scales are quantised too: their scales, and what their codes stand for.
    NestedScales,
    NestedValues,
}

/// The end of a part's name, and what the weight's own name has in its place.
pub(super) type Spelling = (Part, &'static str, &'static str);

/// The ends of the names of tensors that only serve to round activations, keys and values.
const NOT_NEEDED: [&str; 17] = [
    ".activation_scale",
    "_proj_activation_scale",
    ".qscale_act",
    ".input_scale",
    ".input_scale_ub",
    ".input_global_scale",
    ".input_zero_point",
    ".output_scale",
    ".output_zero_point",
    ".q_scale",
    ".k_scale",
    ".v_scale",
    ".kv_scale",
    ".prob_scale",
    ".q_zero_point",
    ".k_zero_point",
    ".v_zero_point",
];

fn spellings(method: QuantMethod) -> &'static [Spelling] {
    match method {
        QuantMethod::Fp8 | QuantMethod::FbgemmFp8 => fp8::SPELLINGS,
        QuantMethod::CompressedTensors => compressed_tensors::SPELLINGS,
        QuantMethod::Mxfp4 => mxfp4::SPELLINGS,
        QuantMethod::Awq => awq::SPELLINGS,
        QuantMethod::Gptq => gptq::SPELLINGS,
        QuantMethod::Bitsandbytes => bitsandbytes::SPELLINGS,
    }
}

/// The name that the weight of `tensor` would have as floats, and which part of it `tensor` is.
/// `None` for a tensor that is not needed.
pub(crate) fn part_of(method: Option<QuantMethod>, tensor: &str) -> Option<(String, Part)> {
    if method.is_some() && NOT_NEEDED.iter().any(|end| tensor.ends_with(end)) {
        return None;
    }
    let mut spellings = method.into_iter().flat_map(spellings);
    let found = spellings.find_map(|&(part, end, own_end)| {
        Some((format!("{}{own_end}", tensor.strip_suffix(end)?), part))
    });
    Some(found.unwrap_or_else(|| (tensor.into(), Part::Codes)))
}

/// The stored tensors that hold one weight.
pub(in crate::model) struct WeightNames<'a> {
    /// What the checkpoint would call the weight as floats.
    pub(super) weight: String,
    pub(super) parts: Vec<(Part, &'a str)>,
}

impl<'a> WeightNames<'a> {
    pub(in crate::model) fn new(weight: String) -> Self {
        let parts = Vec::new();
        Self { weight, parts }
    }

    pub(in crate::model) fn add(
        &mut self,
        part: Part,
        tensor: &'a str,
    ) -> Result<(), CheckpointError> {
        if let Some(first) = self.get(part) {
            let tensors = [first, tensor].map(String::from);
            return Err(CheckpointError::SameWeight { tensors });
        }
        self.parts.push((part, tensor));
        Ok(())
    }

    pub(in crate::model) fn is_quantized(&self) -> bool {
        self.parts.iter().any(|&(_, tensor)| tensor != self.weight)
    }

    /// One of the tensors: the only one, unless the weight is quantised.
    pub(in crate::model) fn any(&self) -> &'a str {
        self.parts[0].1
    }

    fn get(&self, part: Part) -> Option<&'a str> {
        let found = self.parts.iter().find(|(other, _)| *other == part);
        found.map(|&(_, tensor)| tensor)
    }

    pub(in crate::model) fn require(
        &self,
        method: QuantMethod,
        part: Part,
    ) -> Result<&'a str, CheckpointError> {
        self.get(part)
            .ok_or_else(|| CheckpointError::MissingTensor {
                tensor: usual_name(method, &self.weight, part),
            })
    }
}

fn usual_name(method: QuantMethod, weight: &str, part: Part) -> String {
    let mut of_part = spellings(method).iter().filter(|it| it.0 == part);
    let name = of_part
        .find_map(|&(_, end, own_end)| Some(format!("{}{end}", weight.strip_suffix(own_end)?)));
    name.unwrap_or_else(|| weight.into())
}

/// Refuses a weight that came alone, and has a type that only codes have.
pub(in crate::model) fn refuse_bare_codes(
    method: Option<QuantMethod>,
    tensor: &TensorInfo,
) -> Result<(), CheckpointError> {
    if tensor.dtype.bitsize() > 8 {
        return Ok(());
    }
    let fault = match method {
        Some(_) => "but has no scales",
        None => "but has no scales, and config.json no `quantization_config`",
    };
    Err(damaged(tensor, format!("is {}, {fault}", tensor.dtype)))
}

/// Why `tensor` has no place in the model, where the cause lies in its quantisation.
pub(in crate::model) fn explain_unused(
    method: Option<QuantMethod>,
    tensor: &str,
) -> Option<CheckpointError> {
    let is_spelled_by = |method| spellings(method).iter().any(|it| tensor.ends_with(it.1));
    if tensor.ends_with(awq::ACTIVATION_DIVISORS) {
        let (tensor, feature) = (tensor.into(), "rescales an activation's outputs");
        return Some(CheckpointError::Unsupported { tensor, feature });
    }
    let is_foreign = NOT_NEEDED.iter().any(|end| tensor.ends_with(end))
        || (!method.is_some_and(is_spelled_by) && QuantMethod::ALL.into_iter().any(is_spelled_by));
    is_foreign.then(|| CheckpointError::NoQuantConfig {
        tensor: tensor.into(),
    })
}
