//! The engine thread: it takes jobs in, and then plans, executes and commits steps.

mod job;
mod masks;
mod sampler;
mod status;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use loraloom_kernels::{Backend, Batch, KernelError, SampleRow, Sampled, Segment, Sequence};
use tokio::sync::mpsc::Sender;

pub(crate) use job::Job;
use job::Progress;
use masks::{Advanced, Masks};
pub(crate) use status::Status;
pub use status::{Stats, TenantStats};

use crate::model::Decoder;
use crate::scheduler::{Chunk, Readiness, Scheduler, SequenceId};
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
        status: Arc<Status>,
    ) -> Self {
        status.stats_mut().kv_pages = scheduler.free_pages();
        let mut worker = Self {
            backend,
            decoder,
            pool,
            scheduler,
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
            Err(_) => "the engine hit an internal error".into(),
        };
        tracing::error!("the engine has stopped: {cause}");
        self.status.stop();
        while let Some((&id, _)) = self.entries.first_key_value() {
            self.fail(id, &cause);
        }
        self.publish();
        // These were accepted just before the engine stopped.
        for job in jobs {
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
            let plan = self.plan()?;
            if !plan.is_empty() {
                let start = Instant::now();
                let results = self.execute(&plan);
                self.masks.note_step(start.elapsed());
                match results {
                    Ok(results) => self.commit(&plan, results),
                    Err(cause) => self.abort(plan.iter().map(|chunk| chunk.id), cause)?,
                }
            }
            self.publish();
            if plan.is_empty() && !self.entries.is_empty() {
                self.masks.wait(POLL);
            }
        }
    }

    fn accept(&mut self, job: Job) {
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
        for Advanced { id, guide, cost } in self.masks.collect() {
            match (self.entries.get_mut(&id), guide) {
                (Some(entry), Ok(guide)) => {
                    (entry.job.guide, entry.mask_cost) = (Some(guide), cost);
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

    /// Plans a step, and brings onto the device the adapters of the jobs that are next in line.
    fn plan(&mut self) -> Result<Vec<Chunk>, KernelError> {
        let (mut next_in_line, mut failures) = (Vec::new(), Vec::new());
        let plan = self.scheduler.plan(|id| {
            next_in_line.push(id);
            let entry = self.entries.get_mut(&id).expect("queued jobs exist");
            entry.bring_adapter(&self.backend).unwrap_or_else(|cause| {
                failures.push((id, cause));
                Readiness::Soon
            })
        });
        for (&id, entry) in &mut self.entries {
            entry
                .lease
                .take_if(|_| self.scheduler.pages(id).is_empty() && !next_in_line.contains(&id));
        }
        failures
            .into_iter()
            .try_for_each(|(id, cause)| self.abort([id], cause))?;
        Ok(plan)
    }

    fn execute(&mut self, plan: &[Chunk]) -> Result<Vec<Sampled>, KernelError> {
        let (batch, mut samples) = (&mut self.batch, Vec::<SampleRow>::new());
        let mut previous_adapter = None;
        for chunk in plan {
            let Entry { job, lease, .. } =
                self.entries.get_mut(&chunk.id).expect("planned jobs exist");
            let (first_row, first_output, first_page) =
                (batch.tokens.len(), samples.len(), batch.pages.len());
            batch.tokens.extend(&job.tokens[chunk.positions.clone()]);
            batch.pages.extend(self.scheduler.pages(chunk.id));
            let rows = first_row..batch.tokens.len();
            if let Some(adapter) = &job.adapter {
                adapter.patch_embeddings(batch, rows.clone());
            }
            batch
                .output_rows
                .extend((rows.end - chunk.outputs.len()..rows.end).map(|row| row as u32));
            samples.extend(
                chunk
                    .outputs
                    .clone()
                    .map(|position| job.sample_row(position)),
            );
            batch.sequences.push(Sequence {
                rows: rows.clone(),
                first_position: chunk.positions.start,
                pages: first_page..batch.pages.len(),
            });
            match (batch.segments.last_mut(), lease) {
                (Some(segment), _) if chunk.adapter == previous_adapter => {
                    (segment.rows.end, segment.outputs.end) = (rows.end, samples.len());
                }
                (_, Some(lease)) => batch.segments.push(Segment {
                    rows,
                    outputs: first_output..samples.len(),
                    adapter: lease.clone(),
                }),
                (_, None) => {}
            }
            previous_adapter = chunk.adapter;
        }
        let mut stats = self.status.stats_mut();
        stats.largest_adapter_mix = stats.largest_adapter_mix.max(batch.segments.len());
        drop(stats);
        let results = self.decoder.run(batch, &mut self.pool, &samples);
        batch.clear();
        results
    }

    fn commit(&mut self, plan: &[Chunk], results: Vec<Sampled>) {
        let mut results = results.into_iter();
        for chunk in plan {
            self.scheduler.commit(chunk);
            let Entry { job, mask_cost, .. } =
                self.entries.get_mut(&chunk.id).expect("planned jobs exist");
            let length = job.tokens.len();
            if !std::mem::replace(&mut job.has_started, true) && chunk.positions.start > 0 {
                let cached = TokenEvent::Cached(chunk.positions.start);
                self.outbox.push((job.events.clone(), cached));
            }
            let (results, events) = (
                results.by_ref().take(chunk.outputs.len()).collect(),
                job.events.clone(),
            );
            let send = |event| self.outbox.push((events.clone(), event));
            if job.record(chunk.outputs.clone(), results, send) == Progress::Finished {
                self.scheduler.remove(chunk.id);
                self.entries.remove(&chunk.id);
                continue;
            }
            self.scheduler
                .name_pages(chunk.id, job.cache_scope, &job.tokens);
            if let Some(&token) = job.tokens.get(length)
                && let Some(guide) = job.guide.take()
            {
                self.scheduler.hold(chunk.id, true);
                self.masks
                    .ask(chunk.id, job.share.tenant, guide, token, *mask_cost);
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
        for (events, event) in self.outbox.drain(..) {
            // Jobs are paused before their channel fills, so this fails only for a reader who left.
            let _ = events.try_send(event);
        }
    }
}

impl<B: Backend> Entry<B> {
    fn bring_adapter(&mut self, backend: &B) -> Result<Readiness, KernelError> {
        let Some(adapter) = &self.job.adapter else {
            return Ok(Readiness::Ready);
        };
        if self.lease.is_none() {
            self.lease = backend.lease(&adapter.weights::<B>())?;
        }
        Ok(match &self.lease {
            Some(lease) if backend.is_ready(lease)? => Readiness::Ready,
            Some(_) => Readiness::Soon,
            None => Readiness::NoRoom,
        })
    }
}
