//! A linear layer over a mixed batch: the base GEMM, and SGMV's shrink and expand.
//!
//! The base product and every segment's shrink are independent, so they share one parallel loop.
//! A second loop expands into the base's result. Meanwhile the base product prefetches what the
//! adapters read next.

mod blocks;
mod expand;

use super::grid::{Buffer, Grid, GridMut};
use super::isa::Isa;
use super::matrix::Format;
use super::memory::Scratch;
use super::multiply::{Bf16Weights, TILE_ROWS};
use super::operands::{Activations, Source};
use super::packed::GROUP_PANELS;
use super::prefetch::{Prefetcher, Span};
use super::{Cpu, Step};
use crate::Linear;
pub(super) use blocks::BLOCK_ROWS;
use blocks::{Block, balance_tasks};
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
    let reads_levels = match matrix.format {
        Format::Bf16 => false,
        Format::Int8 { .. } => true,
    };
    if reads_levels {
        x.levels = source.levels(levels);
    }
    if !reads_levels || adapted.clone().next().is_some() {
        x.operands = source.operands(operands);
    }

    let widest = adapted
        .clone()
        .map(|(.., update)| update.shrunk_width())
        .max()
        .unwrap_or(0);
    let shrunk = shrunk.take::<f32>(rows * widest);
    blocks.clear();
    blocks.extend(Block::cover(
        0..rows,
        matrix.packed.panels,
        GROUP_PANELS,
        None,
    ));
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
            Some(index),
        ));
    }
    let (y, shrunk_grid) = (y.grid(), GridMut::new(shrunk, rows, widest));
    balance_tasks(base_blocks, blocks.len(), pool.threads(), order);
    pool.for_each(blocks.len(), |task| {
        let task = order[task];
        let block = &blocks[task];
        let target = if block.segment.is_some() {
            &shrunk_grid
        } else {
            &y
        };
        // SAFETY: each block runs once. The blocks of one `Block::cover` are disjoint, the base
        // alone writes `y`, and `Step::begin` checked that segments share no row.
        let out = unsafe { target.claim(block.rows.clone(), block.columns()) };
        match block.segment.and_then(update_of) {
            Some((adapter, update)) => {
                let a = update.a.within(adapter.lines(), block.panels.start);
                let x = x.operands.from(block.rows.start, 0);
                a.multiply::<I, Bf16Weights>(isa, x, out, false, &mut Prefetcher::default())
            }
            None => {
                let share = |task: usize| task * upcoming.len() / base_blocks;
                let lines = block.panels.len() * matrix.packed.depth;
                let others = &upcoming[share(task)..share(task + 1)];
                let mut prefetcher = Prefetcher::new(block.rows.len(), lines, others);
                matrix.multiply(
                    isa,
                    x,
                    block.rows.start,
                    block.panels.start,
                    out,
                    &mut prefetcher,
                )
            }
        }
    });

    blocks.clear();
    for (index, rows, update) in adapted {
        blocks.extend(Block::cover(
            rows,
            update.panels,
            EXPAND_PANELS,
            Some(index),
        ));
    }
    let shrunk = Grid {
        values: shrunk,
        stride: widest,
    };
    pool.for_each_with(scratch, blocks.len(), |task, scratch| {
        let block = &blocks[task];
        let (adapter, update) = block
            .segment
            .and_then(update_of)
            .expect("only adapted segments expand");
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
