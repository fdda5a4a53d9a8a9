//! The engine thread: it takes jobs in, follows their readers and grammars, and runs steps.

mod job;
mod lookup;
mod masks;
mod sampler;
mod status;
mod step;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use loraloom_kernels::{Backend, Batch, KernelError};
use tokio::sync::mpsc::Sender;

pub use job::BACKLOG;
pub(crate) use job::Job;
use masks::{Advanced, Masks};
pub(crate) use status::Status;
pub use status::{QueueSlot, Stats, TenantStats};

use crate::model::Decoder;
use crate::scheduler::{Scheduler, SequenceId};
use crate::{Adapter, TokenEvent};

/// How often to look again when every job waits for its reader, its mask or its adapter's copy.
const POLL: Duration = Duration::from_millis(1);

struct Entry<B: Backend> {
    job: Job,
    /// Set while its reader is behind.
    is_paused: bool,
    /// Held while it runs, and while it is next in line.
    lease: Option<B::Lease>,
    /// What its last mask took.
    mask_cost: Duration,
}

pub(crate) struct Worker<B: Backend> {
    backend: Arc<B>,
    decoder: Decoder<B>,
    pool: B::KvPool,
    scheduler: Scheduler,
    /// Set where jobs get drafts; see [`Scheduler::draft`].
    free_rows: Option<usize>,
    status: Arc<Status>,
    entries: BTreeMap<SequenceId, Entry<B>>,
    next_id: SequenceId,
    batch: Batch<B::Lease>,
    masks: Masks,
    /// Sent together once a step is over, so that a reader who sees its last token also sees its
    /// pages free, and HTTP threads wake once a step.
    outbox: Vec<(Sender<TokenEvent>, TokenEvent)>,
}

impl<B: Backend> Worker<B> {
    pub(crate) fn new(
        backend: Arc<B>,
        decoder: Decoder<B>,
        pool: B::KvPool,
        scheduler: Scheduler,
        free_rows: Option<usize>,
        status: Arc<Status>,
    ) -> Self {
        status.stats_mut().kv_pages = scheduler.free_pages();
        let mut worker = Self {
            backend,
            decoder,
            pool,
            scheduler,
            free_rows,
            status,
            entries: BTreeMap::new(),
            next_id: 0,
            batch: Batch::default(),
            masks: Masks::new(),
            outbox: Vec::new(),
        };
        worker.publish();
        worker
    }

    /// Runs until every sender of `jobs` is gone and every job has ended.
    pub(crate) fn run(mut self, jobs: &Receiver<Job>) {
        let cause = match catch_unwind(AssertUnwindSafe(|| self.serve(jobs))) {
            Ok(Ok(())) => return,
            Ok(Err(cause)) => cause.to_string(),
            Err(_) => "an internal error, which the log has in full".into(),
        };
        tracing::error!("the engine has stopped: {cause}");
        self.status.stop(&cause);
        // A panic may have left the scheduler in any state, so it is not touched again.
        self.send_events();
        let running = std::mem::take(&mut self.entries).into_values();
        // The others were accepted just before the engine stopped.
        for job in running.map(|entry| entry.job).chain(jobs) {
            let _ = job.events.try_send(TokenEvent::Failed(cause.clone()));
        }
    }

    /// Returns an error only when the device can no longer be trusted.
    fn serve(&mut self, jobs: &Receiver<Job>) -> Result<(), KernelError> {
        loop {
            if self.entries.is_empty() {
                let Ok(job) = jobs.recv() else { return Ok(()) };
                self.accept(job);
            }
            jobs.try_iter().for_each(|job| self.accept(job));
            self.follow_readers();
            self.follow_grammars();
            let has_run = self.step()?;
            self.publish();
            if !has_run && !self.entries.is_empty() {
                self.masks.wait(POLL);
            }
        }
    }

    fn accept(&mut self, mut job: Job) {
        if self.free_rows.is_some() {
            job.speculate();
        }
        let (id, adapter) = (self.next_id, job.adapter.as_ref().map(Adapter::identity));
        self.scheduler.add(
            id,
            job.share,
            adapter,
            job.tokens.len(),
            job.prompt_logprobs.is_some(),
        );
        self.scheduler.name_pages(id, job.cache_scope, &job.tokens);
        self.entries.insert(
            id,
            Entry {
                job,
                is_paused: false,
                lease: None,
                mask_cost: Duration::ZERO,
            },
        );
        self.next_id += 1;
    }

    /// Drops the jobs that nobody reads any more, and pauses those that are read too slowly.
    fn follow_readers(&mut self) {
        self.entries.retain(|&id, Entry { job, is_paused, .. }| {
            if job.events.is_closed() {
                self.scheduler.remove(id);
                return false;
            }
            if !*is_paused && job.is_reader_behind() {
                self.scheduler.pause(id);
                *is_paused = true;
            } else if *is_paused && job.has_reader_caught_up() {
                self.scheduler.resume(id);
                *is_paused = false;
            }
            true
        });
    }

    /// Releases the jobs whose masks have come.
    fn follow_grammars(&mut self) {
        for Advanced { id, grammar, cost } in self.masks.collect() {
            match (self.entries.get_mut(&id), grammar) {
                (Some(entry), Ok(grammar)) => {
                    (entry.job.grammar, entry.mask_cost) = (Some(grammar), cost);
                    self.scheduler.hold(id, false);
                }
                (Some(_), Err(cause)) => {
                    let cause = format!("the grammar cannot be followed further: {cause}");
                    self.end(id, TokenEvent::Unsampleable(cause));
                }
                (None, _) => {}
            }
        }
    }

    /// Fails the jobs that `cause` hit, unless it is the end of the device and so of all jobs.
    fn abort(
        &mut self,
        ids: impl IntoIterator<Item = SequenceId>,
        cause: KernelError,
    ) -> Result<(), KernelError> {
        if matches!(cause, KernelError::Device(_)) {
            return Err(cause);
        }
        tracing::error!("the device failed some requests: {cause}");
        ids.into_iter()
            .for_each(|id| self.fail(id, &cause.to_string()));
        Ok(())
    }

    fn fail(&mut self, id: SequenceId, cause: &str) {
        self.end(id, TokenEvent::Failed(cause.into()));
    }

    fn end(&mut self, id: SequenceId, last: TokenEvent) {
        self.scheduler.remove(id);
        if let Some(entry) = self.entries.remove(&id) {
            self.outbox.push((entry.job.events, last));
        }
    }

    fn publish(&mut self) {
        self.status.set_tenant_stats(self.scheduler.tenant_stats());
        let mut stats = self.status.stats_mut();
        stats.running = self.scheduler.running();
        stats.free_kv_pages = self.scheduler.free_pages();
        stats.cached_kv_pages = self.scheduler.cached_pages();
        stats.adapter_leases = self
            .entries
            .values()
            .filter(|entry| entry.lease.is_some())
            .count();
        stats.preemptions = self.scheduler.preemptions();
        drop(stats);
        self.send_events();
    }

    fn send_events(&mut self) {
        for (events, event) in self.outbox.drain(..) {
            // Jobs are paused before their channel fills, so this fails only for a reader who left.
            let _ = events.try_send(event);
        }
    }
}
