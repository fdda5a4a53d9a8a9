//! A linear layer over a mixed batch: the base GEMM, and SGMV's shrink and expand.
//!
//! The base product and every segment's shrink are independent, so they share one parallel loop.
//! A second loop expands into the base's result. Meanwhile the base product prefetches what the
//! adapters read next.

mod blocks;
mod expand;

use std::ops::Range;

use super::grid::{Buffer, Grid, GridMut};
use super::isa::Isa;
use super::memory::Scratch;
use super::multiply::{Bf16Weights, TILE_ROWS};
use super::operands::{Activations, Source};
use super::packed::GROUP_PANELS;
use super::prefetch::{Prefetcher, Span};
use super::{Cpu, Step};
use crate::Linear;
pub(super) use blocks::BLOCK_ROWS;
use blocks::{Block, Owner, balance_tasks};
pub(super) use expand::apply_update;

/// B is shallow, so an expand task takes many more panels than a base one.
const EXPAND_PANELS: usize = 32;

/// Adapters are shared out between the base's tasks in spans of this many lines.
const SPAN_LINES: usize = 256;

#[derive(Default)]
pub(super) struct Workspace {
    operands: Scratch,
    levels: Scratch,
    shrunk: Scratch,
    blocks: Vec<Block>,
    order: Vec<usize>,
    upcoming: Vec<Span>,
}

pub(super) fn linear<I: Isa>(
    isa: I,
    step: &mut Step,
    linear: &Linear<'_, Cpu>,
    x: &Buffer,
    y: &mut Buffer,
) {
    let Step {
        batch,
        pool,
        scratch,
        linear:
            Workspace {
                operands,
                levels,
                shrunk,
                blocks,
                order,
                upcoming,
            },
        ..
    } = step;
    let (matrix, rows) = (linear.matrix, batch.count(linear.rows));
    assert_eq!(x.width, matrix.inputs);
    let update_of = |segment: usize| {
        let adapter = &*batch.segments[segment].adapter;
        Some((adapter, adapter.linear(linear.id)?))
    };
    let adapted = (0..batch.segments.len()).filter_map(|index| {
        Some((
            index,
            batch.segments[index].range(linear.rows),
            update_of(index)?.1,
        ))
    });

    let mut source = Source { isa, pool, x, rows };
    let mut x = Activations {
        operands: Grid::EMPTY,
        levels: Grid::EMPTY,
    };
    if matrix.level_words::<I>() > 0 {
        x.levels = source.levels(matrix, levels);
    }
    if matrix.reads_operands || adapted.clone().next().is_some() {
        x.operands = source.operands(operands);
    }

    let widest = adapted
        .clone()
        .map(|(.., update)| update.shrunk_width())
        .max()
        .unwrap_or(0);
    let shrunk = shrunk.take::<f32>(rows * widest);
    blocks.clear();
    for (index, band) in matrix.bands.iter().enumerate() {
        let owner = Owner::Band(index);
        blocks.extend(Block::cover(0..rows, band.panels(), GROUP_PANELS, owner));
    }
    let base_blocks = blocks.len();
    upcoming.clear();
    if rows > TILE_ROWS {
        for (index, _, update) in adapted.clone() {
            let lines = batch.segments[index].adapter.read_after_shrink(update);
            upcoming.extend(Span::of(lines).pieces(SPAN_LINES));
        }
    }
    for (index, rows, update) in adapted.clone() {
        blocks.extend(Block::cover(
            rows,
            update.a.panels,
            GROUP_PANELS,
            Owner::Segment(index),
        ));
    }
    let (y, shrunk_grid) = (y.grid(), GridMut::new(shrunk, rows, widest));
    balance_tasks(base_blocks, blocks.len(), pool.threads(), order);
    pool.for_each_with(scratch, blocks.len(), |task, scratch| {
        let task = order[task];
        let block = &blocks[task];
        let (rows, columns) = (block.rows.clone(), block.columns());
        match block.owner {
            Owner::Band(index) => {
                let band = &matrix.bands[index];
                let Range { start, end } = band.outputs;
                let columns = start + columns.start..end.min(start + columns.end);
                // SAFETY: each block runs once. The blocks of one `Block::cover` are disjoint, and
                // so are the bands' outputs.
                let out = unsafe { y.claim(rows.clone(), columns) };
                let share = |task: usize| task * upcoming.len() / base_blocks;
                let lines = block.panels.len() * band.panel_lines();
                let others = &upcoming[share(task)..share(task + 1)];
                let prefetcher = &mut Prefetcher::new(rows.len(), lines, others);
                let (x, first) = (
                    matrix.inputs_of::<I>(index, x, rows.start),
                    block.panels.start,
                );
                band.multiply(isa, x, first, out, prefetcher, &mut scratch.floats);
            }
            Owner::Segment(index) => {
                let (adapter, update) = update_of(index).expect("only adapted segments shrink");
                let a = update.a.within(adapter.lines(), block.panels.start);
                let x = x.operands.from(rows.start, 0);
                // SAFETY: as above, and `Step::begin` checked that segments share no row.
                let out = unsafe { shrunk_grid.claim(rows, columns) };
                a.multiply::<I, Bf16Weights>(isa, x, out, false, &mut Prefetcher::default())
            }
        }
    });

    blocks.clear();
    for (index, rows, update) in adapted {
        blocks.extend(Block::cover(
            rows,
            update.panels,
            EXPAND_PANELS,
            Owner::Segment(index),
        ));
    }
    let shrunk = Grid {
        values: shrunk,
        stride: widest,
    };
    pool.for_each_with(scratch, blocks.len(), |task, scratch| {
        let block = &blocks[task];
        let Owner::Segment(segment) = block.owner else {
            unreachable!("only segments expand")
        };
        let (adapter, update) = update_of(segment).expect("only adapted segments expand");
        // SAFETY: as above, these blocks are disjoint and each runs once.
        let out = unsafe { y.claim(block.rows.clone(), block.columns()) };
        let shrunk = shrunk.from(block.rows.start, 0);
        apply_update(
            isa,
            adapter,
            update,
            block.panels.clone(),
            shrunk,
            out,
            &mut scratch.operands,
        );
    });
}
