//! The thread that copies adapters onto the device, so that no step waits for one.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use super::adapter::Adapter;
use super::context::{Context, Event};
use super::memory::Allocation;
use super::staging::Staging;
use crate::error::Result;
use crate::{KernelError, with_retries};

/// Set once a copy has reached the device, or has failed.
pub(super) type Outcome = Arc<OnceLock<Result<()>>>;

struct CopyJob {
    adapter: Arc<Adapter>,
    arena: Arc<Allocation>,
    offset: usize,
    outcome: Outcome,
}

pub(super) struct Copier {
    /// `None` only while it is dropped.
    running: Option<(Sender<CopyJob>, JoinHandle<()>)>,
}

impl Copier {
    /// Each copy first waits for `steps_done`, since it may overwrite the adapter of a queued step.
    pub(super) fn start(context: &Arc<Context>, steps_done: Arc<Event>) -> Result<Self> {
        let (context, stream) = (Arc::clone(context), context.copies);
        let mut staging = Staging::new(&context, stream)?;
        let (jobs, queue) = mpsc::channel::<CopyJob>();
        let work = move || {
            for job in queue {
                let copied = with_retries(|| {
                    steps_done.make_wait(stream)?;
                    staging.send(job.adapter.bytes(), &job.arena, job.offset)?;
                    context.wait_for(stream)
                });
                job.outcome.get_or_init(|| copied);
            }
        };
        let thread = std::thread::Builder::new().name("adapter copies".into());
        let thread = thread.spawn(work).map_err(|cause| {
            KernelError::Unsupported(format!("cannot start a thread to copy adapters: {cause}"))
        })?;
        Ok(Self {
            running: Some((jobs, thread)),
        })
    }

    /// Copies are made in order, so one may overwrite an earlier one that is still under way.
    pub(super) fn copy(
        &self,
        adapter: &Arc<Adapter>,
        arena: &Arc<Allocation>,
        offset: usize,
    ) -> Outcome {
        let outcome = Outcome::default();
        let (jobs, _) = self.running.as_ref().expect("it is not being dropped");
        let job = CopyJob {
            adapter: Arc::clone(adapter),
            arena: Arc::clone(arena),
            offset,
            outcome: Arc::clone(&outcome),
        };
        jobs.send(job).expect("the thread outlives its sender");
        outcome
    }
}

impl Drop for Copier {
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.running.take() {
            drop(jobs);
            // A panic has been reported by now.
            let _ = thread.join();
        }
    }
}
