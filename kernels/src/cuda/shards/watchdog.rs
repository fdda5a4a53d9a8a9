//! The thread that keeps one card's failure from hanging the others.
//!
//! A rank cannot watch for itself: almost any call of the driver's may block behind a collective that
//! will never end.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::group::Group;
use crate::KernelError;
use crate::error::Result;

/// Time is counted in these, so that none passes while the process is suspended.
const TICK: Duration = Duration::from_millis(50);
/// The longest that NCCL gets to end its kernels, or to free its communicators.
const GRACE: Duration = Duration::from_secs(10);

/// Dropping it ends the communicators, which waits for their graphs. So whatever owns such a graph
/// must keep it alive.
pub(in crate::cuda) struct Watchdog {
    /// `None` only while it is dropped.
    running: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Watchdog {
    pub(super) fn start(group: &Arc<Group>, deadline: Duration) -> Result<Self> {
        let (alive, dropped) = mpsc::channel();
        let watch = Watch {
            group: Arc::clone(group),
            dropped,
            deadline,
        };
        let thread = spawn("GPU watchdog", move || watch.run())?;
        Ok(Self {
            running: Some((alive, thread)),
        })
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.running.take() {
            drop(alive);
            // A panic has been reported by now.
            let _ = thread.join();
        }
    }
}

pub(super) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let thread = thread::Builder::new().name(name.into()).spawn(work);
    thread.map_err(|cause| KernelError::Unsupported(format!("cannot start a thread: {cause}")))
}

struct Watch {
    group: Arc<Group>,
    dropped: Receiver<()>,
    deadline: Duration,
}

impl Watch {
    fn run(self) {
        let cause = self.wait_for_failure();
        let cause = self.group.fail(cause);
        // One abort may wait for the others, so each has a thread. The channel closes with the last.
        let (aborting, aborted) = mpsc::channel::<()>();
        for rank in 0..self.group.communicators.len() {
            let (group, aborting) = (Arc::clone(&self.group), aborting.clone());
            // With no thread, a rank that hangs still ends the process below.
            let _ = spawn("NCCL abort", move || {
                group.communicators[rank].abort();
                drop((group, aborting));
            });
        }
        drop(aborting);
        self.exit_if_stuck(&cause);
        // Once the graphs are gone the aborts can finish, and should, before the process exits.
        let _ = self.dropped.recv();
        let _ = aborted.recv_timeout(GRACE);
    }

    /// Shards that are dropped count as stopped.
    fn wait_for_failure(&self) -> KernelError {
        let group = &*self.group;
        let (mut progress, mut stalled) = (0, Duration::ZERO);
        while self.dropped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            let failure = group.failure.get().cloned();
            let polled = || group.communicators.iter().find_map(|it| it.poll().err());
            if let Some(cause) = failure.or_else(polled) {
                return cause;
            }
            let last = std::mem::replace(&mut progress, group.progress.load(Relaxed));
            stalled = match progress == last && !self.busy_cards().is_empty() {
                true => stalled + TICK,
                false => Duration::ZERO,
            };
            if stalled > self.deadline {
                return KernelError::Device(format!(
                    "a step did not end within {:?}, so a GPU or a link between them has stopped; \
                     look at `nvidia-smi` and the kernel's log, and restart the process",
                    self.deadline
                ));
            }
        }
        KernelError::another_shard_failed()
    }

    fn busy_cards(&self) -> Vec<String> {
        let ranks = self.group.communicators.iter().zip(&self.group.is_busy);
        let busy = ranks.filter(|(_, is_busy)| is_busy.load(Relaxed));
        busy.map(|(rank, _)| rank.context.name()).collect()
    }

    /// A thread inside the driver cannot be woken, and would keep the process alive but useless.
    fn exit_if_stuck(&self, cause: &KernelError) {
        let mut waited = Duration::ZERO;
        loop {
            let stuck = self.busy_cards().join(" and ");
            if stuck.is_empty() {
                return;
            }
            if waited > GRACE.min(self.deadline) {
                let message = format!("error: no answer from {stuck}, after {cause}\n");
                let _ = std::io::stderr().write_all(message.as_bytes());
                // SAFETY: it takes no pointer. Unlike `exit`, it runs none of the driver's handlers,
                // which would wait for the card too.
                unsafe { libc::_exit(1) };
            }
            thread::sleep(TICK);
            waited += TICK;
        }
    }
}
