//! What becomes of a step that the device failed.

use std::time::Duration;

use loraloom_kernels::{KernelError, Sampled, with_retries};

use super::Worker;
use crate::runner::Step;
use crate::scheduler::Chunk;

impl Worker {
    /// Runs the step that `plan` was written into. `None` means that it failed, and that each of its
    /// jobs has ended or waits to be recomputed.
    pub(super) fn execute(&mut self, plan: &[Chunk]) -> Result<Option<Vec<Sampled>>, KernelError> {
        // A step that fails halfway has overwritten some of the states that it started from.
        let can_run_again = self.step.batch.state_saves.is_empty();
        let outcome = match can_run_again {
            true => with_retries(|| self.runner.execute(&self.step)),
            false => self.runner.execute(&self.step),
        };
        let cause = match outcome {
            Ok(sampled) => return Ok(Some(sampled)),
            Err(cause) => cause,
        };
        let (mut failed, mut longest_pause) = (Vec::new(), Duration::ZERO);
        let mut samples = self.step.samples.drain(..);
        for chunk in plan {
            let job = self.jobs.get_mut(&chunk.id).expect("planned jobs exist");
            job.note_failure(samples.by_ref().take(chunk.outputs.len()));
            match cause.retry_pause(job.failures).filter(|_| !can_run_again) {
                Some(pause) => {
                    self.scheduler.requeue(chunk.id);
                    longest_pause = longest_pause.max(pause);
                }
                None => failed.push(chunk.id),
            }
        }
        drop(samples);
        if !failed.is_empty() {
            self.abort(failed, cause)?;
            self.check_device()?;
        }
        std::thread::sleep(longest_pause);
        Ok(None)
    }

    /// Tells a batch that the device would not run from a device that runs none.
    fn check_device(&mut self) -> Result<(), KernelError> {
        let cache = self.scheduler.cache();
        let (groups, state_pages) = (cache.groups(), cache.state_pages());
        let Some(pages) = self.scheduler.scratch_pages(1 + state_pages) else {
            return Ok(());
        };
        let (table, state) = pages.split_at(1);
        let step = Step::dummy(1, groups, table, state);
        with_retries(|| self.runner.execute(&step)).map(drop)
    }
}
