//! Weights rounded to 8 bits, before a back end gives them its own layout.

use crate::HostMatrix;

/// A row-major `[outputs, inputs]` weight, where `weight[o][i] ≈ scales[o] · row(o)[i]`.
#[derive(Debug, Clone)]
pub struct Int8Matrix {
    columns: usize,
    /// From -127 to 127.
    values: Vec<i8>,
    scales: Vec<f32>,
}

impl Int8Matrix {
    /// Stacks `parts`, which have equal column counts. It needs no calibration data, so an adapter
    /// that moves the activations far from the base model's loses nothing more than the base does.
    pub fn quantize(parts: &[HostMatrix]) -> Self {
        let (rows, columns) = (parts.iter().map(HostMatrix::rows).sum(), parts[0].columns());
        let mut values = vec![0; rows * columns];
        let mut scales = Vec::with_capacity(rows);
        let mut weights = vec![0.0; columns];
        let sources = parts
            .iter()
            .flat_map(|part| (0..part.rows()).map(move |row| (part, row)));
        for ((part, row), values) in sources.zip(values.chunks_exact_mut(columns)) {
            part.copy_row(row, &mut weights);
            let levels = Levels::spanning(&weights, i8::MAX.into());
            for (value, &weight) in values.iter_mut().zip(&weights) {
                *value = levels.nearest(weight) as i8;
            }
            scales.push(levels.step);
        }
        Self {
            columns,
            values,
            scales,
        }
    }

    pub(crate) fn append(&mut self, below: Self) {
        assert_eq!(self.columns, below.columns);
        self.values.extend(below.values);
        self.scales.extend(below.scales);
    }

    pub(crate) fn rows(&self) -> usize {
        self.scales.len()
    }

    pub(crate) fn columns(&self) -> usize {
        self.columns
    }

    pub(crate) fn row(&self, row: usize) -> &[i8] {
        &self.values[row * self.columns..][..self.columns]
    }

    pub(crate) fn scales(&self) -> &[f32] {
        &self.scales
    }
}

/// Adding this leaves the rounded integer in the low bits, with no branch and no libm.
const ROUND: f32 = 12_582_912.0;

/// To the nearest integer, for values below 2²².
#[inline(always)]
pub(crate) fn round(value: f32) -> f32 {
    value + ROUND - ROUND
}

/// NaN if any value is. It is never so small that its reciprocal overflows.
#[inline(always)]
pub(crate) fn largest_magnitude(values: &[f32]) -> f32 {
    // The bits of a magnitude sort as it does, with NaN last, and integer maxima vectorise.
    let magnitudes = values.iter().map(|value| value.abs().to_bits());
    f32::from_bits(magnitudes.fold(1e-30f32.to_bits(), u32::max))
}

/// Evenly spaced values on both sides of zero.
#[derive(Clone, Copy)]
pub(crate) struct Levels {
    /// Not finite if a value was not, so that rounding never hides an overflow.
    pub(crate) step: f32,
    per_unit: f32,
}

impl Levels {
    /// Puts the largest of `values` at level `±top`.
    #[inline(always)]
    pub(crate) fn spanning(values: &[f32], top: i32) -> Self {
        let largest = largest_magnitude(values);
        Self {
            step: largest * (1.0 / top as f32),
            per_unit: top as f32 / largest,
        }
    }

    #[inline(always)]
    pub(crate) fn nearest(self, value: f32) -> i32 {
        let bits = (value * self.per_unit + ROUND).to_bits();
        bits.wrapping_sub(ROUND.to_bits()) as i32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_is_rounded_to_its_own_scale() {
        let first = HostMatrix::from_f32(2, 3, &[1.0, -0.25, 0.003, 0.0, 0.0, 0.0]);
        let second = HostMatrix::from_f32(1, 3, &[-254.0, 2.9, 101.2]);
        let matrix = Int8Matrix::quantize(&[first, second]);
        assert_eq!(matrix.values, [127, -32, 0, 0, 0, 0, -127, 1, 51]);
        assert_eq!([matrix.scales[0], matrix.scales[2]], [1.0 / 127.0, 2.0]);
    }

    #[test]
    fn a_value_that_is_not_finite_spoils_its_scale() {
        for bad in [f32::NAN, f32::NEG_INFINITY] {
            assert!(!Levels::spanning(&[1.0, bad], 127).step.is_finite());
        }
    }
}
