//! A grouped product's tasks: gather, multiply, update and scatter.

use std::ops::Range;
use std::sync::Arc;

use super::routing::{Block, Routing, Slot};
use crate::cpu::adapter::{Adapter, PackedLinear};
use crate::cpu::grid::{Buffer, Grid, GridMut, stride_for};
use crate::cpu::isa::Isa;
use crate::cpu::linear::apply_update;
use crate::cpu::math::LANES;
use crate::cpu::memory::Scratch;
use crate::cpu::multiply::{Bf16Weights, TILE_ROWS};
use crate::cpu::operands::{Activations, gather_levels, gather_operands};
use crate::cpu::packed::GROUP_PANELS;
use crate::cpu::prefetch::{Prefetcher, Span};
use crate::cpu::{Cpu, Step};
use crate::{GroupedLinear, Segment};

/// With this many blocks for each thread, the threads finish nearly together although each task
/// takes a whole matrix.
const ENOUGH_BLOCKS: usize = 8;
/// With fewer blocks, the matrices are cut into about this many tasks for each thread.
const TASKS_PER_THREAD: usize = 32;

pub(super) struct Workspace {
    threads: Vec<TaskScratch>,
    shrunk: Scratch,
}

#[derive(Default)]
struct TaskScratch {
    operands: Scratch,
    levels: Scratch,
    sums: Scratch,
    padded_sums: Scratch,
    shrunk: Scratch,
    scaled: Scratch,
    upcoming: Vec<Span>,
}

impl Workspace {
    pub(super) fn new(threads: usize) -> Self {
        Self {
            threads: (0..threads).map(|_| TaskScratch::default()).collect(),
            shrunk: Scratch::default(),
        }
    }
}

pub(in crate::cpu) fn grouped_linear<I: Isa>(
    isa: I,
    step: &mut Step,
    linear: &GroupedLinear<'_, Cpu>,
    routing: &mut Routing,
    x: &Buffer,
    y: &mut Buffer,
) {
    let (pool, rows) = (&mut step.pool, step.batch.tokens.len());
    // No router sorts the slots of heads, whose order changes only with the number of rows.
    if routing.sorted.len() != rows * routing.slots_per_row {
        routing.sort(rows);
    }
    let (blocks, Workspace { threads, shrunk }) = (&routing.blocks, &mut routing.workspace);
    let outputs = linear.stack.shape.outputs;
    assert!(routing.slots_per_row * outputs <= y.width);
    let segments = &step.batch.segments[..];
    let stacks = (segments.iter()).filter_map(|segment| segment.adapter.stack(linear.id));
    let shrunk_width = stacks.map(|stack| stack.shrunk_width).max();
    let mut product = Product {
        isa,
        linear,
        x,
        sorted: &routing.sorted,
        segments: shrunk_width.map_or(&[], |_| segments),
        shrunk: None,
    };

    let panels = outputs.div_ceil(LANES);
    let task_panels = panels_per_task(panels, blocks.len(), pool.threads());
    let parts = panels.div_ceil(task_panels);
    // Tasks that share a block would each repeat its shrink, so a loop of its own does that first.
    if let Some(stride) = shrunk_width.filter(|_| parts > 1) {
        let values = shrunk.take(product.sorted.len() * stride);
        let all = GridMut::new(values, product.sorted.len(), stride);
        pool.for_each_with(threads, blocks.len(), |block, scratch| {
            let block = &blocks[block];
            // SAFETY: each block comes once, and no two share a slot.
            let out = unsafe { all.claim(block.slots.clone(), 0..stride) };
            product.shrink_block(block, out, &mut scratch.operands);
        });
        product.shrunk = Some(Grid { values, stride });
    }

    let y = y.grid();
    pool.for_each_with(threads, blocks.len() * parts, |task, scratch| {
        let (block, first) = (&blocks[task / parts], task % parts * task_panels);
        let panels = first..panels.min(first + task_panels);
        let columns = panels.start * LANES..outputs.min(panels.end * LANES);
        let mut sums = product.multiply(block, panels, scratch);
        for (place, &Slot { row, index }) in product.slots(block).iter().enumerate() {
            let start = index * outputs + columns.start;
            // SAFETY: each task runs once. A slot is in one block, whose tasks have different
            // columns, all within the slot's own outputs.
            let mut y = unsafe { y.claim(row..row + 1, start..start + columns.len()) };
            y.row(0).copy_from_slice(&sums.row(place)[..columns.len()]);
        }
    });
}

fn panels_per_task(panels: usize, blocks: usize, threads: usize) -> usize {
    if threads == 1 || blocks >= ENOUGH_BLOCKS * threads {
        return panels;
    }
    let parts = (TASKS_PER_THREAD * threads).div_ceil(blocks.max(1));
    panels.div_ceil(parts).next_multiple_of(GROUP_PANELS)
}

