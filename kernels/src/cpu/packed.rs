//! Weights in the order that the micro-kernel reads them.
//!
//! Outputs go in groups of four panels. A group holds, for each step in turn, one line of each of
//! its panels, so a product reads the whole matrix as one sequential stream. The last group may be
//! narrower, and padding is zero.

use std::ops::Range;

use bytemuck::Pod;

use super::grid::{Grid, GridMut, split};
use super::isa::{Isa, Line};
use super::math::{Bf16, LANES, to_bf16};
use super::multiply::{Format, Panels, multiply};
use super::prefetch::{Prefetcher, Span};
use crate::{Dtype, HostMatrix};

pub(super) const GROUP_PANELS: usize = 4;
/// Steps in one pass, so that a block of activations and a group of weights share L2.
const BLOCK_DEPTH: usize = 384;
/// Up to this depth, one group is too little work for a call of the micro-kernel, so several share
/// one.
const SHALLOW: usize = 32;
const MAX_PANELS: usize = 8 * GROUP_PANELS;
/// How far ahead to prefetch: far enough to cover the latency of memory, and near enough for L1 to
/// hold.
const LOOKAHEAD: usize = 24;

/// Where one matrix lies within a run of lines.
#[derive(Debug, Clone, Copy)]
pub(super) struct Packed {
    start: usize,
    pub(super) panels: usize,
    /// Steps: each takes four bytes of an output's weights.
    pub(super) depth: usize,
}

impl Packed {
    /// For weights of type `W`.
    pub(super) fn new<W>(start: usize, outputs: usize, inputs: usize) -> Self {
        Self {
            start,
            panels: outputs.div_ceil(LANES),
            depth: (inputs * size_of::<W>()).div_ceil(4),
        }
    }

    pub(super) fn end(&self) -> usize {
        self.start + self.panels * self.depth
    }

    pub(super) fn lines(&self) -> Range<usize> {
        self.start..self.end()
    }

    /// The lines of the groups that hold `panels`.
    pub(super) fn lines_of(&self, panels: Range<usize>) -> Range<usize> {
        let first = panels.start - panels.start % GROUP_PANELS;
        let end = self.panels.min(panels.end.next_multiple_of(GROUP_PANELS));
        self.start + first * self.depth..self.start + end * self.depth
    }

    /// A panel's first line, and the distance between its lines.
    #[inline(always)]
    fn locate(&self, panel: usize) -> (usize, usize) {
        let group = panel - panel % GROUP_PANELS;
        (
            self.start + group * self.depth + panel - group,
            GROUP_PANELS.min(self.panels - group),
        )
    }

    /// Calls `write_row` for each of `outputs` in turn, with zeros to overwrite.
    pub(super) fn fill<W: Pod>(
        &self,
        lines: &mut [Line],
        outputs: Range<usize>,
        mut write_row: impl FnMut(&mut [W]),
    ) {
        // A panel at a time, so that each line is written once.
        let mut staged = vec![0u32; LANES * self.depth];
        for panel in outputs.start / LANES..outputs.end.div_ceil(LANES) {
            let start = panel * LANES;
            let lanes = outputs.start.saturating_sub(start)..LANES.min(outputs.end - start);
            staged.fill(0);
            for lane in lanes.clone() {
                let row = &mut staged[lane * self.depth..][..self.depth];
                write_row(bytemuck::cast_slice_mut(row));
            }
            let (first, stride) = self.locate(panel);
            let rows: [&[u32]; LANES] =
                std::array::from_fn(|lane| &staged[lane * self.depth..][..self.depth]);
            for step in 0..self.depth {
                let words: [u32; LANES] = std::array::from_fn(|lane| rows[lane][step]);
                let (line, new): (_, Line) =
                    (&mut lines[first + step * stride], bytemuck::cast(words));
                match lanes.len() {
                    LANES => *line = new,
                    _ => line[lanes.clone()].copy_from_slice(&new[lanes.clone()]),
                }
            }
        }
    }

