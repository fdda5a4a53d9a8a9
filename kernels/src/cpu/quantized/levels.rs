//! A row of activations, in the form that quantised weights multiply.
//!
//! Each group is cut into *blocks*. For all codes but FP8, a block is rounded to 16-bit *levels* with
//! a scale of its own, and its sum is then an exact integer. That is finer than bf16, even where one
//! outlier takes up the block's whole range.

use bytemuck::{Pod, Zeroable};

use super::Strips;
use super::decoder::{largest_weight, units};
use crate::Code;
use crate::cpu::isa::vectors::{FP8_FACTOR, Vectors};
use crate::int8::Levels;

/// The most columns in a block.
pub(super) const BLOCK: usize = 128;

/// Comes before each block's levels.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    /// Turns the block's sum into a real number, but for the weights' scale.
    pub(super) scale: f32,
    /// What each unit of a zero point adds to the sum: minus the sum of the levels.
    pub(super) per_zero: f32,
}

pub(super) const HEADER_WORDS: usize = size_of::<Header>() / size_of::<u32>();

impl Strips {
    /// What a row takes once it is rounded.
    pub(in crate::cpu) fn row_words(&self) -> usize {
        let group = self.scheme.group;
        let blocks =
            self.columns / group * group.div_ceil(BLOCK) + (self.columns % group).div_ceil(BLOCK);
        blocks * HEADER_WORDS + self.words(self.columns)
    }

    #[inline(always)]
    fn words(&self, columns: usize) -> usize {
        match self.scheme.code {
            Code::Fp8 => columns,
            _ => columns / 2,
        }
    }

    #[inline(never)]
    pub(in crate::cpu) fn round_row(&self, isa: impl Vectors, x: &[f32], mut out: &mut [u32]) {
        let (code, group) = (self.scheme.code, self.scheme.group);
        // No block's sum may overflow. Only NF4 makes this less than 16 bits: 14, in groups of 64.
        let top = (i32::MAX / largest_weight(code) / group.min(BLOCK) as i32).min(i16::MAX.into());
        let (per_unit, mut gathered) = (1.0 / units(code), [0.0; BLOCK]);
        isa.vectorize(
            #[inline(always)]
            || {
                for start in (0..self.columns).step_by(group) {
                    let end = self.columns.min(start + group);
                    for first in (start..end).step_by(BLOCK) {
                        let values = self.gather(x, first, &mut gathered[..BLOCK.min(end - first)]);
                        let block = out.split_off_mut(..HEADER_WORDS + self.words(values.len()));
                        let block = block.expect("`row_words` counts every block");
                        let (header, words) = block.split_at_mut(HEADER_WORDS);
                        header.copy_from_slice(bytemuck::cast_slice(&[match code {
                            Code::Fp8 => keep_block(values, words),
                            _ => round_block(values, top, per_unit, words),
                        }]));
                    }
                }
            },
        );
    }

    /// The inputs of the `buffer.len()` columns from `first` on. A column that has none gets zero.
    #[inline(always)]
    fn gather<'a>(&self, x: &'a [f32], first: usize, buffer: &'a mut [f32]) -> &'a [f32] {
        if let (None, Some(values)) = (&self.order, x.get(first..first + buffer.len())) {
            return values;
        }
        buffer.fill(0.0);
        match &self.order {
            None => buffer[..x.len() - first].copy_from_slice(&x[first..]),
            Some(order) => {
                for (value, &input) in buffer.iter_mut().zip(&order[first..]) {
                    *value = x.get(input as usize).copied().unwrap_or(0.0);
                }
            }
        }
        buffer
    }
}

/// FP8 spans too many powers of two for integers, so its products are f32.
#[inline(always)]
fn keep_block(values: &[f32], out: &mut [u32]) -> Header {
    out.copy_from_slice(bytemuck::cast_slice(values));
    Header {
        scale: FP8_FACTOR,
        per_zero: 0.0,
    }
}

#[inline(always)]
fn round_block(values: &[f32], top: i32, per_unit: f32, out: &mut [u32]) -> Header {
    let levels = Levels::spanning(values, top);
    let mut total = 0i32;
    for (out, &value) in bytemuck::cast_slice_mut(out).iter_mut().zip(values) {
        let level = levels.nearest(value);
        total = total.wrapping_sub(level);
        *out = level as i16;
    }
    Header {
        scale: levels.step * per_unit,
        per_zero: total as f32,
    }
}
