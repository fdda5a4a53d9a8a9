//! The one micro-kernel, under the base GEMM, SGMV and both products of attention.
//!
//! Every output is a single running sum over the inputs in order. Tile shapes, blocking and
//! threads only choose which outputs are computed together, which is why a row's result never
//! depends on its batch.

use super::grid::{Grid, GridMut, split};
use super::isa::{Isa, Line};
use super::math::LANES;
use super::prefetch::{Prefetcher, Span};

pub(super) const TILE_ROWS: usize = 6;

/// How a format of weights is multiplied. A *step* takes one line of each panel.
pub(super) trait Format<I: Isa> {
    /// What a row of activations is made of.
    type Input: Copy;

    /// The panels of the widest tile that fits the registers, for 1 to 6 rows.
    const TILE_PANELS: [usize; TILE_ROWS];
    /// A sum may be interrupted only after a multiple of this many steps.
    const BLOCK_STEPS: usize;

    /// How many of a row's inputs its first `steps` steps read.
    fn inputs(steps: usize) -> usize;

    /// Adds `steps` steps to `sums`.
    ///
    /// # Safety
    /// `reader` must have `steps` lines of each panel and `inputs(steps)` of each row before it.
    unsafe fn add<const R: usize, const P: usize>(
        isa: I,
        sums: &mut [[I::Sums; P]; R],
        reader: &mut Reader<R, P>,
        steps: usize,
    );
}

/// A line holds two bf16 weights for each of its outputs.
pub(super) struct Bf16Weights;

impl<I: Isa> Format<I> for Bf16Weights {
    type Input = I::Operand;

    const TILE_PANELS: [usize; TILE_ROWS] = I::TILE_PANELS;
    const BLOCK_STEPS: usize = 1;

    fn inputs(steps: usize) -> usize {
        2 * steps
    }

    #[inline(always)]
    unsafe fn add<const R: usize, const P: usize>(
        isa: I,
        sums: &mut [[I::Sums; P]; R],
        reader: &mut Reader<R, P>,
        steps: usize,
    ) {
        for _ in 0..steps {
            // SAFETY: the caller vouches for a pair of inputs and a line for each step.
            let (pairs, lines) = unsafe { (reader.inputs(), reader.lines(isa)) };
            isa.multiply_add(sums, pairs, lines);
        }
    }
}

/// Panels of weights, each for 16 outputs. At step `run * depth + step`, panel `p` has the line
/// `lines[starts[p] + runs[run] * run_stride + step * step_stride]`.
pub(super) struct Panels<'a> {
    pub(super) lines: &'a [Line],
    pub(super) starts: &'a [usize],
    pub(super) depth: usize,
    pub(super) step_stride: usize,
    /// The KV pages that attention's values lie in. A matrix is the single run `[0]`.
    pub(super) runs: &'a [u32],
    pub(super) run_stride: usize,
    /// Each read prefetches the line that lies this far on.
    pub(super) lookahead: usize,
}

/// `y = x · panels`, or `y += x · panels`, for every row of `y`, which has 16 columns a panel.
#[inline]
pub(super) fn multiply<I: Isa, F: Format<I>>(
    isa: I,
    x: Grid<'_, F::Input>,
    panels: &Panels<'_>,
    mut y: GridMut<'_, f32>,
    accumulate: bool,
    prefetcher: &mut Prefetcher<'_>,
) {
    let (rows, count) = (y.rows(), panels.starts.len());
    assert!(rows > 0 && panels.depth > 0 && y.columns() == count * LANES);
    assert!((rows - 1) * x.stride + F::inputs(panels.depth) * panels.runs.len() <= x.values.len());
    let last_run = panels.runs.iter().max().map_or(0, |&run| run as usize);
    let last_line = panels.starts.iter().max().map_or(0, |&start| start)
        + last_run * panels.run_stride
        + (panels.depth - 1) * panels.step_stride;
    assert!(last_line < panels.lines.len());

    let (y, y_stride) = y.raw_parts();
    for rows in split(0..rows, TILE_ROWS) {
        let strip = |starts, first: usize| Strip {
            x: x.values[rows.start * x.stride..].as_ptr().cast(),
            x_stride: x.stride * size_of::<F::Input>(),
            panels,
            starts,
            y: y.wrapping_add(rows.start * y_stride + first * LANES),
            y_stride,
            accumulate,
        };
        let widest = F::TILE_PANELS[rows.len() - 1];
        debug_assert!(widest.is_power_of_two());
        let (whole, rest) = panels.starts.split_at(count & !(widest - 1));
        for (starts, first, width) in [(whole, 0, widest), (rest, whole.len(), rest.len())] {
            if !starts.is_empty() {
                // SAFETY: the asserts above bound `x` and the lines for all rows and panels, and
                // the strip's part of `y` lies in a rectangle that we hold exclusively.
                unsafe { strip(starts, first).run::<I, F>(isa, rows.len(), width, prefetcher) };
            }
        }
    }
}

/// A tile's cursor into its inputs and weights.
pub(super) struct Reader<const R: usize, const P: usize> {
    x: *const u8,
    /// In bytes.
    x_stride: usize,
    line: *const Line,
    starts: [usize; P],
    step_stride: usize,
    lookahead: usize,
    /// The next address that [`Prefetcher`] wants, and the bytes from it to the one after.
    far: (*const Line, usize),
}

