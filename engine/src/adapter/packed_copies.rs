//! The packed tensors of a quantised base model, where an adapter saved them beside its own.
//!
//! peft saves those of the head with `save_embedding_layers`, and a whole state dict has them all.
//! Training cannot change them, so any that differ come from another copy of the base model.

use super::base_modules::BaseModules;
use super::names::{Role, TensorName};
use super::{AdapterError, BaseModel, Result};
use crate::files::{Block, TensorFile, excerpt};
use crate::model::{Part, part_of};

const BYTES_AT_A_TIME: usize = 1 << 20;

/// Whether the adapter's `tensor` repeats one that holds part of a quantised weight of `base`.
pub(super) fn is_copy(
    base: &BaseModel,
    modules: &BaseModules,
    file: &TensorFile,
    tensor: &str,
) -> Result<bool> {
    let Some(method) = base.config.quant_method() else {
        return Ok(false);
    };
    let Some((weight, part)) = part_of(Some(method), tensor) else {
        return Ok(true);
    };
    let name = layout_name(base, modules, &weight);
    let original = name.and_then(|name| base.tensors.packed_part(&name, part));
    let Some((base_file, original)) = original else {
        return Ok(false);
    };
    let (Some(saved), Some(stored)) = (file.info(tensor), base_file.info(original)) else {
        return Ok(false);
    };
    let is_alike = (saved.dtype, &saved.shape) == (stored.dtype, &stored.shape);
    // A weight that was saved as floats is compared with the unpacked one, later.
    if !is_alike && part == Part::Codes && saved.float_dtype().is_some() {
        return Ok(false);
    }
    let differs = || {
        AdapterError::Inconsistent(format!(
            "tensor `{}` is part of a quantised weight, and differs from the base model's; serve the adapter on the checkpoint that it was trained on, or save it without the base model's tensors",
            excerpt(tensor)
        ))
    };
    if !is_alike {
        return Err(differs());
    }
    for first in (0..saved.bytes()).step_by(BYTES_AT_A_TIME) {
        let block = Block::flat(first..saved.bytes().min(first + BYTES_AT_A_TIME));
        if file.read_block(tensor, &block)? != base_file.read_block(original, &block)? {
            return Err(differs());
        }
    }
    Ok(true)
}

/// The layout's name for what an adapter calls `weight`, if that is a weight of the base model.
fn layout_name(base: &BaseModel, modules: &BaseModules, weight: &str) -> Option<String> {
    let parsed = TensorName::parse(weight);
    if parsed.role.is_lora() {
        return None;
    }
    let place = modules.find(weight, &parsed, || [0, 0]).ok()?.pop()?;
    match place.role {
        Role::Weight(_) => Some(base.config.weight_name(&place.module)),
        Role::Parameter => Some(place.module),
        _ => None,
    }
}
