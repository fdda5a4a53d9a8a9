//! Paged attention, for prefill and decode alike.
//!
//! A task takes one KV head and a few consecutive tokens, with every query head that shares it as
//! a row. It holds whole rows of scores, so the softmax needs no running rescale, and positions
//! outside a row's view get a weight of exactly zero. Sums run over whole pages in position order,
//! so a row's result does not depend on which tokens came with it.

use std::ops::Range;

use super::Cpu;
use super::grid::{Buffer, Grid, GridMut, split, stride_for};
use super::isa::{Isa, Operand, to_operands};
use super::kv_pool::KvPool;
use super::math::{LANES, exp, max, soft_cap, sum_of};
use super::multiply::{Bf16Weights, Panels, multiply};
use super::packed::GROUP_PANELS;
use super::prefetch::Prefetcher;
use super::step::{Step, ThreadScratch};
use crate::{Attention, PAGE_TOKENS};

/// About how many query rows share one pass over the keys and values.
const TASK_ROWS: usize = 48;
/// Pages of keys or values that stay in the cache while all of a task's rows pass over them.
const BLOCK_PAGES: usize = 8;

pub(super) struct Task {
    sequence: usize,
    kv_head: usize,
    rows: Range<usize>,
}

pub(super) fn attend<I: Isa>(
    isa: I,
    step: &mut Step,
    attention: &Attention<'_, Cpu>,
    qkv: &Buffer,
    kv: &KvPool,
    out: &mut Buffer,
) {
    let Step {
        batch,
        pool,
        scratch,
        attention_tasks: tasks,
        ..
    } = step;
    let shape = kv.layers[attention.layer];
    let group = attention.heads / shape.kv_heads;
    tasks.clear();
    for (index, sequence) in batch.sequences.iter().enumerate() {
        for kv_head in 0..shape.kv_heads {
            let blocks = split(
                sequence.rows.clone(),
                TASK_ROWS.div_ceil(group).min(PAGE_TOKENS),
            );
            tasks.extend(blocks.map(|rows| Task {
                sequence: index,
                kv_head,
                rows,
            }));
        }
    }
    let out = out.grid();
    pool.for_each_with(scratch, tasks.len(), |task, scratch| {
        let Task {
            sequence,
            kv_head,
            ref rows,
        } = tasks[task];
        let sequence = &batch.sequences[sequence];
        let position = sequence.first_position + rows.start - sequence.rows.start;
        let first_page = attention.first_visible(position) / PAGE_TOKENS;
        let last_page = (position + rows.len() - 1) / PAGE_TOKENS;
        let first_position = first_page * PAGE_TOKENS;
        let head = Head {
            kv,
            attention,
            start: shape.head_start(kv_head),
            pages: &batch.pages_from(sequence, shape.group, first_position)
                [..=last_page - first_page],
            first_position,
            // A decode or a draft reads each line once, and its thread goes on to the next head of
            // the same pages. A prompt's next task reads this head again.
            lookahead: if sequence.rows.len() <= PAGE_TOKENS {
                shape.head_lines()
            } else {
                0
            },
        };
        let columns = kv_head * group * shape.head_size..(kv_head + 1) * group * shape.head_size;
        // SAFETY: each task runs once. Those of one sequence differ in rows or in columns, and
        // `Step::begin` checked that sequences share no row.
        let out = unsafe { out.claim(rows.clone(), columns.clone()) };
        let queries = |token: usize| &qkv.row(rows.start + token)[columns.clone()];
        isa.vectorize(
            #[inline(always)]
            || head.attend(isa, position, queries, out, scratch),
        );
    });
}

/// One KV head of one sequence, over the pages that a task can see.
struct Head<'a> {
    kv: &'a KvPool,
    attention: &'a Attention<'a, Cpu>,
    /// Of its keys, in lines from the start of a page.
    start: usize,
    pages: &'a [u32],
    /// The position of the first page's first slot.
    first_position: usize,
    lookahead: usize,
}

