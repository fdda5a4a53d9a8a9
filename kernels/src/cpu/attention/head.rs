//! One task's scores, softmax and sum of values.

use std::ops::Range;

use super::{Queries, Task};
use crate::cpu::Cpu;
use crate::cpu::grid::{Grid, GridMut, split, stride_for};
use crate::cpu::isa::{Isa, Line, Operand, to_operands};
use crate::cpu::kv_pool::{HeadLayout, KvPool, PANEL_LINES};
use crate::cpu::math::{LANES, exp, max, soft_cap, sum_of};
use crate::cpu::memory::Scratch;
use crate::cpu::multiply::{Bf16Weights, Panels, multiply};
use crate::cpu::packed::GROUP_PANELS;
use crate::cpu::prefetch::Prefetcher;
use crate::cpu::step::ThreadScratch;
use crate::{Attention, PAGE_TOKENS};

/// Pages of keys or values that stay in the cache while all of a task's rows pass over them.
const BLOCK_PAGES: usize = 8;

/// One KV head of one sequence, over the pages that a task can see.
pub(super) struct Head<'a> {
    pub(super) kv: &'a KvPool,
    pub(super) attention: &'a Attention<'a, Cpu>,
    pub(super) layout: HeadLayout,
    /// Of its keys, in lines from the start of a page.
    pub(super) start: usize,
    pub(super) pages: &'a [u32],
    /// The position of the first page's first slot.
    pub(super) first_position: usize,
    pub(super) lookahead: usize,
}

