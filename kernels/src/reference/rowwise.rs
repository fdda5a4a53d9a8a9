//! The operations that treat each row by itself.

use super::{Buffer, Lease, Matrix, Reference, Step, dot, sigmoid};
use crate::{Activation, Gate, Norm, NormKind, PATCH_ONLY, Residual, Rows};

pub(super) fn add_embedding(batch: &Step, table: &Matrix, scale: f32, out: &mut Buffer) {
    for (token, out) in batch.tokens.iter().zip(&mut out.rows) {
        let values = table.rows.get((token & !PATCH_ONLY) as usize);
        for (out, value) in out.iter_mut().zip(values.into_iter().flatten()) {
            *out += scale * value;
        }
    }
}

/// `x / √(mean(x²) + epsilon)`, in place.
pub(super) fn divide_by_rms(x: &mut [f32], epsilon: f32) {
    let deviation = (dot(x.to_vec(), x) / x.len() as f32 + epsilon).sqrt();
    x.iter_mut().for_each(|x| *x /= deviation);
}

/// Multiplies by the weight of `norm` and adds its bias, or those that `adapter` brings.
pub(super) fn weigh(norm: &Norm<Reference>, adapter: Option<&Lease>, x: &mut [f32]) {
    let (weight, bias) = match adapter.and_then(|adapter| adapter.norm(norm.id)) {
        Some(own) => (&own.weight, &own.bias),
        None => (&norm.weight, &norm.bias),
    };
    for (i, x) in x.iter_mut().enumerate() {
        *x = *x * weight[i] + bias.as_ref().map_or(0.0, |bias| bias[i]);
    }
}

pub(super) fn normalise(norm: &Norm<Reference>, adapter: Option<&Lease>, x: &mut [f32]) {
    if norm.kind == NormKind::Layer {
        let mean = dot(std::iter::repeat(1.0), x) / x.len() as f32;
        x.iter_mut().for_each(|x| *x -= mean);
    }
    divide_by_rms(x, norm.epsilon);
    weigh(norm, adapter, x);
}

pub(super) fn norm(
    batch: &Step,
    norm: Option<&Norm<Reference>>,
    rows: Rows,
    residual: Residual<'_, Reference>,
    x: &mut Buffer,
    out: &mut Buffer,
) {
    for index in 0..batch.count(rows) {
        let row = batch.source_row(rows, index);
        if !residual.branches.is_empty() {
            for (i, x) in x.rows[row].iter_mut().enumerate() {
                let branches = residual.branches.iter().map(|branch| branch.rows[row][i]);
                *x = residual.scale * (*x + residual.branch_scale * branches.sum::<f32>());
            }
        }
        out.rows[index].copy_from_slice(&x.rows[row]);
        if let Some(norm) = norm {
            normalise(norm, batch.adapter_of(row), &mut out.rows[index]);
        }
    }
}

pub(super) fn norm_runs(batch: &Step, norm: &Norm<Reference>, x: &mut Buffer) {
    for row in 0..batch.tokens.len() {
        for run in x.rows[row].chunks_mut(norm.weight.len()) {
            normalise(norm, batch.adapter_of(row), run);
        }
    }
}

fn gated(activation: Activation, g: f32, up: f32) -> f32 {
    match activation {
        Activation::Silu => g * sigmoid(g) * up,
        Activation::GeluTanh => {
            let inner = (2.0 / std::f32::consts::PI).sqrt() * (g + 0.044715 * g.powi(3));
            0.5 * g * (1.0 + inner.tanh()) * up
        }
        Activation::ReluSquared => g.max(0.0).powi(2) * up,
        Activation::Sigmoid => sigmoid(g) * up,
        Activation::ClampedSwiglu { alpha, limit } => {
            let g = g.min(limit);
            g * sigmoid(alpha * g) * (up.clamp(-limit, limit) + 1.0)
        }
    }
}

pub(super) fn activate(
    batch: &Step,
    activation: Activation,
    slots: usize,
    x: &Buffer,
    out: &mut Buffer,
) {
    for (x, out) in x.rows.iter().zip(&mut out.rows).take(batch.tokens.len()) {
        let width = out.len() / slots;
        for (x, out) in x.chunks(x.len() / slots).zip(out.chunks_mut(width)) {
            for (i, out) in out.iter_mut().enumerate() {
                *out = match activation {
                    Activation::ClampedSwiglu { .. } => gated(activation, x[2 * i], x[2 * i + 1]),
                    _ => gated(activation, x[i], x.get(width + i).copied().unwrap_or(1.0)),
                };
            }
        }
    }
}

pub(super) fn gate(batch: &Step, gate: Gate<'_, Reference>, x: &Buffer, out: &mut Buffer) {
    for row in 0..batch.tokens.len() {
        let (gates, x) = (&gate.gate.rows[row], &x.rows[row][gate.first_column..]);
        for (i, out) in out.rows[row].iter_mut().enumerate() {
            *out = gated(gate.activation, gates[i % gates.len()], x[i]);
        }
    }
}
