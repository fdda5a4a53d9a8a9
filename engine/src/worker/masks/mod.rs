//! Computes grammars' token masks on other threads, so that no mask holds up a step for long.

mod pool;

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use super::Job;
use crate::scheduler::SequenceId;
use crate::{GrammarMatcher, SampleError};
use pool::FairPool;

/// A step waits for masks for at most the previous step's time divided by this. With no wait at
/// all, a sequence with a grammar would miss every second step.
const WAIT_DIVISOR: u32 = 8;

/// A grammar whose last mask took longer runs in a pool of its own, where it delays no fast one.
const SLOW_MASK: Duration = Duration::from_millis(5);

/// An ambiguous grammar gets slower with every token, and its matcher does not bound that work.
const MAX_MASK_TIME: Duration = Duration::from_secs(5);

static FAST_POOL: LazyLock<FairPool> = LazyLock::new(|| pool(2));
static SLOW_POOL: LazyLock<FairPool> = LazyLock::new(|| pool(8));

fn pool(cores_per_thread: usize) -> FairPool {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    FairPool::new((cores / cores_per_thread).clamp(2, 16))
}

/// A sequence's grammar, with its next mask computed.
pub(super) struct Advanced {
    pub id: SequenceId,
    pub grammar: Result<Box<dyn GrammarMatcher>, SampleError>,
    pub cost: Duration,
}

pub(super) struct Masks {
    sender: Sender<Advanced>,
    receiver: Receiver<Advanced>,
    arrived: Vec<Advanced>,
    /// Asked for since the last step, and likely to come within `max_wait`.
    awaited: BTreeSet<SequenceId>,
    max_wait: Duration,
}

impl Masks {
    pub(super) fn new() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self {
            sender,
            receiver,
            arrived: Vec::new(),
            awaited: BTreeSet::new(),
            max_wait: Duration::ZERO,
        }
    }

    pub(super) fn note_step(&mut self, time: Duration) {
        self.max_wait = time / WAIT_DIVISOR;
    }

    /// Starts moving `job`'s grammar past `token`. [`Self::collect`] gives it back.
    pub(super) fn advance(
        &mut self,
        id: SequenceId,
        job: &Job,
        mut grammar: Box<dyn GrammarMatcher>,
        token: u32,
    ) {
        if job.mask_cost <= self.max_wait {
            self.awaited.insert(id);
        }
        let pool = if job.mask_cost > SLOW_MASK {
            &SLOW_POOL
        } else {
            &FAST_POOL
        };
        let (sender, events) = (self.sender.clone(), job.events.downgrade());
        pool.spawn(job.share.tenant, move || {
            // The request may have been cancelled while this waited for a thread.
            if events.upgrade().is_none_or(|events| events.is_closed()) {
                return;
            }
            let start = Instant::now();
            let (advanced, cost) = (grammar.advance(token), start.elapsed());
            let grammar = match advanced {
                Ok(()) if cost > MAX_MASK_TIME => Err(SampleError::GrammarTooSlow),
                Ok(()) => Ok(grammar),
                Err(cause) => Err(SampleError::Grammar(cause)),
            };
            // The engine may have stopped meanwhile.
            let _ = sender.send(Advanced { id, grammar, cost });
        });
    }

    /// The grammars that are ready for the next step.
    pub(super) fn collect(&mut self) -> Vec<Advanced> {
        if !self.awaited.is_empty() {
            let deadline = Instant::now() + self.max_wait;
            while !self.awaited.is_empty()
                && self.wait(deadline.saturating_duration_since(Instant::now()))
            {}
            self.awaited.clear();
        }
        self.arrived.extend(self.receiver.try_iter());
        std::mem::take(&mut self.arrived)
    }

    /// Sleeps until a mask arrives, and says whether one did within `limit`.
    pub(super) fn wait(&mut self, limit: Duration) -> bool {
        let Ok(advanced) = self.receiver.recv_timeout(limit) else {
            return false;
        };
        self.awaited.remove(&advanced.id);
        self.arrived.push(advanced);
        true
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::Request;
    use crate::worker::Status;
    use crate::worker::tests::NoRepeats;

    #[test]
    fn a_cancelled_requests_mask_is_not_computed() {
        let status = Arc::new(Status::default());
        let job = || Job::new(Request::default(), 256, 16, status.take_slot(0, 2).unwrap());
        let ((cancelled, stream), (read, _stream)) = (job(), job());
        drop(stream);
        let mut masks = Masks::new();
        for (id, job) in [(0, &cancelled), (1, &read)] {
            masks.advance(id, job, Box::new(NoRepeats::within(9)), 0);
        }
        drop(masks.sender);
        assert_eq!(
            Vec::from_iter(masks.receiver.iter().map(|mask| mask.id)),
            [1]
        );
    }
}
