//! Rounds 16-bit weights to int4 or FP8, as they load.
//!
//! Neither needs calibration data, so an adapter that moves the activations far from the base
//! model's loses nothing more than the base does. A weight that is not finite spoils its scale, so
//! that rounding never hides an overflow.

use half::bf16;

use crate::int8::{largest_magnitude, round};
use crate::{Code, Dtype, HostMatrix, QuantizedMatrix, Scheme, fp8};

const INT4_GROUP: usize = 64;
const INT4_TOP: f32 = 15.0;
/// The shares of a group's range that its levels may span. Clipping the extremes makes the steps
/// finer for all the rest.
const INT4_SPANS: [f32; 6] = [1.03, 1.0, 0.97, 0.94, 0.91, 0.88];

impl Scheme {
    /// That of [`QuantizedMatrix::int4`].
    pub const INT4: Self = Self {
        code: Code::Int4,
        group: INT4_GROUP,
        scales: Dtype::Bf16,
        has_zeros: true,
    };

    /// That of [`QuantizedMatrix::fp8`]: one scale for each row.
    pub fn fp8(columns: usize) -> Self {
        Self {
            code: Code::Fp8,
            group: columns.next_multiple_of(crate::MIN_GROUP),
            scales: Dtype::F32,
            has_zeros: false,
        }
    }
}

impl QuantizedMatrix {
    pub fn int4(floats: &HostMatrix) -> Self {
        let (rows, columns) = (floats.rows(), floats.columns());
        let (mut codes, mut scales, mut zeros) = (Vec::new(), Vec::new(), Vec::new());
        // The zeros that fill the last group are held exactly by any grid.
        let mut weights = vec![0.0; columns.next_multiple_of(INT4_GROUP)];
        for row in 0..rows {
            floats.copy_row(row, &mut weights);
            for group in weights.as_chunks().0 {
                let grid = Grid::best(group);
                let levels = group.map(|weight| grid.level(weight) as u8);
                codes.extend(
                    levels
                        .as_chunks()
                        .0
                        .iter()
                        .map(|[low, high]| low | high << 4),
                );
                scales.extend(bf16::from_f32(grid.step).to_le_bytes());
                zeros.push(grid.zero as u8);
            }
            codes.truncate((row + 1) * Code::Int4.row_bytes(columns));
        }
        let scales = HostMatrix::new(Dtype::Bf16, rows, Scheme::INT4.groups(columns), scales);
        Self::new(Scheme::INT4, columns, codes, scales, zeros)
    }

    pub fn fp8(floats: &HostMatrix) -> Self {
        let (rows, columns) = (floats.rows(), floats.columns());
        let (mut codes, mut scales) = (Vec::with_capacity(rows * columns), Vec::new());
        let mut weights = vec![0.0; columns];
        for row in 0..rows {
            floats.copy_row(row, &mut weights);
            let largest = largest_magnitude(&weights);
            let per_unit = fp8::MAX / largest;
            codes.extend(
                weights
                    .iter()
                    .map(|weight| fp8::from_f32(weight * per_unit)),
            );
            scales.push(largest / fp8::MAX);
        }
        let scales = HostMatrix::from_f32(rows, 1, &scales);
        Self::new(Scheme::fp8(columns), columns, codes, scales, Vec::new())
    }
}

/// Sixteen evenly spaced levels, one of which is zero.
#[derive(Clone, Copy)]
struct Grid {
    step: f32,
    per_unit: f32,
    zero: f32,
}

impl Grid {
    /// The one with the least squared error, in which large weights count for more. Left to itself,
    /// the search would clip the very weights that matter most.
    fn best(group: &[f32; INT4_GROUP]) -> Self {
        let largest = largest_magnitude(group);
        if !largest.is_finite() {
            return Self::new(largest, 0.0);
        }
        let low = group.iter().fold(0.0f32, |low, &it| low.min(it));
        let high = group.iter().fold(1e-30f32, |high, &it| high.max(it));
        let spread = (sum(|i| group[i].powi(2)) / INT4_GROUP as f32).sqrt();
        let grids = INT4_SPANS.map(|span| {
            let grid = Self::new(span * (high - low) / INT4_TOP, (high + low) / 2.0);
            let error = |i: usize| (spread + group[i].abs()) * grid.error(group[i]).powi(2);
            (sum(error), grid)
        });
        let best = grids.into_iter().min_by(|a, b| a.0.total_cmp(&b.0));
        best.expect("there are spans").1
    }

    fn new(step: f32, middle: f32) -> Self {
        let step = bf16::from_f32(step).to_f32();
        let zero = round(INT4_TOP / 2.0 - middle / step);
        Self {
            step,
            per_unit: 1.0 / step,
            zero: zero.clamp(0.0, INT4_TOP),
        }
    }

    #[inline(always)]
    fn level(self, weight: f32) -> f32 {
        round(weight * self.per_unit + self.zero).clamp(0.0, INT4_TOP)
    }

    #[inline(always)]
    fn error(self, weight: f32) -> f32 {
        self.step * (self.level(weight) - self.zero) - weight
    }
}

/// Of a term for each weight of a group. Separate running sums let the loop vectorise.
#[inline(always)]
fn sum(term: impl Fn(usize) -> f32) -> f32 {
    let mut sums = [0.0; 8];
    for first in (0..INT4_GROUP).step_by(sums.len()) {
        for (lane, sum) in sums.iter_mut().enumerate() {
            *sum += term(first + lane);
        }
    }
    sums.iter().sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_that_lie_on_a_grid_are_kept_exactly() {
        // Two groups with their own steps and zero points, the second short and of odd length.
        let first = (0..64).map(|i| (i % 16 - 3) as f32 * 0.25);
        let weights = Vec::from_iter(first.chain((0..17).map(|i| (i % 16 - 12) as f32 * 8.0)));
        let rows = [&weights[..], &[0.0; 81], &weights].concat();
        let matrix = QuantizedMatrix::int4(&HostMatrix::from_f32(3, 81, &rows));
        assert!((0..3).flat_map(|row| matrix.row(row)).eq(rows));

        let weights = [896.0, -3.5, 0.0, 1.0 / 256.0];
        let matrix = QuantizedMatrix::fp8(&HostMatrix::from_f32(1, 4, &weights));
        assert!(matrix.row(0).eq(weights));
    }

    #[test]
    fn a_weight_that_is_not_finite_spoils_its_scale() {
        for bad in [f32::NAN, f32::NEG_INFINITY] {
            let floats = HostMatrix::from_f32(1, 2, &[1.0, bad]);
            assert!(!QuantizedMatrix::int4(&floats).scales().is_finite());
            assert!(!QuantizedMatrix::fp8(&floats).scales().is_finite());
        }
    }
}