    /// Writes `parts`, stacked, after `skip` outputs of zeros.
    pub(super) fn fill_bf16<'a>(
        &self,
        lines: &mut [Line],
        skip: usize,
        parts: impl IntoIterator<Item = &'a HostMatrix>,
    ) {
        let rows = parts
            .into_iter()
            .flat_map(|part| (0..part.rows()).map(move |row| (part, row)));
        let mut rows = std::iter::repeat_n(None, skip).chain(rows.map(Some));
        self.fill(lines, 0..self.panels * LANES, |out| {
            if let Some((part, row)) = rows.next().flatten() {
                round_row(part, row, out);
            }
        });
    }

    /// One output's weights, which is how a tied head serves as the embedding table.
    pub(super) fn row<'a, W: Pod>(
        &self,
        lines: &'a [Line],
        output: usize,
    ) -> impl Iterator<Item = &'a W> {
        assert!(output < self.panels * LANES);
        let (first, stride) = self.locate(output / LANES);
        let steps = lines[first..].iter().step_by(stride).take(self.depth);
        steps.flat_map(move |line| bytemuck::cast_slice(&line[output % LANES]))
    }

    /// The panels from `panel` up to `end` that go into one product.
    #[inline(always)]
    fn panels_for_product(&self, panel: usize, end: usize) -> Range<usize> {
        let group = panel - panel % GROUP_PANELS;
        let whole_groups = self.panels - self.panels % GROUP_PANELS;
        let last = match self.depth <= SHALLOW && panel < whole_groups {
            true => whole_groups.min(group + MAX_PANELS),
            false => group + GROUP_PANELS,
        };
        panel..last.min(end)
    }

    pub(super) fn within(self, lines: &[Line], first_panel: usize) -> Outputs<'_> {
        Outputs {
            packed: self,
            lines,
            first_panel,
        }
    }
}

/// A packed matrix's outputs, from one panel on.
pub(super) struct Outputs<'a> {
    packed: Packed,
    lines: &'a [Line],
    first_panel: usize,
}

impl Outputs<'_> {
    /// `y = x · Wᵀ` or `y += x · Wᵀ`, for as many outputs as `y` has columns.
    pub(super) fn multiply<I: Isa, F: Format<I>>(
        self,
        isa: I,
        x: Grid<'_, F::Input>,
        mut y: GridMut<'_, f32>,
        accumulate: bool,
        prefetcher: &mut Prefetcher<'_>,
    ) {
        let Self {
            packed,
            lines,
            first_panel,
        } = self;
        let (mut panel, end) = (first_panel, first_panel + y.columns() / LANES);
        let mut starts = [0; MAX_PANELS];
        while panel < end {
            let panels = packed.panels_for_product(panel, end);
            let starts = &mut starts[..panels.len()];
            for (start, panel) in starts.iter_mut().zip(panels.clone()) {
                *start = packed.locate(panel).0;
            }
            let step_stride = packed.locate(panel).1;
            let columns = (panels.start - first_panel) * LANES..(panels.end - first_panel) * LANES;
            let blocks = 0..packed.depth.div_ceil(F::BLOCK_STEPS);
            for blocks in split(blocks, BLOCK_DEPTH / F::BLOCK_STEPS) {
                let first = blocks.start * F::BLOCK_STEPS;
                let depth = packed.depth.min(blocks.end * F::BLOCK_STEPS) - first;
                let lines = &lines[first * step_stride..];
                let later = lines
                    .get(starts[0] + depth * step_stride..)
                    .unwrap_or_default();
                prefetcher.weights = Span::of(&later[..later.len().min(depth * GROUP_PANELS)]);
                let block = Panels {
                    lines,
                    starts,
                    depth,
                    step_stride,
                    runs: &[0],
                    run_stride: 0,
                    lookahead: LOOKAHEAD,
                };
                let (x, y) = (x.from(0, F::inputs(first)), y.columns_mut(columns.clone()));
                multiply::<I, F>(isa, x, &block, y, accumulate || first > 0, prefetcher);
            }
            panel = panels.end;
        }
    }
}

pub(super) fn round_row(matrix: &HostMatrix, row: usize, out: &mut [Bf16]) {
    if matrix.dtype() == Dtype::Bf16 {
        for (out, bytes) in out.iter_mut().zip(matrix.row_bytes(row).as_chunks().0) {
            *out = Bf16::from_le_bytes(*bytes);
        }
    } else {
        for (out, value) in out.iter_mut().zip(matrix.row(row)) {
            *out = to_bf16(value);
        }
    }
}
