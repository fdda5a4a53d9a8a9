//! Measures the device's bandwidth with kernels/cuda/bandwidth.cuh.

use std::sync::Arc;
use std::time::Instant;

use super::context::Context;
use super::memory::Allocation;
use super::module::Module;
use crate::error::Result;

const THREADS: usize = 256;
const BLOCK_BYTES: usize = 4 * 16 * THREADS;
const PASSES: usize = 8;

/// Bytes read each second, from a block too large for the L2 cache to help.
pub(super) fn measure(context: &Arc<Context>, module: &Arc<Module>) -> Result<f64> {
    let kernel = module.kernel(c"read_memory", THREADS)?;
    let bytes = (32 * context.card.l2_bytes).min(context.memory()?.free / 2);
    let blocks = (bytes / BLOCK_BYTES).max(1);
    let memory = Allocation::new(context, blocks * BLOCK_BYTES, "the bandwidth probe")?;
    memory.fill(1)?;
    let (words, stream) = (memory.address(), context.compute);
    let read = |passes: usize| {
        let start = Instant::now();
        for _ in 0..passes {
            // SAFETY: the list matches the kernel's parameters.
            unsafe { kernel.launch(stream, [blocks, 1], [&words, &words]) }?;
        }
        context.wait_for(stream)?;
        Ok((passes * memory.bytes()) as f64 / start.elapsed().as_secs_f64())
    };
    // The first passes raise the GPU's clock rate.
    read(PASSES / 2).and_then(|_| read(PASSES))
}
