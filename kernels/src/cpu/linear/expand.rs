//! The second half of SGMV: an adapter's changes to a block of the base product.

use std::ops::Range;

use crate::Affine;
use crate::cpu::adapter::{Adapter, PackedLinear};
use crate::cpu::grid::{Grid, GridMut};
use crate::cpu::isa::{Isa, to_operands};
use crate::cpu::math::LANES;
use crate::cpu::memory::Scratch;
use crate::cpu::multiply::Bf16Weights;
use crate::cpu::prefetch::Prefetcher;

/// Applies `layer` to `y`, whose columns start with the base product's `panels`.
pub(in crate::cpu) fn apply_update<I: Isa>(
    isa: I,
    adapter: &Adapter,
    layer: &PackedLinear,
    panels: Range<usize>,
    shrunk: Grid<'_, f32>,
    mut y: GridMut<'_, f32>,
    scratch: &mut Scratch,
) {
    let mut y = y.columns_mut(0..panels.len() * LANES);
    replace_and_rescale(layer, &panels, shrunk, &mut y);
    expand(isa, adapter, layer, &panels, shrunk, y, scratch);
}

/// Applies the parts of an update that are not low-rank.
fn replace_and_rescale(
    layer: &PackedLinear,
    panels: &Range<usize>,
    shrunk: Grid<'_, f32>,
    y: &mut GridMut<'_, f32>,
) {
    let (start, end) = (panels.start * LANES, panels.end * LANES);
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

/// `y += (scale · shrunk) · Bᵀ`, for each update that reaches into `panels`.
fn expand<I: Isa>(
    isa: I,
    adapter: &Adapter,
    layer: &PackedLinear,
    panels: &Range<usize>,
    shrunk: Grid<'_, f32>,
    mut y: GridMut<'_, f32>,
    scratch: &mut Scratch,
) {
    for update in &layer.updates {
        let Range { start: first, end } = update.overlap(panels);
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
        let y = y.columns_mut((first - panels.start) * LANES..(end - panels.start) * LANES);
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
