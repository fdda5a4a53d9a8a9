//! Copies to the device that the host need not wait for, by way of a small ring of pinned memory.
//!
//! Pinning is slow, unpinning waits for the device, and pinned pages cannot be swapped. So the ring
//! is made once, and its users keep their data in ordinary memory.

use std::ffi::c_void;
use std::sync::Arc;

use cudarc::driver::sys as cu;

use super::context::{Context, Event, Owned, Stream};
use super::memory::Allocation;
use crate::error::Result;

/// More slots than a decode step has copies, so that it never waits for one of its own.
const SLOTS: usize = 4;
/// The card may have a single engine for copies in, and a step's table must not wait on it for a
/// whole adapter.
const SLOT_BYTES: usize = 2 << 20;

pub(super) struct Staging {
    pinned: Owned<c_void>,
    stream: Stream,
    /// For each slot, the end of the last copy that read it.
    copied: Vec<Event>,
    next: usize,
}

impl Staging {
    /// `stream` is one of the context's own.
    pub(super) fn new(context: &Arc<Context>, stream: Stream) -> Result<Self> {
        // SAFETY: the two calls are a pair, and `raw` is a live reference.
        let pinned = unsafe {
            let create = |raw: &mut _| {
                let status = cu::cuMemHostAlloc(raw, SLOTS * SLOT_BYTES, 0);
                context.check("pinning host memory", status)
            };
            Owned::new(context, create, cu::cuMemFreeHost)
        }?;
        let copied = (0..SLOTS).map(|_| Event::new(context));
        Ok(Self {
            pinned,
            stream,
            copied: copied.collect::<Result<_>>()?,
            next: 0,
        })
    }

    /// Queues a copy of `bytes` to `offset` in `target`. They are no longer needed once it returns.
    pub(super) fn send(&mut self, bytes: &[u8], target: &Allocation, offset: usize) -> Result<()> {
        let (context, stream) = (&self.pinned.context, self.stream);
        for (index, piece) in bytes.chunks(SLOT_BYTES).enumerate() {
            let to = target.span(offset + index * SLOT_BYTES, piece.len());
            let copied = &self.copied[self.next];
            copied.wait()?;
            // SAFETY: the piece fits the slot, which no queued copy reads after that wait, and `span`
            // checked the target. Both sides wait for the stream before they are freed.
            let copy = || unsafe {
                let slot = self.pinned.raw.byte_add(self.next * SLOT_BYTES);
                slot.copy_from_nonoverlapping(piece.as_ptr().cast(), piece.len());
                cu::cuMemcpyHtoDAsync_v2(to, slot, piece.len(), stream.0)
            };
            context.call("copying to the GPU", copy)?;
            // With no event behind the copy, only a wait can keep its slot from being overwritten.
            (copied.record(stream)).inspect_err(|_| context.drain(&[stream]))?;
            self.next = (self.next + 1) % SLOTS;
        }
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self.pinned.context.drain(&[self.stream]);
    }
}
