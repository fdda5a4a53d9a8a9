//! The operations that treat each row by itself.

use std::sync::Arc;

use super::adapter::Adapter;
use super::grid::{Buffer, GridMut};
use super::isa::Isa;
use super::math::{sum, sum_of};
use super::matrix::Matrix;
use super::pool::Pool;
use super::{Cpu, Step};
use crate::{Batch, Norm, NormKind, PATCH_ONLY, Residual, Rows};

/// Less work than this many elements is not worth handing to another thread.
const TASK_ELEMENTS: usize = 8192;

/// Calls `kernel`, vectorised, with each of the first `rows` rows of `out`.
pub(super) fn for_each_row<I: Isa, T: Send>(
    isa: I,
    pool: &mut Pool,
    out: GridMut<'_, T>,
    rows: usize,
    kernel: impl Fn(usize, &mut [T]) + Sync,
) {
    let task_rows = TASK_ELEMENTS.div_ceil(out.columns());
    pool.for_each(rows.div_ceil(task_rows), |task| {
        let rows = task * task_rows..rows.min((task + 1) * task_rows);
        // SAFETY: each task runs once, and has rows of its own.
        let mut out = unsafe { out.claim(rows.clone(), 0..out.columns()) };
        isa.vectorize(
            #[inline(always)]
            || {
                for (index, row) in rows.enumerate() {
                    kernel(row, out.row(index));
                }
            },
        );
    });
}

pub(super) fn embed<I: Isa>(isa: I, step: &mut Step, table: &Matrix, scale: f32, out: &mut Buffer) {
    let batch = &step.batch;
    for_each_row(
        isa,
        &mut step.pool,
        out.grid(),
        batch.tokens.len(),
        |row, out| {
            let out = &mut out[..table.inputs];
            match batch.tokens[row] {
                PATCH_ONLY.. => out.fill(0.0),
                token => table
                    .whole()
                    .read_row(token as usize, out, |out, weight| *out = weight),
            }
            add(out, batch.patch(row).unwrap_or_default());
            out.iter_mut().for_each(|out| *out *= scale);
        },
    );
}

pub(super) fn add_embedding<I: Isa>(
    isa: I,
    step: &mut Step,
    table: &Matrix,
    scale: f32,
    out: &mut Buffer,
) {
    let tokens = &step.batch.tokens;
    for_each_row(isa, &mut step.pool, out.grid(), tokens.len(), |row, out| {
        let token = (tokens[row] & !PATCH_ONLY) as usize;
        if token < table.outputs {
            let add_scaled = |out: &mut f32, weight| *out += scale * weight;
            table
                .whole()
                .read_row(token, &mut out[..table.inputs], add_scaled);
        }
    });
}

#[inline(always)]
pub(super) fn add(sum: &mut [f32], values: &[f32]) {
    for (sum, value) in sum.iter_mut().zip(values) {
        *sum += value;
    }
}

pub(super) fn rotary_angles(
    step: &Step,
    frequencies: [&Vec<f32>; 2],
    magnitude: f32,
    angles: &mut Buffer,
) {
    let mut angles = angles.grid();
    for (row, position, sequence) in step.batch.positions() {
        let frequencies = frequencies[usize::from(sequence.long_rope)];
        let (cos, sin) = angles.row(row).split_at_mut(frequencies.len());
        for ((cos, sin), frequency) in cos.iter_mut().zip(sin).zip(frequencies) {
            let theta = position as f32 * frequency;
            (*cos, *sin) = (magnitude * theta.cos(), magnitude * theta.sin());
        }
    }
}

pub(super) fn norm<I: Isa>(
    isa: I,
    step: &mut Step,
    norm: Option<&Norm<Cpu>>,
    rows: Rows,
    residual: Residual<'_, Cpu>,
    x: &mut Buffer,
    out: &mut Buffer,
) {
    let (batch, width, x) = (&step.batch, x.width, x.grid());
    for_each_row(
        isa,
        &mut step.pool,
        out.grid(),
        batch.count(rows),
        #[inline(always)]
        |index, out| {
            let row = batch.source_row(rows, index);
            // SAFETY: each index comes once, and `Step::begin` checked that no output row is repeated.
            let mut x = unsafe { x.claim(row..row + 1, 0..width) };
            for branch in residual.branches {
                for (x, branch) in x.row(0).iter_mut().zip(branch.row(row)) {
                    *x += residual.branch_scale * branch;
                }
            }
            if residual.scale != 1.0 && !residual.branches.is_empty() {
                x.row(0).iter_mut().for_each(|x| *x *= residual.scale);
            }
            out[..width].copy_from_slice(x.row(0));
            if let Some(norm) = norm {
                normalise(norm, batch, row, &mut out[..width]);
            }
        },
    );
}

pub(super) fn norm_runs<I: Isa>(isa: I, step: &mut Step, norm: &Norm<Cpu>, x: &mut Buffer) {
    let (batch, width) = (&step.batch, x.width);
    for_each_row(
        isa,
        &mut step.pool,
        x.grid(),
        batch.tokens.len(),
        #[inline(always)]
        |row, x| {
            for run in x[..width].chunks_exact_mut(norm.weight.len()) {
                normalise(norm, batch, row, run);
            }
        },
    );
}

/// Normalises in place, with the weights that apply to batch row `row`.
#[inline(always)]
pub(super) fn normalise(norm: &Norm<Cpu>, batch: &Batch<Arc<Adapter>>, row: usize, x: &mut [f32]) {
    let (weight, bias) = match batch
        .adapter_of(row)
        .and_then(|adapter| adapter.norm(norm.id))
    {
        Some(own) => (&own.weight, &own.bias),
        None => (&norm.weight, &norm.bias),
    };
    let width = x.len() as f32;
    let mean = match norm.kind {
        NormKind::Rms => 0.0,
        NormKind::Layer => sum(x) / width,
    };
    let variance = sum_of(x, |x| (x - mean) * (x - mean)) / width;
    let scale = 1.0 / (variance + norm.epsilon).sqrt();
    for (x, weight) in x.iter_mut().zip(weight) {
        *x = (*x - mean) * scale * weight;
    }
    add(x, bias.as_deref().unwrap_or_default());
}
