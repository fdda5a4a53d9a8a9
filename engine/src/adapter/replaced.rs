//! Tensors that an adapter saved whole, in place of the base model's, within the layers.
//!
//! Some tools save base weights beside the LoRA, so any such tensor is accepted if it is unchanged.

use loraloom_kernels::{HostMatrix, LoraPair};

use super::bind::Source;
use super::config::MAX_RANK;
use super::error::MERGE_INTO_BASE;
use super::names::Role;
use super::state_dict::Tensor;
use super::vocabulary::ROWS_AT_A_TIME;
use super::{AdapterError, Result};
use crate::model::Layout;

/// The tensors that no adapter can change, with their shapes.
pub(super) fn fixed_tensors(layout: &Layout) -> impl Iterator<Item = (String, Vec<usize>)> {
    let parameters = (layout.parameters.iter()).map(|it| (it.name.clone(), it.shape.clone()));
    let scalars = layout.scalars.iter().map(|name| (name.clone(), vec![1]));
    let table = layout.per_layer_table().map(|table| {
        let name = format!("{}.weight", table.modules[0].name);
        (name, vec![table.outputs(), table.inputs])
    });
    parameters.chain(scalars).chain(table)
}

pub(super) fn check_fixed_tensors(source: &Source) -> Result<()> {
    for (name, shape) in fixed_tensors(&source.base.layout) {
        let Some(tensor) = source.saved.in_place_of(&name) else {
            continue;
        };
        let rows: usize = shape[..shape.len() - 1].iter().product();
        for first in (0..rows).step_by(ROWS_AT_A_TIME) {
            let block = first..first + ROWS_AT_A_TIME;
            let saved = tensor.rows(&shape, block.clone())?;
            let base = source.base.tensors.rows(&name, &shape, block)?;
            if !saved.changed_rows(&base).is_empty() {
                return Err(AdapterError::OnlyAsBaseModel(format!(
                    "tensor `{}` differs from the base model's, but all adapters share that parameter; freeze it in training, or {MERGE_INTO_BASE}",
                    tensor.name()
                )));
            }
        }
    }
    Ok(())
}

/// Refuses a changed weight of a linear `module`.
pub(super) fn check_weight(source: &Source, module: &str, shape: [usize; 2]) -> Result<()> {
    let Some(tensor) = source.weight(module)? else {
        return Ok(());
    };
    let saved = tensor.matrix(shape, "this base model")?;
    let base = source.base.rows(module, shape, 0..shape[0])?;
    check_unchanged(source, tensor, &saved, &base)
}

/// Refuses the weight `tensor` if `saved`, which is all or part of it, differs from `base`.
pub(super) fn check_unchanged(
    source: &Source,
    tensor: Tensor,
    saved: &HostMatrix,
    base: &HostMatrix,
) -> Result<()> {
    if saved.changed_rows(base).is_empty() {
        return Ok(());
    }
    if source.saved.adapted_modules().is_empty() && source.config.modules_to_save.is_empty() {
        return Err(AdapterError::WholeModel);
    }
    Err(AdapterError::OnlyAsBaseModel(format!(
        "tensor `{}` replaces a whole linear layer, but only the embedding, the head, routers and norms can be replaced; put LoRA on that layer instead, or {MERGE_INTO_BASE}",
        tensor.name()
    )))
}

/// A router has few outputs, so a saved one is the base model's plus a low-rank update: A holds the
/// differences of the rows that changed, and B picks each for its output.
pub(super) fn router(source: &Source, module: &str, shape: [usize; 2]) -> Result<Option<LoraPair>> {
    let (Some(tensor), [outputs, inputs]) = (source.weight(module)?, shape) else {
        return Ok(None);
    };
    let saved = tensor.matrix(shape, "this base model")?;
    let base = source.base.rows(module, shape, 0..outputs)?;
    let changed = saved.changed_rows(&base);
    let rank = changed.len();
    if rank == 0 {
        return Ok(None);
    }
    if rank > MAX_RANK || source.saved.get(module, Role::A).is_some() {
        return Err(AdapterError::OnlyAsBaseModel(format!(
            "tensor `{}` replaces a router, which must then have no LoRA, and at most {MAX_RANK} changed rows; train it with LoRA alone, or {MERGE_INTO_BASE}",
            tensor.name()
        )));
    }
    let (mut a, mut b) = (Vec::new(), vec![0.0; outputs * rank]);
    for (index, output) in changed.into_iter().enumerate() {
        let elements = saved.row(output).zip(base.row(output));
        a.extend(elements.map(|(saved, base)| saved - base));
        b[output * rank + index] = 1.0;
    }
    Ok(Some(LoraPair {
        a: HostMatrix::from_f32(rank, inputs, &a),
        b: HostMatrix::from_f32(outputs, rank, &b),
        scale: 1.0,
        first_output: 0,
    }))
}
