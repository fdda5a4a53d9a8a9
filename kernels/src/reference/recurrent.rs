//! The recurrent layers, one position at a time.

use std::collections::VecDeque;

use super::rowwise::{divide_by_rms, normalise, weigh};
use super::{Buffer, KvPool, Lease, Reference, Step, dot, sigmoid};
use crate::{Recurrence, Rule, StateShape};

/// One layer's state of one sequence.
#[derive(Clone)]
pub(super) struct State {
    /// The convolution's last inputs, the oldest first.
    history: VecDeque<Vec<f32>>,
    /// By value head and by element of the value: a column of `S`.
    columns: Vec<Vec<Vec<f32>>>,
}

pub(super) fn recur(
    batch: &Step,
    recurrence: &Recurrence<'_, Reference>,
    x: &Buffer,
    pool: &mut KvPool,
    out: &mut Buffer,
) {
    let shape = pool.layout.recurrent.expect("the pool holds states").shape;
    let key = |pages: usize| (batch.pages[pages], recurrence.layer);
    for sequence in &batch.sequences {
        let mut state = match sequence.initial_state {
            Some(pages) => pool.states[&key(pages)].clone(),
            None => State {
                history: vec![vec![0.0; shape.channels()]; shape.conv_width - 1].into(),
                columns: vec![vec![vec![0.0; shape.key_size]; shape.value_size]; shape.value_heads],
            },
        };
        let saves = &batch.state_saves[sequence.state_saves.clone()];
        for row in sequence.rows.clone() {
            let (x, adapter) = (&x.rows[row], batch.adapter_of(row));
            out.rows[row] = match recurrence.rule {
                Rule::GatedDelta => state.gated_delta(recurrence, shape, adapter, x),
                Rule::Mamba2 { time_step_limit } => {
                    state.mamba2(recurrence, shape, time_step_limit, adapter, x)
                }
            };
            if let Some(save) = saves.iter().find(|save| save.end_row == row + 1) {
                pool.states.insert(key(save.pages), state.clone());
            }
        }
    }
}

fn silu(x: f32) -> f32 {
    x * sigmoid(x)
}

fn softplus(x: f32) -> f32 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

/// The part of `keys`, or of queries, that serves the value head `head`.
fn key_head(shape: StateShape, keys: &[f32], head: usize) -> &[f32] {
    &keys[head / (shape.value_heads / shape.key_heads) * shape.key_size..][..shape.key_size]
}

impl State {
    fn convolve(&mut self, recurrence: &Recurrence<'_, Reference>, x: &[f32]) -> Vec<f32> {
        self.history.push_back(x.to_vec());
        let weights = recurrence
            .conv_weight
            .chunks(self.history.len())
            .enumerate();
        let out = weights.map(|(channel, weights)| {
            let bias = recurrence.conv_bias.map_or(0.0, |bias| bias[channel]);
            silu(dot(self.history.iter().map(|x| x[channel]), weights) + bias)
        });
        let out = out.collect();
        self.history.pop_front();
        out
    }

    fn gated_delta(
        &mut self,
        recurrence: &Recurrence<'_, Reference>,
        shape: StateShape,
        adapter: Option<&Lease>,
        x: &[f32],
    ) -> Vec<f32> {
        let (qkv, rest) = x.split_at(shape.channels());
        let (z, rest) = rest.split_at(shape.values());
        let (b, a) = rest.split_at(shape.value_heads);
        let qkv = self.convolve(recurrence, qkv);
        let (keys, values) = (&qkv[shape.keys()..], &qkv[2 * shape.keys()..]);
        let unit = |x: &[f32]| {
            let length = (dot(x.to_vec(), x) + 1e-6).sqrt();
            Vec::from_iter(x.iter().map(|x| x / length))
        };
        let mut out = Vec::new();
        for (head, columns) in self.columns.iter_mut().enumerate() {
            let (q, k) = (
                unit(key_head(shape, &qkv, head)),
                unit(key_head(shape, keys, head)),
            );
            let time_step = softplus(a[head] + recurrence.dt_bias[head]);
            let decay = (-recurrence.a_log[head].exp() * time_step).exp();
            for (column, v) in columns.iter_mut().zip(&values[head * shape.value_size..]) {
                column.iter_mut().for_each(|s| *s *= decay);
                let delta = sigmoid(b[head]) * (v - dot(k.clone(), column));
                column.iter_mut().zip(&k).for_each(|(s, k)| *s += k * delta);
                out.push(dot(q.clone(), column) / (shape.key_size as f32).sqrt());
            }
            normalise(
                recurrence.norm,
                adapter,
                &mut out[head * shape.value_size..],
            );
        }
        out.iter().zip(z).map(|(out, &z)| out * silu(z)).collect()
    }

    fn mamba2(
        &mut self,
        recurrence: &Recurrence<'_, Reference>,
        shape: StateShape,
        [shortest, longest]: [f32; 2],
        adapter: Option<&Lease>,
        x: &[f32],
    ) -> Vec<f32> {
        let (z, rest) = x.split_at(shape.values());
        let (vkq, a) = rest.split_at(shape.channels());
        let vkq = self.convolve(recurrence, vkq);
        let (keys, queries) = vkq[shape.values()..].split_at(shape.keys());
        let mut out = Vec::new();
        for (head, columns) in self.columns.iter_mut().enumerate() {
            let (q, k) = (key_head(shape, queries, head), key_head(shape, keys, head));
            let time_step = softplus(a[head] + recurrence.dt_bias[head]).clamp(shortest, longest);
            let decay = (-recurrence.a_log[head].exp() * time_step).exp();
            let skip = recurrence.skip.map_or(0.0, |skip| skip[head]);
            for (column, v) in columns.iter_mut().zip(&vkq[head * shape.value_size..]) {
                (column.iter_mut().zip(k)).for_each(|(s, k)| *s = decay * *s + k * time_step * v);
                out.push((dot(q.to_vec(), column) + skip * v) * silu(z[out.len()]));
            }
        }
        for run in out.chunks_mut(shape.values() / shape.key_heads) {
            divide_by_rms(run, recurrence.norm.epsilon);
        }
        weigh(recurrence.norm, adapter, &mut out);
        out
    }
}
