//! Finds LoRA matrices that were saved only in part.
//!
//! A sharded run that does not gather its weights writes zeros for the other devices' shares: in a
//! block or interleaved, along either axis. Training leaves hardly any row or column exactly zero.

use loraloom_kernels::HostMatrix;

use super::BaseModel;
use super::lora::Lora;
use crate::model::Layout;

/// A matrix has a gap if one row or column in this many is zero, as when one shard of eight is lost.
const ONE_IN: usize = 8;

/// Describes the gap in `module`'s update, if it has one.
pub(super) fn find(base: &BaseModel, module: &str, Lora { a, b, .. }: &Lora) -> Option<String> {
    // It is A that starts at zero on an embedding.
    if let Some((name, _)) = [('B', b), ('A', a)].iter().find(|(_, it)| it.is_zero()) {
        return Some(format!("all of {name} is zero in `{module}`"));
    }
    let [mut a_rows, mut a_columns] = zero_lines(a);
    let [mut b_rows, mut b_columns] = zero_lines(b);
    // A rank that is zero on both sides only pads a smaller adapter.
    for (in_a, in_b) in a_rows.iter_mut().zip(&mut b_columns) {
        (*in_a, *in_b) = (*in_a && !*in_b, *in_b && !*in_a);
    }
    // The rows or columns of tokens that were not in the training data stay zero, and so do the rows
    // of experts that were never chosen.
    match module {
        Layout::EMBEDDING => a_columns.clear(),
        Layout::HEAD => b_rows.clear(),
        _ if base.is_router(module) => b_rows.clear(),
        _ => {}
    }
    let axes = [
        (b_rows, "rows", 'B'),
        (a_columns, "columns", 'A'),
        (a_rows, "rows", 'A'),
        (b_columns, "columns", 'B'),
    ];
    (axes.into_iter()).find_map(|(lines, kind, matrix)| describe(&lines, kind, matrix, module))
}

/// The same for the experts' updates of one projection. An expert that was never chosen keeps a B of
/// zeros, so a row of B counts only if it is zero for all of them.
pub(super) fn among_experts(module: &str, loras: &[Lora]) -> Option<String> {
    let is_zero_for_all = |row| (loras.iter()).all(|it| it.b.row(row).all(|value| value == 0.0));
    let b_rows = Vec::from_iter((0..loras[0].b.rows()).map(is_zero_for_all));
    let a_matrices = Vec::from_iter(loras.iter().map(|lora| lora.a.is_zero()));
    describe(&b_rows, "rows", 'B', module)
        .or_else(|| describe(&a_matrices, "experts' parts", 'A', module))
}

fn describe(are_zero: &[bool], kind: &str, matrix: char, module: &str) -> Option<String> {
    let zeros = are_zero.iter().filter(|&&is_zero| is_zero).count();
    let all = are_zero.len();
    (zeros > 0 && zeros >= all / ONE_IN)
        .then(|| format!("{zeros} of the {all} {kind} of {matrix} are zero in `{module}`"))
}

/// Whether each row is zero, and whether each column is. It stops early on a trained matrix.
fn zero_lines(matrix: &HostMatrix) -> [Vec<bool>; 2] {
    let rows = (0..matrix.rows()).map(|row| matrix.row(row).all(|value| value == 0.0));
    let mut columns = vec![true; matrix.columns()];
    for row in 0..matrix.rows() {
        if !columns.contains(&true) {
            break;
        }
        for (is_zero, value) in columns.iter_mut().zip(matrix.row(row)) {
            *is_zero &= value == 0.0;
        }
    }
    [rows.collect(), columns]
}
