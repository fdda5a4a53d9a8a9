//! The recurrence itself. A task takes some strips of one head of one sequence, and each strip in
//! turn stays in L1 while all of the sequence's rows pass over it.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use super::states::{Floats, States};
use super::strip::{Update, recall};
use super::take_rows;
use crate::cpu::adapter::Adapter;
use crate::cpu::grid::{Buffer, GridMut};
use crate::cpu::isa::Isa;
use crate::cpu::math::{exp, sum_of};
use crate::cpu::step::ThreadScratch;
use crate::cpu::{Cpu, Step};
use crate::state::STRIP_COLUMNS;
use crate::{Batch, Recurrence, Rule, Sequence};

/// Heads are split until the longest sequence has this many tasks for each thread.
const THREAD_TASKS: usize = 4;

struct Task<'a> {
    batch: &'a Batch<Arc<Adapter>>,
    recurrence: &'a Recurrence<'a, Cpu>,
    states: &'a States<'a>,
    sequence: &'a Sequence,
    head: usize,
    /// Within the head.
    strips: Range<usize>,
}

pub(super) fn scan<I: Isa>(
    isa: I,
    step: &mut Step,
    recurrence: &Recurrence<'_, Cpu>,
    states: &States,
    x: &Buffer,
    convolved: &Buffer,
    out: &mut Buffer,
) {
    let (batch, shape, out) = (&step.batch, states.shape(), out.grid());
    let longest = batch.sequences.iter().map(|it| it.rows.len()).max();
    // As many sequences like the longest would be as much work as the batch is.
    let sequences = batch.tokens.len().div_ceil(longest.unwrap_or(1)).max(1);
    let head_tasks = (THREAD_TASKS * step.pool.threads())
        .div_ceil(sequences * shape.value_heads)
        .min(shape.head_strips());
    let sequence_tasks = shape.value_heads * head_tasks;
    let tasks = batch.sequences.len() * sequence_tasks;
    step.pool
        .for_each_with(&mut step.scratch, tasks, |index, scratch| {
            let bound = |part: usize| shape.head_strips() * part / head_tasks;
            let task = Task {
                batch,
                recurrence,
                states,
                sequence: &batch.sequences[index / sequence_tasks],
                head: index % sequence_tasks / head_tasks,
                strips: bound(index % head_tasks)..bound(index % head_tasks + 1),
            };
            // SAFETY: each task runs once. Those of one sequence differ in columns, and `Step::begin`
            // checked that sequences share no row.
            let out = unsafe { out.claim(task.sequence.rows.clone(), task.columns()) };
            isa.vectorize(
                #[inline(always)]
                || task.run(isa, x, convolved, out, scratch),
            );
        });
}