impl Head<'_> {
    /// Fills `out`, which has the task's heads for each of its tokens, from `position` on.
    #[inline(always)]
    pub(super) fn attend<I: Isa>(
        &self,
        isa: I,
        task: &Task,
        position: usize,
        queries: Queries<'_>,
        mut out: GridMut<'_, f32>,
        scratch: &mut ThreadScratch,
    ) {
        let heads = task.heads.len();
        let (rows, span) = (task.rows.len() * heads, self.pages.len() * PAGE_TOKENS);
        let token_and_head = |row: usize| (row / heads, task.heads.start + row % heads);

        let depth = 2 * self.layout.key_lines();
        let operands = scratch.operands.take::<I::Operand>(rows * depth);
        let room = scratch.floats.take(self.layout.key_size);
        for (row, operands) in operands.chunks_exact_mut(depth).enumerate() {
            let (token, head) = token_and_head(row);
            to_operands(
                queries.query(task.rows.start + token, head, room),
                1.0,
                operands,
            );
        }
        let stride = stride_for(span);
        let scores = scratch.floats.take::<f32>(rows * stride);
        self.score(
            isa,
            Grid {
                values: operands,
                stride: depth,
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
            let (token, head) = token_and_head(row);
            *total = self.softmax::<I>(position + token, head, scores, weights);
        }

        let width = self.layout.value_panels() * LANES;
        let mixed = scratch.floats.take::<f32>(rows * width);
        self.sum_values(
            isa,
            Grid {
                values: weights,
                stride,
            },
            GridMut::new(mixed, rows, width),
            &mut scratch.latent_values,
        );
        let size = self.layout.value_size;
        for (row, (mixed, total)) in mixed.chunks_exact(width).zip(&*totals).enumerate() {
            let (token, head) = token_and_head(row);
            let out = &mut out.row(token)[(head - task.heads.start) * size..][..size];
            let scale = 1.0 / total;
            for (out, mixed) in out.iter_mut().zip(mixed) {
                *out = mixed * scale;
            }
            for (out, gate) in out
                .iter_mut()
                .zip(queries.gate(task.rows.start + token, head))
            {
                *out /= 1.0 + exp::<I>(-gate);
            }
        }
    }

    /// The line at which this head's keys start in `page`.
    #[inline(always)]
    fn keys_in(&self, page: u32) -> usize {
        page as usize * self.kv.page_lines + self.start
    }

    /// `scores = queries · Kᵀ`
    fn score<I: Isa>(&self, isa: I, queries: Grid<'_, I::Operand>, mut scores: GridMut<'_, f32>) {
        for (index, pages) in self.pages.chunks(BLOCK_PAGES).enumerate() {
            let mut starts = [0; BLOCK_PAGES];
            for (start, &page) in starts.iter_mut().zip(pages) {
                *start = self.keys_in(page);
            }
            let keys = Panels {
                lines: self.kv.lines(),
                starts: &starts[..pages.len()],
                depth: self.layout.key_lines(),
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
        head: usize,
        scores: &mut [f32],
        weights: &mut [I::Operand],
    ) -> f32 {
        let attention = self.attention;
        let mut scale = attention.scale;
        if let Some(position_scale) = attention.position_scale {
            scale *= position_scale.at(position);
        }
        if let Some(cap) = attention.softcap {
            for score in &mut *scores {
                *score = soft_cap::<I>(*score * scale, cap);
            }
            scale = 1.0;
        }
        scores[..attention.first_visible(position) - self.first_position].fill(f32::NEG_INFINITY);
        scores[position + 1 - self.first_position..].fill(f32::NEG_INFINITY);
        let largest = max(scores);
        for (score, weight) in scores.iter().zip(&mut *weights) {
            *weight = Operand::from_f32(exp::<I>((score - largest) * scale));
        }
        // Summing the weights as rounded makes the shares add up to one.
        let total = sum_of(
            weights,
            #[inline(always)]
            |weight| weight.to_f32(),
        );
        match attention.sinks {
            // This `exp` never overflows, so a sink far above every score leaves an output of zero.
            Some(sinks) => total + exp::<I>(sinks[head] - largest * scale),
            None => total,
        }
    }

    /// `mixed = weights · V`
    fn sum_values<I: Isa>(
        &self,
        isa: I,
        weights: Grid<'_, I::Operand>,
        mut mixed: GridMut<'_, f32>,
        scratch: &mut Scratch,
    ) {
        for (index, pages) in self.pages.chunks(BLOCK_PAGES).enumerate() {
            let weights = weights.from(0, index * BLOCK_PAGES * PAGE_TOKENS);
            for panels in split(0..self.layout.value_panels(), GROUP_PANELS) {
                let columns = panels.start * LANES..panels.end * LANES;
                let values = match self.layout.is_latent {
                    true => self.latents_as_values(isa, pages, panels, scratch),
                    false => self.stored_values(pages, panels),
                };
                multiply::<I, Bf16Weights>(
                    isa,
                    weights,
                    &values,
                    mixed.columns_mut(columns),
                    index > 0,
                    &mut Prefetcher::default(),
                );
            }
        }
    }

    #[inline(always)]
    fn stored_values<'v>(&'v self, pages: &'v [u32], panels: Range<usize>) -> Panels<'v> {
        Panels {
            lines: &self.kv.lines()[self.start + self.layout.key_lines() + panels.start..],
            starts: &[0, 1, 2, 3][..panels.len()],
            depth: PANEL_LINES,
            step_stride: self.layout.value_panels(),
            runs: pages,
            run_stride: self.kv.page_lines,
            lookahead: self.lookahead,
        }
    }

    /// A latent is stored once, as a key. This transposes a block of them that fits the L1 cache,
    /// once for all of the task's rows.
    fn latents_as_values<'v, I: Isa>(
        &self,
        isa: I,
        pages: &[u32],
        panels: Range<usize>,
        scratch: &'v mut Scratch,
    ) -> Panels<'v> {
        let page_lines = panels.len() * PANEL_LINES;
        let words = scratch.take::<u32>(pages.len() * page_lines * LANES);
        let lines: &mut [Line] = bytemuck::cast_slice_mut(words);
        let pool = self.kv.lines();
        isa.vectorize(
            #[inline(always)]
            || {
                for (&page, values) in pages.iter().zip(lines.chunks_exact_mut(page_lines)) {
                    let keys = &pool[self.keys_in(page) + panels.start * PANEL_LINES..];
                    for (panel, keys) in keys[..page_lines].as_chunks().0.iter().enumerate() {
                        for (pair, line) in transpose(keys).into_iter().enumerate() {
                            values[pair * panels.len() + panel] = line;
                            isa.prefetch_far(keys.as_ptr().wrapping_add(page_lines + pair));
                        }
                    }
                }
            },
        );
        Panels {
            lines,
            starts: &[0, 1, 2, 3][..panels.len()],
            depth: pages.len() * PANEL_LINES,
            step_stride: panels.len(),
            runs: &[0],
            run_stride: 0,
            lookahead: 0,
        }
    }
}

/// Turns 16 elements of 16 positions from a line for each pair of elements into a line for each
/// pair of positions.
#[inline(always)]
fn transpose(lines: &[Line; PANEL_LINES]) -> [Line; PANEL_LINES] {
    // A word is two elements of two positions, so it moves whole, and its middle quarters swap.
    let words: [[u64; PANEL_LINES]; PANEL_LINES] = bytemuck::cast(*lines);
    let mut transposed = [[0; PANEL_LINES]; PANEL_LINES];
    for (positions, line) in transposed.iter_mut().enumerate() {
        for (elements, out) in line.iter_mut().enumerate() {
            let word = words[elements][positions];
            let difference = (word ^ (word >> 16)) & 0xffff_0000;
            *out = word ^ difference ^ (difference << 16);
        }
    }
    bytemuck::cast(transposed)
}