impl<const R: usize, const P: usize> Reader<R, P> {
    /// Prefetches for [`Prefetcher`] in each step. With few rows, memory bandwidth is already the
    /// limit.
    const FAR_HINTS: usize = if R > TILE_ROWS / 2 { P.div_ceil(2) } else { 0 };

    /// The next `T` of each row.
    ///
    /// # Safety
    /// Each row must have an aligned `T` there, which outlives `'a`.
    #[inline(always)]
    pub(super) unsafe fn inputs<'a, T>(&mut self) -> [&'a T; R] {
        // SAFETY: the caller's promise.
        let inputs = std::array::from_fn(|r| unsafe { &*self.x.add(r * self.x_stride).cast() });
        self.x = self.x.wrapping_add(size_of::<T>());
        inputs
    }

    /// The next line of each panel.
    ///
    /// # Safety
    /// Each panel must have one, which outlives `'a`.
    #[inline(always)]
    pub(super) unsafe fn lines<'a>(&mut self, isa: impl Isa) -> [&'a Line; P] {
        // SAFETY: the caller's promise.
        let lines = std::array::from_fn(|p| unsafe { &*self.line.add(self.starts[p]) });
        for start in self.starts {
            isa.prefetch_near(self.line.wrapping_add(start + self.lookahead));
        }
        for _ in 0..Self::FAR_HINTS {
            isa.prefetch_far(self.far.0);
            self.far.0 = self.far.0.wrapping_byte_add(self.far.1);
        }
        self.line = self.line.wrapping_add(self.step_stride);
        lines
    }
}

/// Tiles of one shape, side by side. A tile is the outputs that stay in registers together.
struct Strip<'a> {
    x: *const u8,
    x_stride: usize,
    panels: &'a Panels<'a>,
    starts: &'a [usize],
    y: *mut f32,
    y_stride: usize,
    accumulate: bool,
}

impl Strip<'_> {
    /// # Safety
    /// For `rows` rows and each of `starts`, every input and line that [`Panels`] describes must be
    /// readable, and 16 outputs must be writable and in use by nothing else.
    #[inline(always)]
    unsafe fn run<I: Isa, F: Format<I>>(
        &self,
        isa: I,
        rows: usize,
        width: usize,
        prefetcher: &mut Prefetcher<'_>,
    ) {
        macro_rules! shapes {
            ($($rows:literal)*) => {
                match rows {
                    $($rows => shapes!($rows, 1 2 3 4),)*
                    _ => unreachable!("a tile has 1 to 6 rows"),
                }
            };
            ($rows:literal, $($panels:literal)*) => {
                match width {
                    $($panels if const { $panels <= F::TILE_PANELS[$rows - 1] } => isa.vectorize(
                        #[inline(always)]
                        // SAFETY: the caller's promise, for this very shape.
                        || unsafe { self.run_tiles::<I, F, $rows, $panels>(isa, prefetcher) },
                    ),)*
                    _ => unreachable!("a tile is no wider than its instruction set allows"),
                }
            };
        }
        shapes!(1 2 3 4 5 6);
    }

    /// # Safety
    /// As for `run`, with `R` rows.
    #[inline(always)]
    unsafe fn run_tiles<I: Isa, F: Format<I>, const R: usize, const P: usize>(
        &self,
        isa: I,
        prefetcher: &mut Prefetcher<'_>,
    ) {
        let Panels { depth, runs, .. } = *self.panels;
        for (tile, &starts) in self.starts.as_chunks::<P>().0.iter().enumerate() {
            let output = |r: usize, p: usize| {
                self.y
                    .wrapping_add(r * self.y_stride + (tile * P + p) * LANES)
                    .cast::<[f32; LANES]>()
            };
            let mut sums = [[isa.load(&[0.0; LANES]); P]; R];
            if self.accumulate {
                for (r, sums) in sums.iter_mut().enumerate() {
                    for (p, sums) in sums.iter_mut().enumerate() {
                        // SAFETY: the caller lends us these 16 outputs.
                        *sums = isa.load(unsafe { &*output(r, p) });
                    }
                }
            }
            let mut reader = Reader {
                x: self.x,
                x_stride: self.x_stride,
                line: std::ptr::null(),
                starts,
                step_stride: self.panels.step_stride,
                lookahead: self.panels.lookahead,
                // With nothing to fetch, the hint stays on a cached line: cheaper than a branch.
                far: (self.x.cast(), 0),
            };
            let hints = depth * Reader::<R, P>::FAR_HINTS;
            if hints > 0
                && let Span { address, lines } = prefetcher.next(depth * P, hints)
                && lines > 0
            {
                let pace = (lines * size_of::<Line>()).div_ceil(hints);
                reader.far = (std::ptr::without_provenance(address), pace);
            }
            for &run in runs {
                let first = run as usize * self.panels.run_stride;
                reader.line = self.panels.lines.as_ptr().wrapping_add(first);
                // SAFETY: the caller vouches for this run's lines and inputs.
                unsafe { F::add::<R, P>(isa, &mut sums, &mut reader, depth) };
            }
            for (r, sums) in sums.iter().enumerate() {
                for (p, &sums) in sums.iter().enumerate() {
                    // SAFETY: the caller lends us these 16 outputs.
                    unsafe { *output(r, p) = isa.store(sums) };
                }
            }
        }
    }
}
