//! The launches of kernels/cuda/recurrent.cu and recurrent_chunks.cu.

use std::sync::Arc;

use super::Cuda;
use super::compile::Program;
use super::context::Context;
use super::memory::{Address, NULL};
use super::module::{Kernel, Module};
use super::recurrent_spans::{SPAN_ROWS, Span};
use super::step::Step;
use super::tensor::{Buffer, Vector};
use crate::error::Result;
use crate::state::StateLayout;
use crate::{Dtype, KernelError, PageLayout, Recurrence, Rows, Rule, StateShape};

/// A strip of a state must fit a warp's registers.
const MAX_KEY_SIZE: usize = 256;
/// The limit of a grid's second dimension, which never needs more blocks than there are channels.
const MAX_CHANNELS: usize = 65_535;
const CONV_THREADS: usize = 256;
/// In the kernels that give each warp a strip, or a run of the norm.
const BLOCK_WARPS: usize = 4;
/// `Mixing` in recurrent_chunks.cu.
const MIXING_BYTES: usize = 4 * size_of::<f32>() + 2 * SPAN_ROWS * size_of::<u16>();

pub(super) struct RecurrentKernels {
    context: Arc<Context>,
    layout: StateLayout,
    convolve: Kernel,
    scan_tokens: Kernel,
    prepare_chunks: Kernel,
    scan_chunks: Kernel,
    gate_and_normalise: Kernel,
}

/// The buffers of [`Backend::recur`](crate::Backend::recur).
pub(super) struct RecurrentBuffers<'a> {
    pub x: &'a Buffer,
    pub convolved: &'a mut Buffer,
    pub out: &'a mut Buffer,
}

fn check(shape: StateShape) -> Result<()> {
    for (what, size, limit) in [
        ("key or state size", shape.key_size, MAX_KEY_SIZE),
        (
            "number of convolved channels",
            shape.channels(),
            MAX_CHANNELS,
        ),
    ] {
        if size > limit {
            return Err(KernelError::Unsupported(format!(
                "the recurrent layers' {what} is {size}, but the CUDA back end takes at most \
                 {limit}; use --device cpu"
            )));
        }
    }
    Ok(())
}

/// The address of a column of row 0.
fn column(buffer: &Buffer, column: usize) -> Address {
    buffer.floats() + (column * size_of::<f32>()) as Address
}

impl RecurrentKernels {
    /// `None`, with nothing compiled, for a model with no recurrent layers.
    pub(super) fn new(
        context: &Arc<Context>,
        dtype: Dtype,
        pages: &PageLayout,
    ) -> Result<Option<Self>> {
        let Some(layout) = pages.states() else {
            return Ok(None);
        };
        check(layout.shape)?;
        let card = &context.card;
        let tokens = Module::load(context, &Program::recurrent(card, dtype, layout.shape))?;
        let chunks = Module::load(context, &Program::recurrent_chunks(card, layout.shape))?;
        Ok(Some(Self {
            context: Arc::clone(context),
            layout,
            convolve: tokens.kernel(c"convolve", CONV_THREADS)?,
            scan_tokens: tokens.kernel(c"scan_tokens", 32 * BLOCK_WARPS)?,
            prepare_chunks: chunks.kernel(c"prepare_chunks", SPAN_ROWS * SPAN_ROWS)?,
            scan_chunks: chunks.kernel(c"scan_chunks", 32 * BLOCK_WARPS)?,
            gate_and_normalise: tokens.kernel(c"gate_and_normalise", 32 * BLOCK_WARPS)?,
        }))
    }

    /// Room for the `Directions` and the `Mixing` of the largest step.
    fn reserve_prepared(&self, step: &mut Step) -> Result<[Address; 2]> {
        let (shape, rows) = (self.layout.shape, step.limits.rows);
        let directions = 2 * shape.key_size.next_multiple_of(16) * size_of::<u16>();
        let directions = rows * shape.key_heads * directions;
        let mixings = rows * shape.value_heads * MIXING_BYTES;
        let what = "the recurrent layers' scratch space";
        let memory = step
            .prepared
            .reserve(&self.context, directions + mixings, what)?;
        Ok([memory.address(), memory.span(directions, mixings)])
    }

