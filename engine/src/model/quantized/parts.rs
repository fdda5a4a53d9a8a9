//! One weight's tensors while a format checks them against the weight's place in the model.

use std::collections::BTreeMap;

use safetensors::Dtype;

use super::{Part, QuantMethod, WeightNames, damaged};
use crate::files::TensorInfo;
use crate::model::CheckpointError;
use crate::model::stored_weights::check_shape;

type Result<T> = std::result::Result<T, CheckpointError>;

pub(super) const FLOATS: &[Dtype] = &[Dtype::BF16, Dtype::F16, Dtype::F32];
pub(super) const INTEGERS: &[Dtype] = &[Dtype::I32, Dtype::I64];

/// What the layout says of a weight.
pub(in crate::model) struct Place<'a> {
    pub(in crate::model) name: &'a str,
    /// As floats.
    pub(in crate::model) shape: Vec<usize>,
    /// Whether that is `[experts, inputs, outputs]`.
    pub(in crate::model) is_transposed: bool,
    /// The outputs of each projection, where it fuses several.
    pub(in crate::model) fused_outputs: &'a [usize],
    pub(in crate::model) is_embedding: bool,
}

pub(super) struct Parts<'a> {
    method: QuantMethod,
    names: &'a WeightNames<'a>,
    layout_name: &'a str,
    /// Those that the format has not taken yet.
    rest: Vec<(Part, &'a TensorInfo)>,
    /// The dimensions before the last two: the number of experts, in a stack.
    stack: &'a [usize],
    /// The rows and the columns of one matrix, as it is stored.
    pub(super) outputs: usize,
    pub(super) inputs: usize,
    pub(super) fused_outputs: &'a [usize],
    pub(super) is_embedding: bool,
}

impl<'a> Parts<'a> {
    /// The weight `is_transposed` if it is stored with its last two dimensions swapped.
    pub(super) fn new(
        method: QuantMethod,
        names: &'a WeightNames<'a>,
        infos: &BTreeMap<&str, &'a TensorInfo>,
        place: &'a Place,
        is_transposed: bool,
    ) -> Result<Self> {
        let Some((stack, &[rows, columns])) = place.shape.split_last_chunk() else {
            let (tensor, feature) = (names.any().into(), "is part of a quantised vector");
            return Err(CheckpointError::Unsupported { tensor, feature });
        };
        let (outputs, inputs) = match is_transposed {
            true => (columns, rows),
            false => (rows, columns),
        };
        Ok(Self {
            method,
            names,
            layout_name: place.name,
            rest: Vec::from_iter(names.parts.iter().map(|&(part, name)| (part, infos[name]))),
            stack,
            outputs,
            inputs,
            fused_outputs: place.fused_outputs,
            is_embedding: place.is_embedding,
        })
    }

    /// The rows of all its matrices.
    pub(super) fn rows(&self) -> usize {
        self.stack.iter().product::<usize>() * self.outputs
    }

    /// The shape of a tensor that has `shape` for each matrix.
    pub(super) fn stacked(&self, shape: &[usize]) -> Vec<usize> {
        [self.stack, shape].concat()
    }

    /// What a config may call the weight's module. transformers renames a wrapper's modules as it
    /// loads them, so their names in the config need not be those in the files.
    pub(super) fn module_names(&self) -> [String; 3] {
        let in_wrapper = (self.layout_name).replacen("model.", "model.language_model.", 1);
        [&self.names.weight, self.layout_name, &in_wrapper]
            .map(|name: &str| name.strip_suffix(".weight").unwrap_or(name).into())
    }

    pub(super) fn peek(&self, part: Part) -> Option<&'a TensorInfo> {
        let found = self.rest.iter().find(|(other, _)| *other == part);
        found.map(|&(_, tensor)| tensor)
    }

    /// A part that must have one of `dtypes`, unless none are given.
    pub(super) fn take_any_shape(&mut self, part: Part, dtypes: &[Dtype]) -> Result<TensorInfo> {
        self.names.require(self.method, part)?;
        let tensor = self.peek(part).expect("a part is taken once");
        self.rest.retain(|(other, _)| *other != part);
        if dtypes.is_empty() || dtypes.contains(&tensor.dtype) {
            return Ok(tensor.clone());
        }
        let needed = Vec::from_iter(dtypes.iter().map(Dtype::to_string)).join(" or ");
        let (found, method) = (tensor.dtype, self.method);
        let fault = format!("is {found}, but needs to be {needed} in this {method} checkpoint");
        Err(damaged(tensor, fault))
    }

    pub(super) fn take(
        &mut self,
        part: Part,
        dtypes: &[Dtype],
        shape: &[usize],
    ) -> Result<TensorInfo> {
        let tensor = self.take_any_shape(part, dtypes)?;
        check_shape(&tensor.name, &tensor.shape, shape)?;
        Ok(tensor)
    }

    pub(super) fn take_if_stored(
        &mut self,
        part: Part,
        dtypes: &[Dtype],
        shape: &[usize],
    ) -> Result<Option<TensorInfo>> {
        let taken = self.peek(part).map(|_| self.take(part, dtypes, shape));
        taken.transpose()
    }

    /// A part that the format does not read would have no effect.
    pub(super) fn refuse_the_rest(self) -> Result<()> {
        match self.rest.first() {
            Some((_, tensor)) => Err(damaged(
                tensor,
                "does not go with the weight's other tensors",
            )),
            None => Ok(()),
        }
    }
}
