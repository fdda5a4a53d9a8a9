//! A grouped product: the base's tiles, and then the adapters' runs.

use super::GroupedKernels;
use super::routing::{Routing, SHORT_SLOTS};
use crate::cuda::Cuda;
use crate::cuda::adapter::MAX_STACKED_PAIRS;
use crate::cuda::memory::{Address, Allocation, NULL};
use crate::cuda::step::Step;
use crate::cuda::tensor::{Buffer, padded};
use crate::cuda::tiles::{TALL_SIDE, TiledProduct};
use crate::cuda::weights::Weights;
use crate::error::Result;
use crate::{GroupedLinear, Rows, StackShape};

/// The outputs of a block of `multiply_short_tiles`.
const SHORT_OUTPUTS: usize = 32;

/// Inputs whose every slot starts on 16 bytes, and is padded with zeros.
struct Aligned {
    x: Address,
    x_stride: usize,
    input_stride: usize,
}

impl GroupedKernels {
    pub(in crate::cuda) fn multiply(
        &self,
        step: &mut Step,
        linear: &GroupedLinear<'_, Cuda>,
        routing: &mut Routing,
        x: &Buffer,
        y: &mut Buffer,
    ) -> Result<()> {
        let (stack, slots) = (linear.stack, routing.shape.slots());
        let StackShape {
            count,
            outputs,
            inputs,
            ..
        } = stack.shape;
        assert_eq!(count, routing.shape.matrices());
        assert!((slots - 1) * linear.input_stride + inputs <= x.width);
        assert!(slots * outputs <= y.width);
        let mut is_updated = false;
        for shape in (step.adapters.iter()).filter_map(|it| *it.stack_shapes.get(linear.id)?) {
            assert!(shape.inputs.is_none_or(|own| own == inputs) && shape.min_outputs <= outputs);
            is_updated = true;
        }
        // No router sorts the slots of heads, and one sort serves all layers.
        if routing.lists.serial != step.serial {
            self.sort(step, routing)?;
        }
        let lists = routing.lists;
        let rows = step.rows(Rows::All, &[x, y]).min(lists.rows);
        let Aligned {
            x,
            x_stride,
            input_stride,
        } = self.align(step, linear, routing, x, rows)?;

        let (sorted, inputs) = (routing.sorted.address(), padded(inputs));
        let (y, y_full, y_stride) = (y.address(), y.is_full(), y.stride());
        let product = TiledProduct {
            tiles: routing.tiles.address(),
            sorted,
            x,
            y,
            biases: stack.biases.as_ref().map_or(NULL, Allocation::address),
            rows: rows as u32,
            tile_slots: lists.tile_slots as u32,
            x_stride: x_stride as u32,
            input_stride: input_stride as u32,
            inputs: inputs as u32,
            is_gathered: false.into(),
            y_full: y_full.into(),
            y_stride: y_stride as u32,
            outputs: outputs as u32,
            tile_count: lists.tiles as u32,
        };
        match &stack.weights {
            Weights::Float(weights) => self.multiply_floats(step, &product, &weights.memory)?,
            Weights::Quantized(weights) => weights.multiply(step, product)?,
        }
        let updates = is_updated || step.plan.replayable;
        // SAFETY: the list matches the kernel's parameters.
        unsafe {
            self.update.launch(
                step.stream,
                [if updates { lists.runs } else { 0 }, MAX_STACKED_PAIRS],
                [
                    &routing.runs.address(),
                    &sorted,
                    &linear.id,
                    &x,
                    &x_stride,
                    &input_stride,
                    &inputs,
                    &y,
                    &y_full,
                    &y_stride,
                    &outputs,
                ],
            )
        }
    }

    fn multiply_floats(
        &self,
        step: &Step,
        product: &TiledProduct,
        weights: &Allocation,
    ) -> Result<()> {
        let (kernel, block_outputs) = match product.tile_slots as usize {
            SHORT_SLOTS => (&self.multiply_short, SHORT_OUTPUTS),
            _ => (&self.multiply_tall, TALL_SIDE),
        };
        let runs = (product.outputs as usize).div_ceil(block_outputs);
        let grid = [runs, product.tile_count as usize];
        // SAFETY: the list matches the parameters that both kernels have.
        unsafe { kernel.launch(step.stream, grid, [product, &weights.address()]) }
    }

    /// `x` itself at the sizes of real models, and at others a copy.
    fn align(
        &self,
        step: &Step,
        linear: &GroupedLinear<'_, Cuda>,
        routing: &mut Routing,
        x: &Buffer,
        rows: usize,
    ) -> Result<Aligned> {
        let (inputs, input_stride) = (linear.stack.shape.inputs, linear.input_stride);
        let (is_padded, x, x_stride) = (inputs == x.width, x.halves(), x.stride());
        if input_stride.is_multiple_of(8) && (inputs.is_multiple_of(8) || is_padded) {
            return Ok(Aligned {
                x,
                x_stride,
                input_stride,
            });
        }
        let slots = routing.shape.slots();
        // Room for all rows, so that it has stopped growing before any graph is recorded.
        let bytes = routing.rows * slots * padded(inputs) * size_of::<u16>();
        let copy = (routing.aligned).reserve(&self.context, bytes, "activations")?;
        // SAFETY: the list matches the kernel's parameters.
        unsafe {
            self.align.launch(
                step.stream,
                [rows, slots],
                [&x, &x_stride, &input_stride, &inputs, &copy.address()],
            )
        }?;
        Ok(Aligned {
            x: copy.address(),
            x_stride: slots * padded(inputs),
            input_stride: padded(inputs),
        })
    }
}
