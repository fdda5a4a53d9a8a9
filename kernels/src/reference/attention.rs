//! Rotary embedding and paged attention, one position at a time.

use super::rowwise::{divide_by_rms, normalise};
use super::{Buffer, KvPool, Reference, Step, cap, dot, sigmoid, softmax};
use crate::{Attention, KvLayer, KvShape, KvSource, LatentAttention, LatentInputs, Norm};

/// Rotates element `i` of `head` with element `i + n`, where `angles` is `2n` wide.
fn rotate(head: &mut [f32], angles: &[f32]) {
    let (cos, sin) = angles.split_at(angles.len() / 2);
    for i in 0..cos.len() {
        let (a, b) = (head[i], head[i + cos.len()]);
        head[i] = a * cos[i] - b * sin[i];
        head[i + cos.len()] = b * cos[i] + a * sin[i];
    }
}

/// `Σ weights[i] · values[i][first..][..width]`. Weights past the last value are left out.
fn mix(values: &[&[f32]], first: usize, width: usize, weights: &[f32]) -> Vec<f32> {
    let column = |i: usize| dot(values.iter().map(|value| value[first + i]), weights);
    (0..width).map(column).collect()
}

pub(super) fn attend(
    batch: &Step,
    attention: &Attention<'_, Reference>,
    angles: Option<&Buffer>,
    qkv: &Buffer,
    pool: &mut KvPool,
    out: &mut Buffer,
) {
    let KvLayer { group, shape } = pool.layout.layers[attention.layer];
    let KvShape::Heads {
        kv_heads,
        head_size,
    } = shape
    else {
        panic!("this layer caches latents");
    };
    for (row, position, sequence) in batch.positions() {
        let page_of = |at| batch.pages_from(sequence, group, at)[0];
        let prepared = |head: &[f32], norm: Option<&Norm<Reference>>| {
            let mut head = head.to_vec();
            if let Some(norm) = norm {
                normalise(norm, batch.adapter_of(row), &mut head);
            }
            if let Some(angles) = angles {
                rotate(&mut head, &angles.rows[row]);
            }
            head
        };
        let (queries, kv) = qkv.rows[row].split_at(attention.query_runs() * head_size);
        if attention.source != KvSource::Cached {
            let width = kv_heads * head_size;
            let keys = kv[..width].chunks(head_size);
            let keys = keys.flat_map(|key| prepared(key, attention.key_norm));
            let mut values = kv[kv.len() - width..].to_vec();
            if let Some(epsilon) = attention.value_norm {
                (values.chunks_mut(head_size)).for_each(|value| divide_by_rms(value, epsilon));
            }
            let cached = keys.chain(values).collect();
            pool.store(page_of(position), attention.layer, position, cached);
        }

        let visible = attention.first_visible(position)..=position;
        let visible =
            Vec::from_iter(visible.map(|at| pool.cached(page_of(at), attention.layer, at)));
        let scale = attention.scale * (attention.position_scale).map_or(1.0, |it| it.at(position));
        out.rows[row].clear();
        for (head, run) in queries.chunks(queries.len() / attention.heads).enumerate() {
            let (query, gate) = run.split_at(head_size);
            let query = prepared(query, attention.query_norm);
            let key = head / (attention.heads / kv_heads) * head_size;
            let scores = visible
                .iter()
                .map(|kv| scale * dot(kv[key..].iter().copied(), &query));
            let scores = scores.map(|score| cap(score, attention.softcap));
            let sink = attention.sinks.map(|sinks| sinks[head]);
            let weights = softmax(&Vec::from_iter(scores.chain(sink)));
            let mut mixed = mix(&visible, key + kv_heads * head_size, head_size, &weights);
            for (mixed, &gate) in mixed.iter_mut().zip(gate) {
                *mixed *= sigmoid(gate);
            }
            out.rows[row].extend(mixed);
        }
    }
}

pub(super) fn attend_latent(
    batch: &Step,
    attention: &LatentAttention<'_, Reference>,
    inputs: LatentInputs<'_, Reference>,
    pool: &mut KvPool,
    out: &mut Buffer,
) {
    let KvLayer { group, shape } = pool.layout.layers[attention.layer];
    let KvShape::Latent { rank, rope } = shape else {
        panic!("this layer caches heads");
    };
    for (row, position, sequence) in batch.positions() {
        let page_of = |at| batch.pages_from(sequence, group, at)[0];
        // A score is the same in any order of elements that the query and the key share.
        let rotated = |x: &[f32]| {
            let mut x = match attention.interleaves_rope {
                true => {
                    Vec::from_iter(x.iter().step_by(2).chain(x[1..].iter().step_by(2)).copied())
                }
                false => x.to_vec(),
            };
            rotate(&mut x, &inputs.angles.rows[row]);
            x
        };
        let (latent, key) = inputs.kv.rows[row].split_at(rank);
        let mut cached = latent.to_vec();
        normalise(attention.norm, batch.adapter_of(row), &mut cached);
        cached.extend(rotated(key));
        pool.store(page_of(position), attention.layer, position, cached);

        let visible = (0..=position).map(|at| pool.cached(page_of(at), attention.layer, at));
        let (visible, queries) = (Vec::from_iter(visible), &inputs.queries.rows[row]);
        let queries = queries.chunks(queries.len() / attention.heads);
        out.rows[row].clear();
        for (query, absorbed) in queries.zip(inputs.absorbed.rows[row].chunks(rank)) {
            let query = [absorbed, &rotated(&query[query.len() - rope..])].concat();
            let score = |kv: &&[f32]| attention.scale * dot(kv.iter().copied(), &query);
            let weights = softmax(&Vec::from_iter(visible.iter().map(score)));
            out.rows[row].extend(mix(&visible, 0, rank, &weights));
        }
    }
}