impl Head<'_> {
    /// Fills `out`, which has a row for each token from `position` on, laid out as `queries` is.
    #[inline(always)]
    fn attend<'q, I: Isa>(
        &self,
        isa: I,
        position: usize,
        queries: impl Fn(usize) -> &'q [f32],
        mut out: GridMut<'_, f32>,
        scratch: &mut ThreadScratch,
    ) {
        let head_size = self.kv.layers[self.attention.layer].head_size;
        let (tokens, group) = (out.rows(), out.columns() / head_size);
        let (rows, span) = (tokens * group, self.pages.len() * PAGE_TOKENS);
        let stride = stride_for(span);

        let operands = scratch.operands.take::<I::Operand>(rows * head_size);
        for (token, operands) in operands.chunks_exact_mut(out.columns()).enumerate() {
            to_operands(queries(token), 1.0, operands);
        }
        let scores = scratch.floats.take::<f32>(rows * stride);
        self.score(
            isa,
            Grid {
                values: operands,
                stride: head_size,
            },
            GridMut::new(scores, rows, stride),
        );

        let weights = scratch.operands.take::<I::Operand>(rows * stride);
        let totals = scratch.totals.take::<f32>(rows);
        for (row, total) in totals.iter_mut().enumerate() {
            let (scores, weights) = (
                &mut scores[row * stride..][..span],
                &mut weights[row * stride..][..span],
            );
            *total = self.softmax::<I>(position + row / group, scores, weights);
        }

        let width = self.kv.layers[self.attention.layer].value_panels * LANES;
        let mixed = scratch.floats.take::<f32>(rows * width);
        self.sum_values(
            isa,
            Grid {
                values: weights,
                stride,
            },
            GridMut::new(mixed, rows, width),
        );
        let mut heads = mixed.chunks_exact(width).zip(&*totals);
        for token in 0..tokens {
            for (out, (mixed, total)) in out.row(token).chunks_exact_mut(head_size).zip(&mut heads)
            {
                let scale = 1.0 / total;
                for (out, mixed) in out.iter_mut().zip(mixed) {
                    *out = mixed * scale;
                }
            }
        }
    }

    /// `scores = queries · Kᵀ`
    fn score<I: Isa>(&self, isa: I, queries: Grid<'_, I::Operand>, mut scores: GridMut<'_, f32>) {
        let layout = self.kv.layers[self.attention.layer];
        for (index, pages) in self.pages.chunks(BLOCK_PAGES).enumerate() {
            let mut starts = [0; BLOCK_PAGES];
            for (start, &page) in starts.iter_mut().zip(pages) {
                *start = page as usize * layout.page_lines() + self.start;
            }
            let keys = Panels {
                lines: self.kv.lines(),
                starts: &starts[..pages.len()],
                depth: layout.key_lines,
                step_stride: 1,
                runs: &[0],
                run_stride: 0,
                lookahead: self.lookahead,
            };
            let column = index * BLOCK_PAGES * LANES;
            multiply::<I, Bf16Weights>(
                isa,
                queries,
                &keys,
                scores.columns_mut(column..column + pages.len() * LANES),
                false,
                &mut Prefetcher::default(),
            );
        }
    }

    /// Turns the scores of the query at `position` into softmax weights, and returns their sum.
    #[inline(always)]
    fn softmax<I: Isa>(
        &self,
        position: usize,
        scores: &mut [f32],
        weights: &mut [I::Operand],
    ) -> f32 {
        let mut scale = self.attention.scale;
        if let Some(cap) = self.attention.softcap {
            for score in &mut *scores {
                *score = soft_cap::<I>(*score * scale, cap);
            }
            scale = 1.0;
        }
        scores[..self.attention.first_visible(position) - self.first_position]
            .fill(f32::NEG_INFINITY);
        scores[position + 1 - self.first_position..].fill(f32::NEG_INFINITY);
        let largest = max(scores);
        for (score, weight) in scores.iter().zip(&mut *weights) {
            *weight = Operand::from_f32(exp::<I>((score - largest) * scale));
        }
        // Summing the weights as rounded makes the shares add up to one.
        sum_of(
            weights,
            #[inline(always)]
            |weight| weight.to_f32(),
        )
    }

    /// `mixed = weights · V`
    fn sum_values<I: Isa>(
        &self,
        isa: I,
        weights: Grid<'_, I::Operand>,
        mut mixed: GridMut<'_, f32>,
    ) {
        let layout = self.kv.layers[self.attention.layer];
        for (index, pages) in self.pages.chunks(BLOCK_PAGES).enumerate() {
            let weights = weights.from(0, index * BLOCK_PAGES * PAGE_TOKENS);
            for panels in split(0..layout.value_panels, GROUP_PANELS) {
                let values = Panels {
                    lines: &self.kv.lines()[self.start + layout.key_lines + panels.start..],
                    starts: &[0, 1, 2, 3][..panels.len()],
                    depth: PAGE_TOKENS / 2,
                    step_stride: layout.value_panels,
                    runs: pages,
                    run_stride: layout.page_lines(),
                    lookahead: self.lookahead,
                };
                multiply::<I, Bf16Weights>(
                    isa,
                    weights,
                    &values,
                    mixed.columns_mut(panels.start * LANES..panels.end * LANES),
                    index > 0,
                    &mut Prefetcher::default(),
                );
            }
        }
    }
}
