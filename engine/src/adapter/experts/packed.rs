//! Unpacks an A and a B that hold the LoRA of all E experts, at rank r.
//!
//! | Saved by | A | B |
//! | --- | --- | --- |
//! | peft | `[E·r, inputs]`, expert by expert | `[outputs, r·E]`, where the expert varies fastest |
//! | Unsloth's `grouped_by_expert` | The same | `[outputs, E·r]`, expert by expert |
//! | Tinker | `[E, r, inputs]` | `[E, outputs, r]`. One of the two may have 1 for E, and be shared. |
//!
//! In the first two, inputs and outputs may be *swapped*: peft before 0.19 took every fused weight for
//! `[E, inputs, outputs]`, so on the usual `[E, outputs, inputs]` its `B A` is the update's transpose.

use std::iter::zip;

use loraloom_kernels::{Dtype, HostMatrix};

use super::ExpertStack;
use crate::adapter::bind::Source;
use crate::adapter::config::{AdapterConfig, CONFIG_FILE};
use crate::adapter::lora::Lora;
use crate::adapter::matrices::split_rows;
use crate::adapter::names::Role;
use crate::adapter::report::Report;
use crate::adapter::state_dict::{StateDict, Tensor};
use crate::adapter::{AdapterError, Result};
use crate::model::Layout;

/// Whether this adapter's inputs and outputs are swapped. Any adapted matrix that is not square shows
/// it, and otherwise the version of peft decides.
pub(in crate::adapter) fn are_swapped(
    config: &AdapterConfig,
    saved: &StateDict,
    layout: &Layout,
) -> bool {
    let by_shape = ExpertStack::all(layout).find_map(|experts| {
        let shape = experts.stack.shape;
        let a = saved.get(&experts.name(experts.tensors.fused), Role::A)?;
        (shape.inputs != shape.outputs).then(|| a.shape().last() == Some(&shape.outputs))
    });
    let by_version = || ExpertStack::all(layout).any(|it| config.packing.swaps(it));
    by_shape.unwrap_or_else(by_version)
}

/// Every expert's LoRA on the projection `name`, or none if the adapter has no such A and B.
pub(super) fn read(
    source: &Source,
    experts: ExpertStack,
    name: &str,
    [outputs, inputs]: [usize; 2],
    report: &mut Report,
) -> Result<Vec<Lora>> {
    let Some((rank, scale)) = source.loras.rank_and_scale(name) else {
        return Ok(Vec::new());
    };
    if source.config.use_dora || source.config.lora_bias {
        return Err(AdapterError::Config(format!(
            "{CONFIG_FILE} sets `use_dora` or `lora_bias`, which peft cannot apply to the fused experts `{name}`; restore the file that training saved"
        )));
    }
    let count = experts.stack.shape.count;
    let needed_by = format!("this base model, with {count} experts at the config's rank {rank},");
    let a = Lora::tensor(source, name, Role::A)?;
    let b = Lora::tensor(source, name, Role::B)?;
    let is_flat = a.shape().len() != 3;
    let is_swapped = is_flat && source.experts_are_swapped;
    let (a, b) = if is_flat {
        let [outputs, inputs] = match is_swapped {
            true => [inputs, outputs],
            false => [outputs, inputs],
        };
        let is_grouped = (source.config.packing).groups_b(experts.tensors.fused)?;
        let a = a.matrix([count * rank, inputs], &needed_by)?;
        let b = b.matrix([outputs, count * rank], &needed_by)?;
        (split_rows(&a, count), split_columns(&b, count, is_grouped))
    } else {
        let shares_a = a.shape()[0] == 1;
        let shares_b = !shares_a && b.shape().first() == Some(&1);
        (
            unstack(a, [count, rank, inputs], shares_a, &needed_by)?,
            unstack(b, [count, outputs, rank], shares_b, &needed_by)?,
        )
    };
    let mut loras = Vec::from_iter(zip(a, b).map(|(a, b)| Lora::plain(a, b, scale)));
    report.experts(name, &loras);
    if is_swapped {
        for lora in &mut loras {
            (lora.a, lora.b) = (lora.b.transposed(), lora.a.transposed());
        }
    }
    Ok(loras)
}

fn unstack(
    tensor: Tensor,
    [count, rows, columns]: [usize; 3],
    is_shared: bool,
    needed_by: &str,
) -> Result<Vec<HostMatrix>> {
    Ok(match is_shared {
        true => vec![tensor.whole(&[1, rows, columns], needed_by)?; count],
        false => split_rows(&tensor.whole(&[count, rows, columns], needed_by)?, count),
    })
}

/// Gives each of `count` experts its columns of `b`: adjacent ones, or every `count`th.
fn split_columns(b: &HostMatrix, count: usize, is_grouped: bool) -> Vec<HostMatrix> {
    let rank = b.columns() / count;
    let strides = if is_grouped { [rank, 1] } else { [1, count] };
    let parts = match b.dtype() {
        Dtype::Bf16 | Dtype::F16 => deal_elements::<2>(b, count, strides),
        Dtype::F32 => deal_elements::<4>(b, count, strides),
    };
    let matrix = |bytes| HostMatrix::new(b.dtype(), b.rows(), rank, bytes);
    parts.into_iter().map(matrix).collect()
}

/// Goes row by row, so that `b` is read from memory once, however many experts there are.
fn deal_elements<const BYTES: usize>(
    b: &HostMatrix,
    count: usize,
    [expert_stride, rank_stride]: [usize; 2],
) -> Vec<Vec<u8>> {
    let rank = b.columns() / count;
    let mut parts = Vec::from_iter((0..count).map(|_| Vec::with_capacity(b.rows() * rank)));
    for row in 0..b.rows() {
        let (elements, _) = b.row_bytes(row).as_chunks::<BYTES>();
        for (expert, part) in parts.iter_mut().enumerate() {
            let column = |index| expert * expert_stride + index * rank_stride;
            part.extend((0..rank).map(|index| elements[column(index)]));
        }
    }
    parts.into_iter().map(Vec::into_flattened).collect()
}
