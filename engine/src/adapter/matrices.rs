//! Cuts and joins the matrices of low-rank updates.

use loraloom_kernels::{HostMatrix, LoraPair};

pub(super) fn rows(matrix: &HostMatrix, rows: impl IntoIterator<Item = usize>) -> HostMatrix {
    let rows = Vec::from_iter(rows.into_iter().map(|row| (matrix, row)));
    HostMatrix::gather(&rows, matrix.columns())
}

/// Cuts `matrix` into `count` equal runs of rows.
pub(super) fn split_rows(matrix: &HostMatrix, count: usize) -> Vec<HostMatrix> {
    let height = matrix.rows() / count;
    let run = |index| rows(matrix, index * height..(index + 1) * height);
    (0..count).map(run).collect()
}

/// The rows of `parts`, one after another. There is at least one part.
pub(super) fn stack_rows<'a>(parts: impl IntoIterator<Item = &'a HostMatrix>) -> HostMatrix {
    let own_rows = |part: &'a HostMatrix| (0..part.rows()).map(move |row| (part, row));
    let rows = Vec::from_iter(parts.into_iter().flat_map(own_rows));
    HostMatrix::gather(&rows, rows[0].0.columns())
}

/// The weighted sum of updates of the same outputs, at the sum of their ranks.
pub(super) fn concatenate(terms: &[(f32, &LoraPair)]) -> LoraPair {
    let a = stack_rows(terms.iter().map(|(_, pair)| &pair.a));
    // The largest factor stays outside B, which a back end rounds to 16 bits.
    let factors = terms.iter().map(|(weight, pair)| weight * pair.scale);
    let scale = factors.map(f32::abs).fold(f32::MIN_POSITIVE, f32::max);
    let (_, first) = terms[0];
    let mut b = Vec::with_capacity(first.b.rows() * a.rows());
    for output in 0..first.b.rows() {
        for (weight, pair) in terms {
            let gain = weight * pair.scale / scale;
            b.extend(pair.b.row(output).map(|value| gain * value));
        }
    }
    LoraPair {
        b: HostMatrix::from_f32(first.b.rows(), a.rows(), &b),
        a,
        scale,
        first_output: first.first_output,
    }
}
