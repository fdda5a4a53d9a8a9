//! Device memory.

use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::sys::{self as cu, CUresult};

use super::context::Context;
use crate::KernelError;
use crate::error::Result;

/// A pointer into device memory.
pub(super) type Address = cu::CUdeviceptr;

pub(super) const NULL: Address = 0;

pub(super) struct Allocation {
    context: Arc<Context>,
    address: Address,
    bytes: usize,
}

impl Allocation {
    /// Uninitialised memory. `what` names it if there is no room.
    pub(super) fn new(context: &Arc<Context>, bytes: usize, what: &'static str) -> Result<Self> {
        let mut address = 0;
        context.enter()?;
        // SAFETY: the pointer is to a live local. The driver refuses a size of 0.
        let status = unsafe { cu::cuMemAlloc_v2(&mut address, bytes.max(1)) };
        if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            let device = "the GPU";
            return Err(KernelError::OutOfMemory {
                device,
                what,
                bytes,
            });
        }
        context.check("allocating memory", status)?;
        Ok(Self {
            context: Arc::clone(context),
            address,
            bytes,
        })
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn address(&self) -> Address {
        self.address
    }

    /// The start of `bytes` bytes at `offset`, which must lie inside.
    pub(super) fn span(&self, offset: usize, bytes: usize) -> Address {
        assert!(offset + bytes <= self.bytes, "a span past the allocation");
        self.address + offset as Address
    }

    pub(super) fn fill(&self, byte: u8) -> Result<()> {
        let (stream, bytes) = (self.context.compute.0, self.bytes.max(1));
        // SAFETY: the range is this allocation, which is freed only once the stream is idle.
        let fill = || unsafe { cu::cuMemsetD8Async(self.address, byte, bytes, stream) };
        self.context.call("clearing memory", fill)
    }

    /// Queues a copy of `bytes` bytes between two offsets, whose ranges do not overlap.
    pub(super) fn copy_within(&self, from: usize, to: usize, bytes: usize) -> Result<()> {
        let (from, to) = (self.span(from, bytes), self.span(to, bytes));
        // SAFETY: `span` checked both ranges, and the allocation is freed only once the stream is idle.
        let copy = || unsafe { cu::cuMemcpyDtoDAsync_v2(to, from, bytes, self.context.compute.0) };
        self.context.call("copying memory", copy)
    }

    /// Copies `values` to the byte `offset`, once the compute stream's work has finished. What a
    /// step sends goes through a [`Staging`](super::staging::Staging), which does not wait.
    pub(super) fn write<T: Pod>(&self, offset: usize, values: &[T]) -> Result<()> {
        let (from, bytes) = (values.as_ptr().cast(), size_of_val(values));
        let to = self.span(offset, bytes);
        // SAFETY: `span` checked the target, and `values` outlives the copy.
        self.copy_and_wait(bytes, |stream| unsafe {
            cu::cuMemcpyHtoDAsync_v2(to, from, bytes, stream)
        })
    }

    /// The first `count` values, once the compute stream's work has finished.
    pub(super) fn read<T: Pod>(&self, count: usize) -> Result<Vec<T>> {
        self.read_at(0, count)
    }

    /// The same, from the byte `offset` on.
    pub(super) fn read_at<T: Pod>(&self, offset: usize, count: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        let (to, bytes) = (values.as_mut_ptr().cast(), count * size_of::<T>());
        let from = self.span(offset, bytes);
        // SAFETY: both ranges are `bytes` long, and `values` outlives the copy.
        self.copy_and_wait(bytes, |stream| unsafe {
            cu::cuMemcpyDtoHAsync_v2(to, from, bytes, stream)
        })?;
        Ok(values)
    }

    /// The driver may go on using pageable memory after the call that queues a copy has returned.
    fn copy_and_wait(
        &self,
        bytes: usize,
        copy: impl FnOnce(cu::CUstream) -> CUresult,
    ) -> Result<()> {
        let (context, stream) = (&self.context, self.context.compute);
        if bytes > 0 {
            context.call("copying memory", || copy(stream.0))?;
        }
        // Another thread's fatal error would end the wait before it began.
        (context.wait_for(stream)).inspect_err(|_| context.drain(&[stream]))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let context = &self.context;
        context.drain(&[context.compute, context.copies]);
        // SAFETY: this is the only owner, and no queued work is left to use the memory.
        unsafe { cu::cuMemFree_v2(self.address) };
    }
}

/// Device memory whose size is known only at its first use, and whose contents are lost when it
/// grows.
#[derive(Default)]
pub(super) struct Scratch(Option<Allocation>);

impl Scratch {
    pub(super) fn reserve(
        &mut self,
        context: &Arc<Context>,
        bytes: usize,
        what: &'static str,
    ) -> Result<&Allocation> {
        let memory = match self.0.take().filter(|memory| memory.bytes >= bytes) {
            Some(memory) => memory,
            None => Allocation::new(context, bytes.next_power_of_two(), what)?,
        };
        Ok(self.0.insert(memory))
    }
}