/// What all tasks of one product read.
struct Product<'a, I> {
    isa: I,
    linear: &'a GroupedLinear<'a, Cpu>,
    x: &'a Buffer,
    sorted: &'a [Slot],
    /// Empty if none of their adapters updates this stack.
    segments: &'a [Segment<Arc<Adapter>>],
    /// A row for each of `sorted`, if the shrinks have been done already.
    shrunk: Option<Grid<'a, f32>>,
}

/// The slots of a block that have one adapter, which updates the block's matrix.
struct Run<'a> {
    /// Counted from the block's first slot.
    slots: Range<usize>,
    adapter: &'a Adapter,
    update: &'a PackedLinear,
}

impl<I: Isa> Product<'_, I> {
    fn slots(&self, block: &Block) -> &[Slot] {
        &self.sorted[block.slots.clone()]
    }

    fn inputs(&self, slots: &[Slot]) -> impl ExactSizeIterator<Item = &[f32]> {
        let (stride, inputs) = (self.linear.input_stride, self.linear.stack.shape.inputs);
        (slots.iter()).map(move |slot| &self.x.row(slot.row)[slot.index * stride..][..inputs])
    }

    /// A block's slots ascend by row, as the segments do.
    fn runs(&self, block: &Block) -> impl Iterator<Item = Run<'_>> {
        let slots = self.slots(block);
        let before = |row: usize| slots.partition_point(|slot| slot.row < row);
        self.segments.iter().filter_map(move |segment| {
            let slots = before(segment.rows.start)..before(segment.rows.end);
            if slots.is_empty() {
                return None;
            }
            let adapter = &*segment.adapter;
            let update = adapter.stack(self.linear.id)?.matrix(block.matrix)?;
            Some(Run {
                slots,
                adapter,
                update,
            })
        })
    }

    /// `out = x · Aᵀ`
    fn shrink(&self, run: &Run<'_>, x: Grid<'_, I::Operand>, mut out: GridMut<'_, f32>) {
        let a = run.update.a.within(run.adapter.lines(), 0);
        let out = out.columns_mut(0..run.update.shrunk_width());
        a.multiply::<I, Bf16Weights>(self.isa, x, out, false, &mut Prefetcher::default());
    }

    fn shrink_block(&self, block: &Block, mut out: GridMut<'_, f32>, scratch: &mut Scratch) {
        for run in self.runs(block) {
            let inputs = self.inputs(&self.slots(block)[run.slots.clone()]);
            let x = gather_operands(self.isa, inputs, self.linear.stack.shape.inputs, scratch);
            self.shrink(&run, x, out.rows_mut(run.slots.clone()));
        }
    }

    /// The finished outputs in `panels`, with a row for each of the block's slots.
    fn multiply<'s>(
        &self,
        block: &Block,
        panels: Range<usize>,
        scratch: &'s mut TaskScratch,
    ) -> GridMut<'s, f32> {
        let (isa, slots, shape) = (self.isa, self.slots(block), self.linear.stack.shape);
        let mut x = Activations {
            operands: Grid::EMPTY,
            levels: Grid::EMPTY,
        };
        let matrix = self.linear.stack.matrix(block.matrix);
        if !matrix.reads_operands {
            x.levels = gather_levels(isa, self.inputs(slots), matrix, &mut scratch.levels);
        }
        if matrix.reads_operands || (self.shrunk.is_none() && self.runs(block).next().is_some()) {
            let inputs = self.inputs(slots);
            x.operands = gather_operands(isa, inputs, shape.inputs, &mut scratch.operands);
        }

        scratch.upcoming.clear();
        if slots.len() > TILE_ROWS {
            for run in self.runs(block) {
                let a = self.shrunk.is_none().then(|| run.update.a.lines());
                let lines = a.into_iter().chain(run.update.expand_lines(panels.clone()));
                let spans = lines.map(|lines| Span::of(&run.adapter.lines()[lines]));
                scratch.upcoming.extend(spans);
            }
        }
        let band = matrix.whole();
        let own_lines = panels.len() * band.panel_lines();
        let prefetcher = &mut Prefetcher::new(slots.len(), own_lines, &scratch.upcoming);
        let (width, stride) = (panels.len() * LANES, stride_for(panels.len() * LANES));
        let mut sums = GridMut::new(scratch.sums.take(slots.len() * stride), slots.len(), stride);
        let out = sums.columns_mut(0..width);
        band.multiply(
            isa,
            x,
            panels.start,
            out,
            prefetcher,
            &mut scratch.padded_sums,
        );

        for run in self.runs(block) {
            let shrunk = match self.shrunk {
                Some(shrunk) => shrunk.from(block.slots.start + run.slots.start, 0),
                None => {
                    let (rows, stride) = (run.slots.len(), run.update.shrunk_width());
                    let values = scratch.shrunk.take(rows * stride);
                    let x = x.operands.from(run.slots.start, 0);
                    self.shrink(&run, x, GridMut::new(values, rows, stride));
                    Grid { values, stride }
                }
            };
            apply_update(
                isa,
                run.adapter,
                run.update,
                panels.clone(),
                shrunk,
                sums.rows_mut(run.slots),
                &mut scratch.scaled,
            );
        }
        sums
    }
}
