//! One task's scores, softmax and sum of values.

use super::panels::BLOCK_PAGES;
use super::{Queries, Task};
use crate::cpu::Cpu;
use crate::cpu::grid::{Grid, GridMut, split, stride_for};
use crate::cpu::isa::{Isa, Operand, to_operands};
use crate::cpu::kv_pool::{HeadLayout, KvPool};
use crate::cpu::math::{LANES, exp, max, soft_cap, sum_of};
use crate::cpu::memory::Scratch;
use crate::cpu::multiply::{Bf16Weights, multiply};
use crate::cpu::packed::GROUP_PANELS;
use crate::cpu::prefetch::Prefetcher;
use crate::cpu::step::ThreadScratch;
use crate::{Attention, PAGE_TOKENS};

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
            &mut scratch.kv_block,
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
            &mut scratch.kv_block,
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

    /// `scores = queries · Kᵀ`
    fn score<I: Isa>(
        &self,
        isa: I,
        queries: Grid<'_, I::Operand>,
        mut scores: GridMut<'_, f32>,
        scratch: &mut Scratch,
    ) {
        // Widened keys are written as well as read, and half a block of them stays in L1.
        let block_pages = self.layout.fp8().map_or(BLOCK_PAGES, |_| BLOCK_PAGES / 2);
        for (index, pages) in self.pages.chunks(block_pages).enumerate() {
            let mut starts = [0; BLOCK_PAGES];
            let keys = self.keys(isa, pages, &mut starts, scratch);
            let column = index * block_pages * LANES;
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
                let values = self.values(isa, pages, panels, scratch);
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
}
