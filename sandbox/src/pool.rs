//! Sandbox processes, started as they are needed and kept while they are used.

use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::process::Process;
use crate::{Failure, Header, Job, Limits, push_line};

/// The most processes in one pool: twice the threads that the server lets one tenant block.
static MAX_PROCESSES: LazyLock<usize> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    cores.clamp(4, 32) + 8
});

const MAX_IDLE: Duration = Duration::from_secs(30);

/// Processes for the jobs of one [`register_jobs!`](crate::register_jobs). A job that exceeds a cap
/// destroys its process's caches, so unrelated kinds of job have separate pools.
pub struct Pool {
    state: Mutex<State>,
    freed: Condvar,
}

struct State {
    /// Each with the end of its last job. The latest is last, and has the warmest caches.
    idle: Vec<(Process, Instant)>,
    busy: usize,
}

/// The right to run one process. Dropping it returns the process, if any, to the pool.
struct Lease<'a> {
    pool: &'a Pool,
    process: Option<Process>,
}

impl Pool {
    #[expect(clippy::new_without_default, reason = "a pool is a static")]
    pub const fn new() -> Self {
        let idle = Vec::new();
        Self {
            state: Mutex::new(State { idle, busy: 0 }),
            freed: Condvar::new(),
        }
    }

    /// Blocks until the job has ended, and takes its time off `limits`.
    pub fn run<J: Job>(&self, job: &J, limits: &mut Limits) -> Result<J::Output, Failure> {
        if limits.time.is_zero() {
            return Err(Failure::Time);
        }
        let header = Header {
            job: J::NAME.into(),
            limits: *limits,
        };
        let mut request = Vec::new();
        push_line(&mut request, &header);
        push_line(&mut request, job);

        let mut lease = self.lease();
        let exchange = |mut process: Process| Ok((process.exchange(&request)?, process));
        let exchanged = match lease.process.take().map(exchange) {
            // An idle process may have been killed from outside.
            None | Some(Err(Failure::Unavailable(_))) => Process::start(J::MODULE)
                .map_err(|cause| Failure::Unavailable(cause.to_string()))
                .and_then(exchange),
            Some(exchanged) => exchanged,
        };
        let ((output, usage), process) = exchanged.inspect_err(|_| limits.time = Duration::ZERO)?;
        limits.time = limits.time.saturating_sub(usage.time);
        lease.process = (usage.kept_memory <= limits.kept_memory).then_some(process);
        drop((lease, request));

        let output: Result<_, String> = serde_json::from_slice(&output)
            .map_err(|cause| Failure::Unavailable(cause.to_string()))?;
        output.map_err(Failure::Job)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lease(&self) -> Lease<'_> {
        let is_full = |state: &mut State| state.busy >= *MAX_PROCESSES;
        let state = self.freed.wait_while(self.lock(), is_full);
        let mut state = state.unwrap_or_else(PoisonError::into_inner);
        state.busy += 1;
        Lease {
            pool: self,
            process: state.idle.pop().map(|(process, _)| process),
        }
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let mut state = self.pool.lock();
        state.busy -= 1;
        let stale = (state.idle).partition_point(|(_, since)| since.elapsed() > MAX_IDLE);
        let stale: Vec<_> = state.idle.drain(..stale).collect();
        let returned = self.process.take().map(|process| (process, Instant::now()));
        state.idle.extend(returned);
        drop(state);
        self.pool.freed.notify_one();
        drop(stale);
    }
}
