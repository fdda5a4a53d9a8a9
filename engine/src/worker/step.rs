//! One step: plan it, execute it, and commit what it sampled.

use std::time::Instant;

use loraloom_kernels::{Backend, KernelError, SampleRow, Sampled, Segment, Sequence};

use super::job::Progress;
use super::{Entry, Worker};
use crate::TokenEvent;
use crate::scheduler::{Chunk, Readiness};

impl<B: Backend> Worker<B> {
    /// Says whether anything could run.
    pub(super) fn step(&mut self) -> Result<bool, KernelError> {
        let plan = self.plan()?;
        if plan.is_empty() {
            return Ok(false);
        }
        let start = Instant::now();
        let results = self.execute(&plan);
        self.masks.note_step(start.elapsed());
        match results {
            Ok(results) => self.commit(&plan, results),
            Err(cause) => {
                self.abort(plan.iter().map(|chunk| chunk.id), cause)?;
                self.probe()?;
            }
        }
        Ok(true)
    }

    /// Tells a batch that the device would not take from a device that takes none.
    fn probe(&mut self) -> Result<(), KernelError> {
        match self.scheduler.blank_page() {
            Some(page) => self.decoder.try_out(&mut self.pool, page, 1),
            None => Ok(()),
        }
    }

    /// Plans a step, and brings onto the device the adapters of the jobs that are next in line.
    fn plan(&mut self) -> Result<Vec<Chunk>, KernelError> {
        let (mut next_in_line, mut failures) = (Vec::new(), Vec::new());
        let mut plan = self.scheduler.plan(|id| {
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
        if let Some(free_rows) = self.free_rows {
            self.scheduler.draft(&mut plan, free_rows, |id, index| {
                let guess = self.entries[&id].job.guess(index);
                guess.map_or(0.0, |(_, chance)| chance)
            });
        }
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
            batch.tokens.extend(job.inputs(chunk));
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
                is_long: chunk.is_long,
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
            let results = results.by_ref().take(chunk.outputs.len());
            self.commit_chunk(chunk, results.collect());
        }
    }

    fn commit_chunk(&mut self, chunk: &Chunk, results: Vec<Sampled>) {
        let Entry { job, mask_cost, .. } =
            self.entries.get_mut(&chunk.id).expect("planned jobs exist");
        let (length, events) = (job.tokens.len(), job.events.clone());
        let mut send = |event| self.outbox.push((events.clone(), event));
        if !std::mem::replace(&mut job.has_started, true) && chunk.positions.start > 0 {
            send(TokenEvent::Cached(chunk.positions.start));
        }
        let progress = job.record(chunk, results, send);
        let accepted = (job.tokens.len() - length).saturating_sub(1);
        self.scheduler
            .name_pages(chunk.id, job.cache_scope, &job.tokens);
        if progress == Progress::Stuck {
            self.scheduler.distrust(chunk.id);
        }
        self.scheduler.commit(chunk, accepted);
        if chunk.drafted > 0 {
            let mut stats = self.status.stats_mut();
            stats.drafted_tokens += chunk.drafted as u64;
            stats.accepted_tokens += accepted as u64;
        }
        if progress != Progress::Unfinished {
            self.scheduler.remove(chunk.id);
            self.entries.remove(&chunk.id);
        } else if let Some(&token) = job.tokens.get(length)
            && let Some(grammar) = job.grammar.take()
        {
            self.scheduler.hold(chunk.id, true);
            self.masks.ask(chunk.id, job, grammar, token, *mask_cost);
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
