//! The arithmetic that prepares an adapter's weights on the host, whatever the device.

use std::num::NonZeroUsize;
use std::ops::Range;

use half::{bf16, f16};

use crate::{Dtype, HostMatrix};

/// Below this many multiplications, starting a thread costs more than it saves.
const WORK_FOR_A_THREAD: usize = 1 << 24;

/// The Euclidean norms of a matrix's rows, and of its columns.
pub struct Norms {
    pub rows: Vec<f32>,
    pub columns: Vec<f32>,
}

impl HostMatrix {
    /// Stacks the given row of each matrix. Rows of mixed types become f32.
    pub fn gather(rows: &[(&Self, usize)], columns: usize) -> Self {
        let dtype = rows.first().map_or(Dtype::F32, |(from, _)| from.dtype());
        if rows.iter().all(|(from, _)| from.dtype() == dtype) {
            let parts: Vec<_> = rows
                .iter()
                .map(|&(from, row)| from.row_bytes(row))
                .collect();
            return Self::new(dtype, rows.len(), columns, parts.concat());
        }
        let values: Vec<_> = rows.iter().flat_map(|&(from, row)| from.row(row)).collect();
        Self::from_f32(rows.len(), columns, &values)
    }

    /// The matrix of just these `columns`.
    pub fn into_columns(self, columns: Range<usize>) -> Self {
        if columns == (0..self.columns()) {
            return self;
        }
        let size = self.dtype().bytes();
        let part = |row| &self.row_bytes(row)[columns.start * size..columns.end * size];
        let bytes = (0..self.rows()).flat_map(part).copied().collect();
        Self::new(self.dtype(), self.rows(), columns.len(), bytes)
    }

    pub fn transposed(&self) -> Self {
        let (rows, size) = (self.rows(), self.dtype().bytes());
        let mut bytes = vec![0; rows * self.columns() * size];
        for row in 0..rows {
            for (column, element) in self.row_bytes(row).chunks_exact(size).enumerate() {
                bytes[(column * rows + row) * size..][..size].copy_from_slice(element);
            }
        }
        Self::new(self.dtype(), self.columns(), rows, bytes)
    }

    /// Each row times its gain, in f32.
    pub fn scaled_by_row(&self, gains: &[f32]) -> Self {
        let mut values = self.to_f32();
        for (row, gain) in values.chunks_exact_mut(self.columns()).zip(gains) {
            row.iter_mut().for_each(|value| *value *= gain);
        }
        Self::from_f32(self.rows(), self.columns(), &values)
    }

    /// The rows that are not `original`'s, nor those rounded to bf16 or f16, as loading a model
    /// for training rounds them. Rows that `original` lacks count too.
    pub fn changed_rows(&self, original: &Self) -> Vec<usize> {
        let is_kept = |row: usize| {
            let pairs = || self.row(row).zip(original.row(row));
            (self.dtype() == original.dtype() && self.row_bytes(row) == original.row_bytes(row))
                || pairs().all(|(new, old)| new == old)
                || pairs().all(|(new, old)| new == bf16::from_f32(old).to_f32())
                || pairs().all(|(new, old)| new == f16::from_f32(old).to_f32())
        };
        (0..self.rows())
            .filter(|&row| row >= original.rows() || !is_kept(row))
            .collect()
    }

    /// `out += scale · self[row]`
    pub fn add_row_to(&self, row: usize, scale: f32, out: &mut [f32]) {
        for (out, value) in out.iter_mut().zip(self.row(row)) {
            *out += scale * value;
        }
    }

    /// `out += scale · self[row] · right`, where `right` is `[self.columns(), out.len()]`.
    pub fn add_product_to(&self, row: usize, right: &[f32], scale: f32, out: &mut [f32]) {
        for (factor, right) in self.row(row).zip(right.chunks_exact(out.len())) {
            let factor = scale * factor;
            for (out, value) in out.iter_mut().zip(right) {
                *out += factor * value;
            }
        }
    }

    /// The norms of `self + scale · left · right`, over as many rows as `left` has.
    pub fn updated_norms(&self, left: &Self, right: &Self, scale: f32) -> Norms {
        let work = left.rows() * right.rows() * right.columns();
        // Half of the cores are left to the requests that are running.
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let threads = (work / WORK_FOR_A_THREAD).clamp(1, cores.div_ceil(2));
        self.updated_norms_on(threads, left, right, scale)
    }

    fn updated_norms_on(&self, threads: usize, left: &Self, right: &Self, scale: f32) -> Norms {
        let (rows, right) = (left.rows(), &right.to_f32());
        let share = |index: usize| rows * index / threads..rows * (index + 1) / threads;
        let squares = |index| self.updated_squares(share(index), left, right, scale);
        let (mut by_row, mut by_column) = (Vec::new(), vec![0.0; self.columns()]);
        std::thread::scope(|scope| {
            let others: Vec<_> = (1..threads)
                .map(|index| scope.spawn(move || squares(index)))
                .collect();
            let others = others.into_iter().map(|thread| {
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            for (rows, columns) in std::iter::once(squares(0)).chain(others) {
                by_row.extend(rows);
                by_column
                    .iter_mut()
                    .zip(columns)
                    .for_each(|(sum, part)| *sum += part);
            }
        });
        let roots = |sums: Vec<f64>| sums.into_iter().map(|sum| sum.sqrt() as f32).collect();
        Norms {
            rows: roots(by_row),
            columns: roots(by_column),
        }
    }

    /// Sums of squares by row and by column. A column may have 260,000 terms, too many for f32.
    fn updated_squares(
        &self,
        rows: Range<usize>,
        left: &Self,
        right: &[f32],
        scale: f32,
    ) -> (Vec<f64>, Vec<f64>) {
        let (mut values, mut by_column) = (vec![0.0; self.columns()], vec![0.0; self.columns()]);
        let by_row = rows.map(|row| {
            values.fill(0.0);
            self.add_row_to(row, 1.0, &mut values);
            left.add_product_to(row, right, scale, &mut values);
            let mut sum = 0.0;
            for (column, &value) in by_column.iter_mut().zip(&values) {
                let square = f64::from(value) * f64::from(value);
                *column += square;
                sum += square;
            }
            sum
        });
        (by_row.collect(), by_column)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn norms_are_the_same_on_any_number_of_threads() {
        // The sum is [[3, 4], [0, 3], [4, 0]], and the weight's last row is left out.
        let weight = HostMatrix::from_f32(4, 2, &[1.0, 0.0, 0.0, 3.0, 6.0, 4.0, 9.0, 9.0]);
        let left = HostMatrix::from_f32(3, 1, &[1.0, 0.0, -1.0]);
        let right = HostMatrix::from_f32(1, 2, &[1.0, 2.0]);
        for threads in 1..=4 {
            let norms = weight.updated_norms_on(threads, &left, &right, 2.0);
            assert_eq!(
                (norms.rows, norms.columns),
                (vec![5.0, 3.0, 4.0], vec![5.0, 5.0])
            );
        }
    }
}
