//! Products with quantised weights: unpacked in registers, or in slices for cuBLASLt.

use super::QuantizedWeights;
use super::kernels::SHORT_WARPS;
use super::layout::STRIP_OUTPUTS;
use crate::cuda::memory::Address;
use crate::cuda::rows::{BLOCK_COLUMNS, THREADS};
use crate::cuda::step::Step;
use crate::cuda::tensor::padded;
use crate::cuda::tiles::{DENSE_SLOTS, TALL_SIDE, TiledProduct};
use crate::error::Result;

/// Room for the slice that cuBLASLt is working on. Where weights have an order, the second half
/// holds the inputs in that order.
pub(in crate::cuda) const SCRATCH_BYTES: usize = 64 << 20;
const GATHERED_BYTES: usize = SCRATCH_BYTES / 2;
/// Slices are multiples of this, so each starts on as many bytes of `y` as cuBLASLt can make use of.
const SLICE_UNIT: usize = 128;
/// A slice this wide fills any card.
const MAX_SLICE_OUTPUTS: usize = 8192;
/// Half of the scratch space then holds the smallest slice, and the inputs of a tall tile.
pub(super) const MAX_COLUMNS: usize = GATHERED_BYTES / (2 * SLICE_UNIT);
/// The warps on short tiles that a multiprocessor has registers for.
const RESIDENT_WARPS: usize = 16;

/// The outputs in each slice of a matrix but the last. Slices are of nearly one size, so that none
/// leaves the card idle.
fn slice_outputs(outputs: usize, columns: usize, room: usize) -> usize {
    let most = (room / (2 * columns)).min(MAX_SLICE_OUTPUTS);
    let slices = outputs.div_ceil(most / SLICE_UNIT * SLICE_UNIT);
    outputs.div_ceil(slices).next_multiple_of(SLICE_UNIT)
}

/// Which of [`SHORT_WARPS`] to take: the largest with which all blocks run at once, and every warp
/// has a chunk.
fn block_size(blocks: usize, chunks: usize, multiprocessors: usize) -> usize {
    let suits =
        |&warps: &usize| blocks * warps <= multiprocessors * RESIDENT_WARPS && warps <= chunks;
    SHORT_WARPS.iter().rposition(suits).unwrap_or(0)
}

impl QuantizedWeights {
    /// Runs `product`, with the weights unpacked in registers.
    pub(in crate::cuda) fn multiply(&self, step: &mut Step, product: TiledProduct) -> Result<()> {
        let multiprocessors = self.context.card.multiprocessors;
        self.with_ordered_inputs(step, product, |step, part| {
            let (tiles, outputs) = (part.tile_count as usize, part.outputs as usize);
            let (kernel, grid) = if part.tile_slots as usize <= DENSE_SLOTS {
                let strips = outputs.div_ceil(STRIP_OUTPUTS);
                let size = block_size(tiles * strips, self.layout.chunks(), multiprocessors);
                // No row takes a matrix twice, so a tile has no more slots than there are rows.
                let sizes = match part.rows {
                    ..=8 => &self.kernels.multiply_8_slots,
                    _ => &self.kernels.multiply_32_slots,
                };
                (&sizes[size], [tiles, strips])
            } else {
                (
                    &self.kernels.multiply_tall,
                    [outputs.div_ceil(TALL_SIDE), tiles],
                )
            };
            // SAFETY: the list matches the parameters that all three kernels have.
            unsafe { kernel.launch(step.stream, grid, [&part, &self.strips]) }
        })
    }

    /// Runs a dense `product` on cuBLASLt, with no bias. With `accumulate` it adds to `y`.
    pub(in crate::cuda) fn multiply_in_slices(
        &self,
        step: &mut Step,
        product: TiledProduct,
        accumulate: bool,
    ) -> Result<()> {
        let slice = self.scratch(step)?;
        let room = SCRATCH_BYTES - usize::from(self.orders.is_some()) * GATHERED_BYTES;
        let (outputs, columns) = (product.outputs as usize, padded(self.layout.columns));
        let size = slice_outputs(outputs, columns, room);
        self.with_ordered_inputs(step, product, |step, part| {
            for first in (0..outputs).step_by(size) {
                let count = size.min(outputs - first);
                let runs = self.layout.chunks().div_ceil(THREADS / 32);
                // SAFETY: the list matches the kernel's parameters.
                unsafe {
                    self.kernels.dequantize.launch(
                        step.stream,
                        [runs, count.div_ceil(STRIP_OUTPUTS)],
                        [&self.strips, &(first / STRIP_OUTPUTS), &columns, &slice],
                    )
                }?;
                let part = TiledProduct {
                    y: part.y + first as u64 * part.y_bytes(),
                    outputs: count as u32,
                    ..part
                };
                (step.gemms).multiply(step.stream, self.dtype, slice, &part, accumulate)?;
            }
            Ok(())
        })
    }

    /// Gives `run` the product with its inputs in the order of the columns. That takes a copy, so
    /// it comes in as many parts as the scratch space demands.
    fn with_ordered_inputs(
        &self,
        step: &mut Step,
        product: TiledProduct,
        mut run: impl FnMut(&mut Step, TiledProduct) -> Result<()>,
    ) -> Result<()> {
        let Some(orders) = &self.orders else {
            return run(step, product);
        };
        let gathered = self.scratch(step)? + (SCRATCH_BYTES - GATHERED_BYTES) as Address;
        let (columns, tile_slots) = (padded(self.layout.columns), product.tile_slots as usize);
        for part in product.parts(GATHERED_BYTES / (2 * columns * tile_slots)) {
            let rows = part.tile_count as usize * tile_slots;
            // SAFETY: the list matches the kernel's parameters.
            unsafe {
                self.kernels.gather.launch(
                    step.stream,
                    [rows, columns.div_ceil(BLOCK_COLUMNS)],
                    [&part, &orders.address(), &columns, &gathered],
                )
            }?;
            let ordered = TiledProduct {
                x: gathered,
                x_stride: columns as u32,
                inputs: columns as u32,
                is_gathered: true.into(),
                ..part
            };
            run(step, ordered)?;
        }
        Ok(())
    }

    fn scratch(&self, step: &mut Step) -> Result<Address> {
        // Always of one size, so that it never moves under a recorded graph.
        let memory = (step.slice).reserve(&self.context, SCRATCH_BYTES, "dequantised weights")?;
        Ok(memory.address())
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
            assert_eq!(slice_outputs(outputs, inputs, SCRATCH_BYTES), expected);
            assert!(2 * expected * inputs <= SCRATCH_BYTES);
        }
    }

    #[test]
    fn few_strips_get_large_blocks() {
        // Llama-3-8B's o, q/k/v and gate/up at one row, on an H100.
        let warps = [4096, 6144, 28_672].map(|outputs| block_size(outputs / 32, 128, 132));
        assert_eq!(warps.map(|size| SHORT_WARPS[size]), [16, 8, 4]);
    }
}
