//! What comes before attention itself: norms, rotation, and storing the new positions.

use std::sync::Arc;

use crate::cpu::adapter::Adapter;
use crate::cpu::grid::Buffer;
use crate::cpu::isa::{Isa, Line};
use crate::cpu::kv_pool::{KvPool, LayerLayout};
use crate::cpu::math::sum_of;
use crate::cpu::pool::Pool;
use crate::cpu::rowwise::normalise;
use crate::cpu::step::PageWrite;
use crate::cpu::{Cpu, Step};
use crate::{Attention, Batch, KvSource, LatentAttention, Norm};

/// Normalises and rotates the batch's queries and keys in place, and stores its keys and values.
pub(super) fn store_heads<I: Isa>(
    isa: I,
    step: &mut Step,
    attention: &Attention<'_, Cpu>,
    angles: Option<&Buffer>,
    qkv: &mut Buffer,
    kv: &mut KvPool,
) {
    let layer @ LayerLayout { head, kv_heads, .. } = kv.layers[attention.layer];
    assert!(!head.is_latent, "this layer caches latents");
    let (size, batch) = (head.key_size, &step.batch);
    for_each_new_position(
        isa,
        &mut step.pool,
        &step.page_writes[layer.group],
        kv,
        qkv,
        #[inline(always)]
        |row, qkv, page, slot| {
            let angles = angles.map(|angles| angles.row(row));
            let (queries, projections) = qkv.split_at_mut(attention.query_runs() * size);
            for run in queries.chunks_exact_mut(queries.len() / attention.heads) {
                prepare(&mut run[..size], attention.query_norm, batch, row, angles);
            }
            let first_value = match attention.source {
                KvSource::KeysAndValues => kv_heads * size,
                KvSource::KeysAsValues => 0,
                KvSource::Cached => return,
            };
            for index in 0..kv_heads {
                let lines = &mut page[layer.head_start(index)..][..head.lines()];
                if slot == 0 {
                    head.clear_values(lines);
                }
                // The value goes first, since it may be the key as it is before it is prepared.
                let value = &projections[first_value + index * size..][..size];
                let scale = match attention.value_norm {
                    Some(epsilon) => {
                        1.0 / (sum_of(value, |x| x * x) / size as f32 + epsilon).sqrt()
                    }
                    None => 1.0,
                };
                head.write_value(lines, slot, value, scale);
                let key = &mut projections[index * size..][..size];
                prepare(key, attention.key_norm, batch, row, angles);
                head.write_key(lines, slot, key);
            }
        },
    );
}

/// Normalises each row's latent and rotates its key, in place, and stores the two.
pub(super) fn store_latents<I: Isa>(
    isa: I,
    step: &mut Step,
    attention: &LatentAttention<'_, Cpu>,
    angles: &Buffer,
    latents: &mut Buffer,
    kv: &mut KvPool,
) {
    let layer @ LayerLayout { head, .. } = kv.layers[attention.layer];
    assert!(head.is_latent, "this layer caches heads");
    let batch = &step.batch;
    for_each_new_position(
        isa,
        &mut step.pool,
        &step.page_writes[layer.group],
        kv,
        latents,
        #[inline(always)]
        |row, cached, page, slot| {
            let (latent, key) = cached.split_at_mut(head.value_size);
            normalise(attention.norm, batch, row, latent);
            rotate(key, angles.row(row), attention.interleaves_rope);
            let lines = &mut page[layer.head_start(0)..][..head.lines()];
            if slot == 0 {
                head.clear_values(lines);
            }
            head.write_key(lines, slot, &cached[..head.key_size]);
        },
    );
}

/// Calls `kernel`, vectorised, with each row's index, its part of `x`, its page and its slot.
fn for_each_new_position<I: Isa>(
    isa: I,
    pool: &mut Pool,
    writes: &[PageWrite],
    kv: &mut KvPool,
    x: &mut Buffer,
    kernel: impl Fn(usize, &mut [f32], &mut [Line], usize) + Sync,
) {
    let (pages, x) = (kv.pages_mut(), x.grid());
    pool.for_each(writes.len(), |task| {
        let write = &writes[task];
        // SAFETY: each write runs once, and `Step::begin` checked that no two of a group share a
        // page.
        let mut page = unsafe { pages.claim(write.page..write.page + 1, 0..pages.columns()) };
        // SAFETY: nor do two share a row.
        let mut x = unsafe { x.claim(write.rows.clone(), 0..x.columns()) };
        isa.vectorize(
            #[inline(always)]
            || {
                for (index, row) in write.rows.clone().enumerate() {
                    kernel(row, x.row(index), page.row(0), write.first_slot + index);
                }
            },
        );
    });
}

/// Passes a query or key head of batch row `row` through its norm and its rotation.
#[inline(always)]
fn prepare(
    head: &mut [f32],
    norm: Option<&Norm<Cpu>>,
    batch: &Batch<Arc<Adapter>>,
    row: usize,
    angles: Option<&[f32]>,
) {
    if let Some(norm) = norm {
        normalise(norm, batch, row, head);
    }
    if let Some(angles) = angles {
        rotate(head, angles, false);
    }
}

/// Rotates element `i` with `i + n`, where `angles` is `2n` wide, or else `2i` with `2i + 1`.
#[inline(always)]
pub(super) fn rotate(x: &mut [f32], angles: &[f32], is_interleaved: bool) {
    let (cos, sin) = angles.split_at(angles.len() / 2);
    let angles = cos.iter().zip(sin);
    let turn = |a: f32, b: f32, cos: f32, sin: f32| (a * cos - b * sin, b * cos + a * sin);
    if is_interleaved {
        for ([a, b], (&cos, &sin)) in x.as_chunks_mut().0.iter_mut().zip(angles) {
            (*a, *b) = turn(*a, *b, cos, sin);
        }
    } else {
        let (low, high) = x.split_at_mut(cos.len());
        for ((a, b), (&cos, &sin)) in low.iter_mut().zip(high).zip(angles) {
            (*a, *b) = turn(*a, *b, cos, sin);
        }
    }
}