impl Task<'_> {
    /// Its part of the values, and of the outputs.
    #[inline(always)]
    fn columns(&self) -> Range<usize> {
        let size = self.states.shape().value_size;
        let column = |strip: usize| self.head * size + size.min(strip * STRIP_COLUMNS);
        column(self.strips.start)..column(self.strips.end)
    }

    #[inline(always)]
    fn run<I: Isa>(
        &self,
        isa: I,
        x: &Buffer,
        convolved: &Buffer,
        mut out: GridMut<'_, f32>,
        scratch: &mut ThreadScratch,
    ) {
        let (shape, rows) = (self.states.shape(), self.sequence.rows.clone());
        let (strips, token_floats) = (self.strips.len(), 2 + 2 * shape.key_size);
        // The buffers' rows are far apart, so what each strip reads again is packed first.
        let tokens = scratch.operands.take::<f32>(rows.len() * token_floats);
        let values: &mut [Floats] = take_rows(&mut scratch.totals, rows.len() * strips);
        let first_value = self.recurrence.rule.columns(shape).v + self.columns().start;
        let packed = tokens
            .chunks_exact_mut(token_floats)
            .zip(values.chunks_exact_mut(strips));
        for (row, (token, values)) in rows.zip(packed) {
            self.pack_token::<I>(x.row(row), convolved.row(row), token);
            let (values, spare) = values.as_flattened_mut().split_at_mut(out.columns());
            values.copy_from_slice(&convolved.row(row)[first_value..][..out.columns()]);
            spare.fill(0.0);
        }
        let unsaved = take_rows(&mut scratch.floats, shape.key_size);
        for (index, strip) in self.strips.clone().enumerate() {
            let rows = tokens
                .chunks_exact(token_floats)
                .zip(values[index..].iter_mut().step_by(strips));
            self.scan_strip(isa, self.head * shape.head_strips() + strip, rows, unsaved);
        }
        let width = out.columns();
        for (index, outputs) in values.chunks_exact(strips).enumerate() {
            out.row(index)
                .copy_from_slice(&outputs.as_flattened()[..width]);
        }
    }

    /// Writes `[decay, strength, key…, query…]`, where the strength scales what the token writes.
    #[inline(always)]
    fn pack_token<I: Isa>(&self, x: &[f32], convolved: &[f32], token: &mut [f32]) {
        let (shape, recurrence, head) = (self.states.shape(), self.recurrence, self.head);
        let (columns, size) = (recurrence.rule.columns(shape), shape.key_size);
        let first = head / (shape.value_heads / shape.key_heads) * size;
        let (scalars, vectors) = token.split_at_mut(2);
        let (key, query) = vectors.split_at_mut(size);
        key.copy_from_slice(&convolved[columns.k + first..][..size]);
        query.copy_from_slice(&convolved[columns.q + first..][..size]);

        let a = x[columns.a + head] + recurrence.dt_bias[head];
        let softplus = a.max(0.0) + exp::<I>(-a.abs()).ln_1p();
        let (time_step, strength) = match recurrence.rule {
            Rule::GatedDelta => {
                set_length(key, 1.0);
                set_length(query, 1.0 / (size as f32).sqrt());
                (softplus, 1.0 / (1.0 + exp::<I>(-x[columns.b + head])))
            }
            Rule::Mamba2 {
                time_step_limit: [shortest, longest],
            } => {
                let time_step = softplus.clamp(shortest, longest);
                (time_step, time_step)
            }
        };
        let decay = exp::<I>(-exp::<I>(recurrence.a_log[head]) * time_step);
        scalars.copy_from_slice(&[decay, strength]);
    }

    /// Turns each row's values into its outputs. `unsaved` holds the strip between saves.
    #[inline(always)]
    fn scan_strip<'a, I: Isa>(
        &self,
        isa: I,
        strip: usize,
        rows: impl Iterator<Item = (&'a [f32], &'a mut Floats)>,
        unsaved: &mut [Floats],
    ) {
        let (shape, sequence) = (self.states.shape(), self.sequence);
        // SAFETY: the strip is this task's alone. The one after it is only prefetched.
        let cell = |state, strip| unsafe { self.states.cell(self.batch, state, strip) };
        if sequence.initial_state.is_none() {
            unsaved.fill([0.0; STRIP_COLUMNS]);
        }
        let unsaved = Cell::from_mut(unsaved).as_slice_of_cells();
        // A decode is bound by memory, and its thread most likely takes the next strip next.
        let [mut from, mut next] = [strip, strip + 1]
            .map(|strip| (sequence.initial_state).map_or(unsaved, |state| cell(state, strip)));
        let mut saves = self.batch.state_saves[sequence.state_saves.clone()]
            .iter()
            .peekable();
        let skip = self.recurrence.skip.map_or(0.0, |skip| skip[self.head]);

        for (row, (token, values)) in sequence.rows.clone().zip(rows) {
            let (decay, strength) = (token[0], token[1]);
            let (key, query) = token[2..].split_at(shape.key_size);
            let recalled = match self.recurrence.rule {
                Rule::GatedDelta => recall::<I>(from, key),
                Rule::Mamba2 { .. } => [0.0; STRIP_COLUMNS],
            };
            let mut written = *values;
            for (written, recalled) in written.iter_mut().zip(recalled) {
                *written = strength * (*written - decay * recalled);
            }
            let save = saves.next_if(|save| save.end_row == row + 1);
            let to = save.map_or(unsaved, |save| cell(save.pages, strip));
            let update = Update {
                decay,
                key,
                written,
            };
            let read = update.apply(isa, [from, to, next], query);
            for (value, read) in values.iter_mut().zip(read) {
                *value = I::mul_add(skip, *value, read);
            }
            (from, next) = (to, to);
        }
    }
}

/// `x ← length · x / √(Σx² + 10⁻⁶)`
#[inline(always)]
fn set_length(x: &mut [f32], length: f32) {
    let scale = length / (sum_of(x, |x| x * x) + 1e-6).sqrt();
    for x in x {
        *x *= scale;
    }
}
