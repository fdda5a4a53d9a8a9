//! Device memory and pinned host memory.

use std::ptr::null_mut;
use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::sys::{self as cu, CUresult};

use super::context::Context;
use crate::KernelError;
use crate::error::Result;

/// A place in device memory.
pub(super) type Address = cu::CUdeviceptr;

pub(super) const NULL: Address = 0;

pub(super) struct Allocation {
    context: Arc<Context>,
    address: Address,
    bytes: usize,
}

impl Allocation {
    /// Memory that holds anything at all. `what` names it if there is no room.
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

    /// Queues a copy of `values` to the byte `offset`, behind the compute stream's other work.
    pub(super) fn write<T: Pod>(&self, offset: usize, values: &[T]) -> Result<()> {
        let (bytes, stream) = (size_of_val(values), self.context.compute.0);
        if bytes == 0 {
            return Ok(());
        }
        let to = self.span(offset, bytes);
        // SAFETY: `span` checked the target. The source is pageable, as `Pinned` lends out no
        // slices once it is filled, so the driver has taken its own copy when the call returns.
        let copy =
            || unsafe { cu::cuMemcpyHtoDAsync_v2(to, values.as_ptr().cast(), bytes, stream) };
        self.context.call("copying to the GPU", copy)
    }

    /// The first `count` values, once the compute stream's work has finished.
    pub(super) fn read<T: Pod>(&self, count: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        let (bytes, stream) = (count * size_of::<T>(), self.context.compute);
        if bytes > 0 {
            let (to, from) = (values.as_mut_ptr().cast(), self.span(0, bytes));
            // SAFETY: both ranges are `bytes` long, and `values` outlives the wait below.
            let copy = || unsafe { cu::cuMemcpyDtoHAsync_v2(to, from, bytes, stream.0) };
            self.context.call("copying from the GPU", copy)?;
        }
        self.context.wait_for(stream)?;
        Ok(values)
    }

    /// Queues a copy of `source` to the byte `offset`, on the second stream.
    pub(super) fn stream_in(&self, offset: usize, source: &Pinned) -> Result<()> {
        // The card may have a single engine for copies in, and a step's table must not wait on it
        // for a whole adapter.
        const PIECE_BYTES: usize = 4 << 20;
        for done in (0..source.bytes).step_by(PIECE_BYTES) {
            let bytes = PIECE_BYTES.min(source.bytes - done);
            let (to, stream) = (self.span(offset + done, bytes), self.context.copies.0);
            // SAFETY: the piece lies inside the source, and `span` checked the target. The source
            // never changes, and both sides wait for the stream before they are freed.
            let copy = || unsafe {
                cu::cuMemcpyHtoDAsync_v2(to, source.start.byte_add(done), bytes, stream)
            };
            self.context.call("copying an adapter to the GPU", copy)?;
        }
        Ok(())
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

/// Device memory whose size is known only at its first use, and that keeps nothing as it grows.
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

/// Unchanging host memory that the GPU can read while the host does something else.
pub(super) struct Pinned {
    context: Arc<Context>,
    start: *mut std::ffi::c_void,
    bytes: usize,
}

// SAFETY: it owns its memory, which never changes once `new` has returned.
unsafe impl Send for Pinned {}
// SAFETY: as above.
unsafe impl Sync for Pinned {}

impl Pinned {
    /// `fill` is given `count` zeros. `count` is above 0.
    pub(super) fn new(
        context: &Arc<Context>,
        count: usize,
        fill: impl FnOnce(&mut [u16]) -> Result<()>,
    ) -> Result<Self> {
        let (mut start, bytes) = (null_mut(), 2 * count);
        context.enter()?;
        // SAFETY: the pointer is to a live local.
        let status = unsafe { cu::cuMemHostAlloc(&mut start, bytes, 0) };
        // Hosts report their limits on pinning with several codes. A real fault will show in the
        // next step, so no upload need stop the server.
        if status != CUresult::CUDA_SUCCESS {
            let (device, what) = ("pinned host memory", "an adapter");
            return Err(KernelError::OutOfMemory {
                device,
                what,
                bytes,
            });
        }

        let pinned = Self {
            context: Arc::clone(context),
            start,
            bytes,
        };
        // SAFETY: the driver gave `bytes` aligned bytes, which are initialised before the slice is
        // made, and nothing else refers to them yet.
        fill(unsafe {
            start.cast::<u8>().write_bytes(0, bytes);
            std::slice::from_raw_parts_mut(start.cast(), count)
        })?;
        Ok(pinned)
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.context.drain(&[self.context.copies]);
        // SAFETY: this is the only owner, and no copy is left to read the memory.
        unsafe { cu::cuMemFreeHost(self.start) };
    }
}
