//! Advances grammars on other threads, so that no mask holds up a step for long.

mod lane;

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use super::Job;
use crate::GrammarMatcher;
use crate::scheduler::SequenceId;
use lane::Lane;

/// A step waits for masks for at most the previous step's time over this. With no wait at all, a
/// sequence with a grammar would miss every second step.
const PATIENCE_DIVISOR: u32 = 8;

/// A grammar whose last mask took longer queues apart, where it delays only its like.
const COSTLY: Duration = Duration::from_millis(5);

/// An ambiguous grammar gets slower with every token, and llguidance does not count that work.
const TOO_COSTLY: Duration = Duration::from_secs(5);

static CHEAP_LANE: LazyLock<Lane> = LazyLock::new(|| lane(2));
static COSTLY_LANE: LazyLock<Lane> = LazyLock::new(|| lane(8));

fn lane(cores_a_thread: usize) -> Lane {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Lane::new((cores / cores_a_thread).clamp(2, 16))
}

pub(super) struct Advanced {
    pub id: SequenceId,
    pub grammar: Result<Box<dyn GrammarMatcher>, String>,
    pub cost: Duration,
}

pub(super) struct Masks {
    sender: Sender<Advanced>,
    receiver: Receiver<Advanced>,
    arrived: Vec<Advanced>,
    /// Asked for since the last step, and likely to come within `patience`.
    awaited: BTreeSet<SequenceId>,
    patience: Duration,
}

impl Masks {
    pub(super) fn new() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self {
            sender,
            receiver,
            arrived: Vec::new(),
            awaited: BTreeSet::new(),
            patience: Duration::ZERO,
        }
    }

    pub(super) fn note_step(&mut self, time: Duration) {
        self.patience = time / PATIENCE_DIVISOR;
    }

    /// `last_cost` is that of the grammar's previous mask.
    pub(super) fn ask(
        &mut self,
        id: SequenceId,
        job: &Job,
        mut grammar: Box<dyn GrammarMatcher>,
        token: u32,
        last_cost: Duration,
    ) {
        if last_cost <= self.patience {
            self.awaited.insert(id);
        }
        let lane = if last_cost > COSTLY {
            &COSTLY_LANE
        } else {
            &CHEAP_LANE
        };
        let (sender, events) = (self.sender.clone(), job.events.downgrade());
        lane.spawn(job.share.tenant, move || {
            // The request may have been cancelled while this waited for a thread.
            if events.upgrade().is_none_or(|events| events.is_closed()) {
                return;
            }
            let start = Instant::now();
            let (advanced, cost) = (grammar.advance(token), start.elapsed());
            let grammar = match advanced {
                Ok(()) if cost > TOO_COSTLY => {
                    Err("one token takes it too long; simplify it".into())
                }
                advanced => advanced.map(|()| grammar),
            };
            // The engine may have stopped meanwhile.
            let _ = sender.send(Advanced { id, grammar, cost });
        });
    }

    /// Those that are ready for the next step.
    pub(super) fn collect(&mut self) -> Vec<Advanced> {
        if !self.awaited.is_empty() {
            let deadline = Instant::now() + self.patience;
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

    #[derive(Debug)]
    struct AnyToken;

    impl GrammarMatcher for AnyToken {
        fn advance(&mut self, _: u32) -> Result<(), String> {
            Ok(())
        }

        fn take_allowed(&mut self) -> Vec<u32> {
            vec![u32::MAX; 8]
        }

        fn must_end(&self) -> bool {
            false
        }

        fn boxed_clone(&self) -> Box<dyn GrammarMatcher> {
            Box::new(Self)
        }
    }

    #[test]
    fn a_cancelled_requests_mask_is_not_computed() {
        let status = Arc::new(Status::default());
        let job = || {
            Job::new(
                Request::default(),
                256,
                16,
                status.take_place(0, 2).unwrap(),
            )
        };
        let ((cancelled, stream), (read, _stream)) = (job(), job());
        drop(stream);
        let mut masks = Masks::new();
        for (id, job) in [(0, &cancelled), (1, &read)] {
            masks.ask(id, job, Box::new(AnyToken), 0, Duration::ZERO);
        }
        drop(masks.sender);
        assert_eq!(
            Vec::from_iter(masks.receiver.iter().map(|mask| mask.id)),
            [1]
        );
    }
}