    /// `pool` is where page 0 starts, and `page_bytes` the distance to the next.
    pub(super) fn recur(
        &self,
        step: &mut Step,
        recurrence: Recurrence<'_, Cuda>,
        (pool, page_bytes): (Address, usize),
        RecurrentBuffers { x, convolved, out }: RecurrentBuffers,
    ) -> Result<()> {
        let (shape, rule, norm) = (self.layout.shape, recurrence.rule, recurrence.norm);
        assert_eq!(
            [x.width, convolved.width, out.width],
            [rule.inputs(shape), shape.channels(), shape.values()]
        );
        assert!(step.limits.state_pages >= self.layout.pages());
        let rows = step.rows(Rows::All, &[x, convolved, out]);
        // Reserved in any step, so that the first one shows how much memory steps take.
        let [directions, mixings] = self.reserve_prepared(step)?;

        let (chunks, tokens) = (step.plan.shape.chunk_spans, step.plan.shape.token_spans);
        let (stream, spans, pages) = (step.stream, step.lists.spans, step.lists.pages);
        let token_spans = spans + (chunks * size_of::<Span>()) as Address;
        let (page_floats, page_cells) = (page_bytes / size_of::<f32>(), self.layout.page_cells);
        let first_cell = self.layout.cells(recurrence.layer).start;

        let (columns, x_stride, is_delta) =
            (rule.columns(shape), x.stride(), rule == Rule::GatedDelta);
        let [inputs, z, a] = [columns.channels, columns.z, columns.a].map(|at| column(x, at));
        let [q, k, v] = [columns.q, columns.k, columns.v].map(|at| column(convolved, at));
        let (b, [shortest, longest]) = match rule {
            Rule::GatedDelta => (column(x, columns.b), [0.0, f32::INFINITY]),
            Rule::Mamba2 { time_step_limit } => (NULL, time_step_limit),
        };
        let [weights, a_log, dt_bias] =
            [recurrence.conv_weight, recurrence.a_log, recurrence.dt_bias].map(Vector::address);
        let [bias, skips] =
            [recurrence.conv_bias, recurrence.skip].map(|it| it.map_or(NULL, Vector::address));
        let run = rule.norm_run(shape);

        // SAFETY: each list matches its kernel's parameters.
        unsafe {
            self.convolve.launch(
                stream,
                [chunks + tokens, shape.channels().div_ceil(CONV_THREADS)],
                [
                    &spans,
                    &pool,
                    &pages,
                    &page_floats,
                    &page_cells,
                    &first_cell,
                    &inputs,
                    &x_stride,
                    &weights,
                    &bias,
                    &convolved.floats(),
                ],
            )?;
            self.scan_tokens.launch(
                stream,
                [tokens, shape.strips().div_ceil(BLOCK_WARPS)],
                [
                    &token_spans,
                    &pool,
                    &pages,
                    &page_floats,
                    &page_cells,
                    &first_cell,
                    &a,
                    &b,
                    &x_stride,
                    &a_log,
                    &dt_bias,
                    &shortest,
                    &longest,
                    &skips,
                    &q,
                    &k,
                    &v,
                ],
            )?;
            self.prepare_chunks.launch(
                stream,
                [chunks, shape.key_heads],
                [
                    &spans,
                    &a,
                    &b,
                    &x_stride,
                    &a_log,
                    &dt_bias,
                    &shortest,
                    &longest,
                    &q,
                    &k,
                    &directions,
                    &mixings,
                ],
            )?;
            let blocks = shape.value_heads * shape.head_strips().div_ceil(BLOCK_WARPS);
            self.scan_chunks.launch(
                stream,
                [chunks, blocks],
                [
                    &spans,
                    &pool,
                    &pages,
                    &page_floats,
                    &page_cells,
                    &first_cell,
                    &is_delta,
                    &directions,
                    &mixings,
                    &skips,
                    &v,
                ],
            )?;
            self.gate_and_normalise.launch(
                stream,
                [rows, (shape.values() / run).div_ceil(BLOCK_WARPS)],
                [
                    &v,
                    &z,
                    &x_stride,
                    &!is_delta,
                    &run,
                    &step.lists.norm_adapters,
                    &norm.id,
                    &norm.weight.address(),
                    &norm.weight.length,
                    &norm.epsilon,
                    &out.halves(),
                ],
            )
        }
    }
}
