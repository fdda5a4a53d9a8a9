//! What the shards of one model share.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::communicator::Communicator;
use crate::KernelError;
use crate::barrier::Barrier;
use crate::cuda::context::Failure;
use crate::error::Result;

pub(super) struct Group {
    /// By rank.
    pub communicators: Vec<Communicator>,
    pub barrier: Barrier,
    /// Every card's context has the same one, so all of them stop with the first.
    pub failure: Failure,
    /// By rank, whether it is inside [`Self::run`].
    pub is_busy: Vec<AtomicBool>,
    /// Rises whenever a rank enters or leaves that.
    pub progress: AtomicUsize,
    /// By rank. Rounds take the two in turn, since a slower rank may still be reading the last.
    votes: Vec<[AtomicBool; 2]>,
}

impl Group {
    pub(super) fn new(communicators: Vec<Communicator>, failure: Failure) -> Self {
        let ranks = communicators.len();
        Self {
            communicators,
            barrier: Barrier::new(ranks),
            failure,
            is_busy: (0..ranks).map(|_| AtomicBool::default()).collect(),
            progress: AtomicUsize::new(0),
            votes: (0..ranks).map(|_| Default::default()).collect(),
        }
    }

    /// Stops every rank, and returns the first failure. Nothing can be tried again, since the other
    /// ranks are in the middle of the same step.
    pub(super) fn fail(&self, cause: KernelError) -> KernelError {
        let first = self.failure.get_or_init(|| match cause {
            KernelError::Device(_) => cause,
            _ => KernelError::Device(cause.to_string()),
        });
        self.barrier.abort();
        first.clone()
    }

    /// Runs `queue` under the watchdog's eye, and waits until the rank's card has finished its work.
    ///
    /// So each card's failure is seen by its own thread, and no collective is left in flight for a
    /// later call to wait for, unwatched.
    pub(super) fn run<T>(&self, rank: usize, queue: impl FnOnce() -> Result<T>) -> Result<T> {
        let communicator = &self.communicators[rank];
        let context = &communicator.context;
        let set_busy = |is_busy| {
            self.is_busy[rank].store(is_busy, Relaxed);
            self.progress.fetch_add(1, Relaxed);
        };
        set_busy(true);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let queued = queue()?;
            context.wait_for(context.compute)?;
            // A collective that failed or was aborted ends like any other, but with no result.
            communicator.poll()?;
            context.enter().map(|()| queued)
        }));
        // Every rank will report it, so it must name its card, as these two kinds already do.
        let named = |cause| match cause {
            KernelError::Device(_) | KernelError::Transient(_) => cause,
            _ => KernelError::Device(format!("on {}, {cause}", context.name())),
        };
        let outcome = outcome.map(|ended| ended.map_err(|cause| self.fail(named(cause))));
        if !matches!(outcome, Ok(Ok(_))) {
            self.fail(KernelError::another_shard_failed());
            context.drain(&[context.compute]);
        }
        set_busy(false);
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Waits for all ranks, and says whether any of them voted yes.
    pub(super) fn any(&self, rank: usize, vote: bool) -> Result<bool> {
        let turn = self.barrier.round(rank) % 2;
        self.votes[rank][turn].store(vote, Relaxed);
        self.barrier.wait(rank)?;
        Ok(self.votes.iter().any(|votes| votes[turn].load(Relaxed)))
    }

    /// Runs `launch`, which queues collectives, while every other rank does the same and nothing else.
    ///
    /// A collective's kernel waits for the other ranks' kernels. Allocating, freeing and loading code
    /// may wait for every card, and meanwhile keep all threads from launching. So a rank that did one
    /// of those between two ranks' launches could wait for ever.
    pub(super) fn together(&self, rank: usize, launch: impl FnOnce() -> Result<()>) -> Result<()> {
        self.barrier.wait(rank)?;
        launch()?;
        self.barrier.wait(rank)
    }
}
