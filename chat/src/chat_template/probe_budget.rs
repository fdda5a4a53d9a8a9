//! One budget of CPU time for all the probes of a template.
//!
//! A template is probed some twenty times, and a probe that fails is itself a finding: a template
//! that fails on a list of parts reads only text. A probe that exceeds the sandbox's caps is not a
//! finding, so that failure is remembered, and the later probes fail at once.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use loraloom_sandbox::{Failure, Job, Limits};

use super::jobs::{LIMITS, POOL};

/// The limits that are left, or the failure that used them up.
type Remaining = Result<Limits, Failure>;

/// It holds `None` once the probes have ended. Clones share it.
#[derive(Debug, Clone)]
pub(super) struct ProbeBudget(Arc<Mutex<Option<Remaining>>>);

impl ProbeBudget {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(Some(Ok(LIMITS)))))
    }

    pub(super) fn run<J: Job>(&self, job: &J) -> Result<J::Output, Failure> {
        if let Some(left) = &mut *self.lock() {
            let output = POOL.run(job, left.as_mut().map_err(|failure| failure.clone())?);
            return output.inspect_err(|failure| *left = Err(failure.clone()));
        }
        POOL.run(job, &mut { LIMITS })
    }

    /// From here on, each job has limits of its own.
    pub(super) fn end(&self) -> Result<(), Failure> {
        self.lock().take().transpose().map(drop)
    }

    fn lock(&self) -> MutexGuard<'_, Option<Remaining>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
