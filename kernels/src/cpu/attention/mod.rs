//! Paged attention, for prefill and decode alike, on KV heads or on latents.
//!
//! A task takes a few consecutive tokens and some query heads that share a KV head, with each
//! query as a row. It holds whole rows of scores, so the softmax needs no running rescale, and
//! positions outside a row's view get a weight of exactly zero. Sums run over whole pages in
//! position order, so a row's result does not depend on which tokens or heads came with it.

mod head;
mod panels;
mod store;

use std::ops::Range;

use super::Cpu;
use super::grid::{Buffer, split};
use super::isa::Isa;
use super::kv_pool::{KvPool, LayerLayout};
use super::multiply::TILE_ROWS;
use super::step::Step;
use crate::{Attention, LatentAttention, LatentInputs, PAGE_TOKENS, Sequence};
use head::Head;

/// About how many query rows share one pass over the keys and values.
const TASK_ROWS: usize = 48;
/// How far ahead a pass over a page's latents prefetches, in lines.
const LATENT_LOOKAHEAD: usize = 16;

pub(super) struct Task {
    sequence: usize,
    rows: Range<usize>,
    /// Query heads, which all have one KV head.
    heads: Range<usize>,
}

pub(super) fn attend<I: Isa>(
    isa: I,
    step: &mut Step,
    attention: &Attention<'_, Cpu>,
    angles: Option<&Buffer>,
    qkv: &mut Buffer,
    kv: &mut KvPool,
    out: &mut Buffer,
) {
    store::store_heads(isa, step, attention, angles, qkv, kv);
    let size = kv.layers[attention.layer].head.key_size;
    let queries = Queries::Heads {
        qkv,
        size,
        is_gated: attention.is_gated,
    };
    run_tasks(isa, step, attention, queries, kv, out);
}

/// Latent attention is plain attention with one KV head, whose keys are wider than its values.
pub(super) fn attend_latent<I: Isa>(
    isa: I,
    step: &mut Step,
    attention: &LatentAttention<'_, Cpu>,
    inputs: LatentInputs<'_, Cpu>,
    kv: &mut KvPool,
    out: &mut Buffer,
) {
    store::store_latents(isa, step, attention, inputs.angles, inputs.kv, kv);
    let plain = Attention::plain(attention.layer, attention.heads, attention.scale);
    let queries = Queries::Latent(attention, &inputs);
    run_tasks(isa, step, &plain, queries, kv, out);
}

#[derive(Clone, Copy)]
enum Queries<'a> {
    /// Already normalised and rotated.
    Heads {
        qkv: &'a Buffer,
        size: usize,
        is_gated: bool,
    },
    Latent(&'a LatentAttention<'a, Cpu>, &'a LatentInputs<'a, Cpu>),
}

impl Queries<'_> {
    /// One query, which may be put together in `room`.
    #[inline(always)]
    fn query<'q>(&'q self, row: usize, head: usize, room: &'q mut [f32]) -> &'q [f32] {
        match *self {
            Self::Heads {
                qkv,
                size,
                is_gated,
            } => &qkv.row(row)[head * size * (1 + usize::from(is_gated))..][..size],
            Self::Latent(attention, inputs) => {
                let (rope, rank) = (inputs.angles.width, room.len() - inputs.angles.width);
                let end = (head + 1) * (inputs.queries.width / attention.heads);
                let (absorbed, rotated) = room.split_at_mut(rank);
                absorbed.copy_from_slice(&inputs.absorbed.row(row)[head * rank..][..rank]);
                rotated.copy_from_slice(&inputs.queries.row(row)[end - rope..end]);
                store::rotate(rotated, inputs.angles.row(row), attention.interleaves_rope);
                room
            }
        }
    }

    /// Empty if the heads have no gates.
    #[inline(always)]
    fn gate(&self, row: usize, head: usize) -> &[f32] {
        match *self {
            Self::Heads {
                qkv,
                size,
                is_gated: true,
            } => &qkv.row(row)[(2 * head + 1) * size..][..size],
            _ => &[],
        }
    }
}

fn list_tasks(
    sequences: &[Sequence],
    heads: usize,
    layer: &LayerLayout,
    threads: usize,
    tasks: &mut Vec<Task>,
) {
    let group = heads / layer.kv_heads;
    let task_tokens = TASK_ROWS.div_ceil(group).min(PAGE_TOKENS);
    let token_blocks = (sequences.iter()).map(|sequence| sequence.rows.len().div_ceil(task_tokens));
    // Threads that would be idle each take a part of a group's heads. With fewer heads than a tile
    // has rows, that pays only on latents, whose sums are far longer.
    let threads_per_block = threads / (token_blocks.sum::<usize>() * layer.kv_heads).max(1);
    let parts = (group.div_ceil(TASK_ROWS)).next_multiple_of(threads_per_block.max(1));
    let fewest_heads = if layer.head.is_latent { 2 } else { TILE_ROWS };
    let task_heads = group.div_ceil(parts).max(fewest_heads);

    tasks.clear();
    for (index, sequence) in sequences.iter().enumerate() {
        for first in (0..heads).step_by(group) {
            for heads in split(first..first + group, task_heads) {
                tasks.extend(split(sequence.rows.clone(), task_tokens).map(|rows| Task {
                    sequence: index,
                    rows,
                    heads: heads.clone(),
                }));
            }
        }
    }
}

fn run_tasks<I: Isa>(
    isa: I,
    step: &mut Step,
    attention: &Attention<'_, Cpu>,
    queries: Queries<'_>,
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
    let layer = kv.layers[attention.layer];
    let (group, size) = (attention.heads / layer.kv_heads, layer.head.value_size);
    list_tasks(
        &batch.sequences,
        attention.heads,
        &layer,
        pool.threads(),
        tasks,
    );
    let out = out.grid();
    pool.for_each_with(scratch, tasks.len(), |task, scratch| {
        let task @ Task { rows, heads, .. } = &tasks[task];
        let sequence = &batch.sequences[task.sequence];
        let position = sequence.first_position + rows.start - sequence.rows.start;
        let first_page = attention.first_visible(position) / PAGE_TOKENS;
        let last_page = (position + rows.len() - 1) / PAGE_TOKENS;
        let first_position = first_page * PAGE_TOKENS;
        let head = Head {
            kv,
            attention,
            layout: layer.head,
            start: layer.head_start(heads.start / group),
            pages: &batch.pages_from(sequence, layer.group, first_position)
                [..=last_page - first_page],
            first_position,
            // A decode or a draft reads each line once, and its thread goes on to the next head of
            // the same pages. A prompt's next task reads this head again.
            lookahead: if layer.head.is_latent {
                LATENT_LOOKAHEAD
            } else if sequence.rows.len() <= PAGE_TOKENS {
                layer.head.lines()
            } else {
                0
            },
        };
        // SAFETY: each task runs once. Those of one sequence differ in rows or in heads, and
        // `Step::begin` checked that sequences share no row.
        let out = unsafe { out.claim(rows.clone(), heads.start * size..heads.end * size) };
        isa.vectorize(
            #[inline(always)]
            || head.attend(isa, task, position, queries, out, scratch),
        );
    });
}
