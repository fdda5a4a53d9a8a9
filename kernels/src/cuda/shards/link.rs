//! One shard's steps and collectives.

use std::sync::Arc;

use super::communicator::{Communicator, Parcel};
use super::group::Group;
use super::watchdog::Watchdog;
use crate::cuda::context::Stream;
use crate::cuda::graph::Graph;
use crate::cuda::memory::{Address, Allocation};
use crate::cuda::module::{Kernel, Module};
use crate::cuda::step::Step;
use crate::cuda::tensor::Buffer;
use crate::error::Result;
use crate::{KernelError, Rows};

/// `COLUMN_THREADS` in kernels/cuda/columns.cuh.
const THREADS: usize = 256;
const FLOAT_BYTES: usize = size_of::<f32>();

/// Rows of floats: where they start, and how many floats apart.
type Strided = (Address, usize);

/// One shard's place among the others.
pub(in crate::cuda) struct Link {
    group: Arc<Group>,
    rank: usize,
    copy_columns: Kernel,
    pub watchdog: Arc<Watchdog>,
}

impl Link {
    pub(super) fn new(
        group: &Arc<Group>,
        watchdog: &Arc<Watchdog>,
        rank: usize,
        module: &Arc<Module>,
    ) -> Result<Self> {
        Ok(Self {
            group: Arc::clone(group),
            rank,
            copy_columns: module.kernel(c"copy_columns", THREADS)?,
            watchdog: Arc::clone(watchdog),
        })
    }

    pub(in crate::cuda) fn shards(&self) -> usize {
        self.group.communicators.len()
    }

    fn communicator(&self) -> &Communicator {
        &self.group.communicators[self.rank]
    }

    pub(in crate::cuda) fn abort(&self) {
        self.group.fail(KernelError::another_shard_failed());
    }

    /// See [`Group::run`].
    pub(in crate::cuda) fn run<T>(&self, queue: impl FnOnce() -> Result<T>) -> Result<T> {
        self.group.run(self.rank, queue)
    }

    /// Says whether `vote` is true on any shard.
    pub(in crate::cuda) fn any(&self, vote: bool) -> Result<bool> {
        self.group.any(self.rank, vote)
    }

    pub(in crate::cuda) fn replay(&self, graph: &Graph) -> Result<()> {
        self.group.together(self.rank, || graph.launch())
    }

    /// A capture launches nothing, so it needs no other rank.
    fn queue(&self, step: &Step, collective: impl FnOnce() -> Result<()>) -> Result<()> {
        match step.stream.0 == self.communicator().context.compute.0 {
            true => self.group.together(self.rank, collective),
            false => collective(),
        }
    }

    pub(in crate::cuda) fn all_reduce(&self, step: &Step, buffer: &mut Buffer) -> Result<()> {
        let count = step.rows(Rows::All, &[buffer]) * buffer.stride();
        // SAFETY: `rows` keeps within the buffer, which is freed only once the stream is idle.
        self.queue(step, || unsafe {
            (self.communicator()).all_reduce(step.stream, buffer.address(), count, buffer.dtype)
        })
    }

    /// NCCL carries only whole ranges, so the columns travel packed, in `step.parcels`.
    pub(in crate::cuda) fn gather(
        &self,
        step: &mut Step,
        widths: &[usize],
        logits: &mut Buffer,
    ) -> Result<()> {
        assert_eq!(widths.len(), self.shards());
        let is_sender = self.rank > 0;
        // Each peer, and the columns of `logits` that go to it or come from it.
        let mut parts = Vec::new();
        if is_sender {
            parts.push((0, 0..widths[self.rank]));
        } else {
            let start = |peer| widths[..peer].iter().sum::<usize>();
            parts.extend((1..widths.len()).map(|peer| (peer, start(peer)..start(peer + 1))));
        }
        parts.retain(|(_, columns)| !columns.is_empty());
        assert!(parts.iter().all(|(_, columns)| columns.end <= logits.width));

        let row_bytes = FLOAT_BYTES * parts.iter().map(|(_, it)| it.len()).sum::<usize>();
        if step.parcels.is_none() {
            // Graphs hold its address, so it has its full size from the start.
            let (context, rows) = (&self.communicator().context, step.limits.output_rows);
            step.parcels = Some(Allocation::new(
                context,
                rows * row_bytes,
                "other GPUs' logits",
            )?);
        }
        let rows = step.rows(Rows::Outputs, &[logits]);
        if rows == 0 {
            return Ok(());
        }
        let memory = step.parcels.as_ref().expect("it was allocated above");
        let (mut address, stream) = (memory.span(0, rows * row_bytes), step.stream);
        let mut parcels = Vec::new();
        for (peer, columns) in &parts {
            let (peer, count) = (*peer, rows * columns.len());
            parcels.push(Parcel {
                peer,
                address,
                count,
            });
            address += (count * FLOAT_BYTES) as Address;
        }
        let copy_parts = || {
            (parts.iter().zip(&parcels)).try_for_each(|((_, columns), parcel)| {
                let start = logits.floats() + (columns.start * FLOAT_BYTES) as Address;
                let (held, packed) = ((start, logits.stride()), (parcel.address, columns.len()));
                let (from, to) = if is_sender {
                    (held, packed)
                } else {
                    (packed, held)
                };
                self.copy(stream, from, to, [rows, columns.len()])
            })
        };
        if is_sender {
            copy_parts()?;
        }
        // SAFETY: `span` checked the parcels' memory, which is freed only once the stream is idle.
        self.queue(step, || unsafe {
            self.communicator().transfer(stream, is_sender, &parcels)
        })?;
        if !is_sender {
            copy_parts()?;
        }
        Ok(())
    }

    fn copy(&self, stream: Stream, from: Strided, to: Strided, size: [usize; 2]) -> Result<()> {
        let [rows, columns] = size;
        let grid = [rows, columns.div_ceil(THREADS)];
        // SAFETY: the list matches the kernel's parameters.
        unsafe {
            (self.copy_columns).launch(stream, grid, [&from.0, &from.1, &to.0, &to.1, &columns])
        }
    }
}

impl Drop for Link {
    /// A shard that is gone will never arrive again.
    fn drop(&mut self) {
        self.group.barrier.abort();
    }
}
