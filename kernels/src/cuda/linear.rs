//! The base model's share of a linear layer: by cuBLASLt, or by kernels/cuda/int8.cuh.

use std::sync::Arc;

use super::context::Context;
use super::gemm::Weights;
use super::matrix::{Format, Matrix};
use super::memory::NULL;
use super::module::{Kernel, Module};
use super::rows::{BLOCK_COLUMNS, THREADS};
use super::step::Step;
use super::tensor::{Buffer, Vector, padded};
use crate::error::Result;

/// The rows, and the outputs, of a block of `multiply_int8`.
const INT8_BLOCK: usize = 32;
const INT8_THREADS: usize = 256;
/// Dequantising first moves five bytes for each weight, and `multiply_int8` at most one for each
/// block of rows. But its blocks share no loads of `x`, so it is no match for cuBLASLt on a prompt.
const MAX_FUSED_ROWS: usize = 2 * INT8_BLOCK;
/// Room for the slice of an int8 matrix that cuBLASLt is working on.
pub(super) const SLICE_BYTES: usize = 64 << 20;
/// A slice this wide fills any card.
const MAX_SLICE_OUTPUTS: usize = 8192;

/// The outputs in each slice of a matrix but the last. Slices are of nearly one size, so that none
/// leaves the card idle, and start on the 256 bytes of `y` that cuBLASLt may count on.
fn slice_outputs(outputs: usize, inputs: usize) -> usize {
    const UNIT: usize = 128;
    let most = (SLICE_BYTES / (2 * inputs)).min(MAX_SLICE_OUTPUTS);
    let slices = outputs.div_ceil(most / UNIT * UNIT);
    outputs.div_ceil(slices).next_multiple_of(UNIT)
}

pub(super) struct BaseProducts {
    context: Arc<Context>,
    write_bias: Kernel,
    dequantize: Kernel,
    multiply_int8: Kernel,
}

impl BaseProducts {
    pub(super) fn new(context: &Arc<Context>, module: &Arc<Module>) -> Result<Self> {
        Ok(Self {
            context: Arc::clone(context),
            write_bias: module.kernel(c"write_bias", THREADS)?,
            dequantize: module.kernel(c"dequantize", THREADS)?,
            multiply_int8: module.kernel(c"multiply_int8", INT8_THREADS)?,
        })
    }

    /// `y = W x + bias`, over the first `rows` rows.
    pub(super) fn multiply(
        &self,
        step: &mut Step,
        matrix: &Matrix,
        x: &Buffer,
        y: &mut Buffer,
        rows: usize,
    ) -> Result<()> {
        assert!(x.width == matrix.inputs && y.width >= matrix.outputs);
        match &matrix.format {
            Format::Int8 { scales } if rows <= MAX_FUSED_ROWS => {
                self.fused(step, matrix, scales, x, y, rows)
            }
            Format::Int8 { scales } => self.in_slices(step, matrix, scales, x, y, rows),
            Format::Float => {
                let accumulate = self.write_bias(step, matrix, y, rows)?;
                let weights = Weights {
                    memory: &matrix.weights,
                    outputs: 0..padded(matrix.outputs),
                };
                (step.gemms).multiply(step.stream, weights, x, y, rows, accumulate)
            }
        }
    }

    fn fused(
        &self,
        step: &Step,
        matrix: &Matrix,
        scales: &Vector,
        x: &Buffer,
        y: &mut Buffer,
        rows: usize,
    ) -> Result<()> {
        let (weights, scales) = (matrix.weights.address(), scales.address());
        let bias = matrix.bias.as_ref().map_or(NULL, Vector::address);
        let outputs = padded(matrix.outputs);
        let (x, x_stride) = (x.halves(), x.stride());
        let (y, y_full, y_stride) = (y.address(), y.is_full(), y.stride());
        // SAFETY: the list matches the kernel's parameters.
        unsafe {
            self.multiply_int8.launch(
                step.stream,
                [rows, outputs].map(|count| count.div_ceil(INT8_BLOCK)),
                [
                    &weights, &scales, &bias, &outputs, &x, &x_stride, &rows, &y, &y_full,
                    &y_stride,
                ],
            )
        }
    }

    fn in_slices(
        &self,
        step: &mut Step,
        matrix: &Matrix,
        scales: &Vector,
        x: &Buffer,
        y: &mut Buffer,
        rows: usize,
    ) -> Result<()> {
        let accumulate = self.write_bias(step, matrix, y, rows)?;
        // Always of one size, so that it never moves under a recorded graph.
        let memory = (step.slice).reserve(&self.context, SLICE_BYTES, "dequantised weights")?;
        let (weights, scales) = (matrix.weights.address(), scales.address());
        let (height, inputs) = (padded(matrix.outputs), x.stride());
        let size = slice_outputs(height, inputs);
        for first in (0..height).step_by(size) {
            let outputs = first..height.min(first + size);
            let out = memory.span(0, 2 * outputs.len() * inputs);
            // SAFETY: the list matches the kernel's parameters.
            unsafe {
                self.dequantize.launch(
                    step.stream,
                    [outputs.len(), inputs.div_ceil(BLOCK_COLUMNS)],
                    [&weights, &scales, &inputs, &first, &out],
                )
            }?;
            let slice = Weights { memory, outputs };
            (step.gemms).multiply(step.stream, slice, x, y, rows, accumulate)?;
        }
        Ok(())
    }

    /// Starts `y` at the matrix's bias, and says whether there is one. cuBLASLt's own epilogue would
    /// save this launch, but it is not offered for every pairing of input and output formats.
    fn write_bias(
        &self,
        step: &Step,
        matrix: &Matrix,
        y: &mut Buffer,
        rows: usize,
    ) -> Result<bool> {
        let Some(bias) = &matrix.bias else {
            return Ok(false);
        };
        let (y, y_full, y_stride) = (y.address(), y.is_full(), y.stride());
        // SAFETY: the list matches the kernel's parameters.
        unsafe {
            self.write_bias.launch(
                step.stream,
                [rows, bias.length.div_ceil(BLOCK_COLUMNS)],
                [&bias.address(), &bias.length, &y, &y_full, &y_stride],
            )
        }?;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_are_even_and_fit_their_room() {
        // Llama-3-8B's q/k/v, gate/up, down and head, then Llama-3-70B's down.
        for (outputs, inputs, expected) in [
            (6144, 4096, 6144),
            (28_672, 4096, 7168),
            (4096, 14_336, 2048),
            (128_256, 4096, 8064),
            (8192, 28_672, 1024),
        ] {
            assert_eq!(slice_outputs(outputs, inputs), expected);
            assert!(2 * expected * inputs <= SLICE_BYTES);
        }
    }
}
