//! The second half of SGMV: an adapter's changes to a block of the base product.

use std::ops::Range;

use super::blocks::Block;
use crate::Affine;
use crate::cpu::adapter::{Adapter, PackedLinear};
use crate::cpu::grid::{Grid, GridMut};
use crate::cpu::isa::{Isa, to_operands};
use crate::cpu::math::LANES;
use crate::cpu::memory::Scratch;
use crate::cpu::multiply::Bf16Weights;
use crate::cpu::prefetch::Prefetcher;

/// Applies the parts of an update that are not low-rank, within `block`.
pub(super) fn replace_and_rescale(
    layer: &PackedLinear,
    block: &Block,
    shrunk: Grid<'_, f32>,
    y: &mut GridMut<'_, f32>,
) {
    let Range { start, end } = block.columns();
    let (outputs, first_column) = &layer.replaced;
    let before = |column: usize| outputs.partition_point(|&output| (output as usize) < column);
    let replaced = before(start)..before(end);
    for row in 0..y.rows() {
        let y = y.row(row);
        for index in replaced.clone() {
            y[outputs[index] as usize - start] = shrunk.from(row, *first_column).values[index];
        }
        if let Some(Affine { gain, shift }) = &layer.affine {
            for (y, (gain, shift)) in y.iter_mut().zip(gain.iter().zip(shift).skip(start)) {
                *y = if *gain == 0.0 {
                    *shift
                } else {
                    gain * *y + shift
                };
            }
        }
    }
}

/// `y += (scale · shrunk) · Bᵀ`, for each update that reaches into `block`.
pub(super) fn expand<I: Isa>(
    isa: I,
    adapter: &Adapter,
    layer: &PackedLinear,
    block: &Block,
    shrunk: Grid<'_, f32>,
    mut y: GridMut<'_, f32>,
    scratch: &mut Scratch,
) {
    for update in &layer.updates {
        let first = block.panels.start.max(update.first_panel);
        let end = block.panels.end.min(update.first_panel + update.b.panels);
        if first >= end {
            continue;
        }
        let stride = 2 * update.b.depth;
        let scaled = scratch.take::<I::Operand>(y.rows() * stride);
        isa.vectorize(
            #[inline(always)]
            || {
                for (row, out) in scaled.chunks_mut(stride).enumerate() {
                    to_operands(
                        &shrunk.from(row, 0).values[update.ranks.clone()],
                        update.scale,
                        out,
                    );
                }
            },
        );
        let y =
            y.columns_mut((first - block.panels.start) * LANES..(end - block.panels.start) * LANES);
        let b = update.b.within(adapter.lines(), first - update.first_panel);
        b.multiply::<I, Bf16Weights>(
            isa,
            Grid {
                values: scaled,
                stride,
            },
            y,
            true,
            &mut Prefetcher::default(),
        );
    }
}
