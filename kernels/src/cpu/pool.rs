//! The threads that run one step.
//!
//! A step is hundreds of parallel loops of a few microseconds each, so workers spin between them
//! and park only when the engine is idle. Each thread starts on its own run of tasks, which keeps
//! its reads of the weights sequential, and then steals. A loop waits for its tasks and not for
//! its threads, so a worker that the OS has descheduled holds up nobody unless it is mid-task.

use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread::JoinHandle;
use std::time::Instant;

use crate::barrier::{PARK_AFTER, spin_until};

/// Called with a task and the number of the thread that runs it.
type Job<'a> = dyn Fn(usize, usize) + Sync + 'a;

/// Unclaimed tasks, as `start << 32 | end`, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Queue(AtomicU64);

impl Queue {
    /// The owner takes from the front, and thieves from the back.
    fn claim(&self, own: bool) -> Option<usize> {
        let bounds = |packed: u64| (packed >> 32, packed & u64::from(u32::MAX));
        let take = |packed| {
            let (start, end) = bounds(packed);
            (start < end).then(|| if own { packed + (1 << 32) } else { packed - 1 })
        };
        let (start, end) = bounds(self.0.fetch_update(Acquire, Relaxed, take).ok()?);
        Some(if own { start } else { end - 1 } as usize)
    }
}

struct Shared {
    job: UnsafeCell<Option<&'static Job<'static>>>,
    queues: Vec<Queue>,
    unfinished: AtomicUsize,
    panicked: AtomicBool,
    closing: AtomicBool,
}

// SAFETY: `job` is written only while no task is unfinished, and read only by a thread that holds
// an unfinished task. The queues and `unfinished` order those accesses with release and acquire.
unsafe impl Sync for Shared {}

impl Shared {
    /// Runs tasks until none is left to claim, and says whether it ran any.
    fn work(&self, thread: usize) -> bool {
        let mut finished = 0;
        for offset in 0..self.queues.len() {
            let queue = &self.queues[(thread + offset) % self.queues.len()];
            while let Some(task) = queue.claim(offset == 0) {
                // SAFETY: this thread holds an unfinished task, so `Pool::for_each` has set the job
                // and has not returned.
                let job = unsafe { *self.job.get() }.expect("a queued task has a job");
                if catch_unwind(AssertUnwindSafe(|| job(task, thread))).is_err() {
                    self.panicked.store(true, Relaxed);
                }
                finished += 1;
            }
        }
        if finished > 0 {
            self.unfinished.fetch_sub(finished, Release);
        }
        finished > 0
    }

    fn serve(&self, thread: usize) {
        let mut idle_since = Instant::now();
        while !self.closing.load(Relaxed) {
            if spin_until(|| self.work(thread)) {
                idle_since = Instant::now();
            } else if idle_since.elapsed() > PARK_AFTER {
                std::thread::park();
                idle_since = Instant::now();
            }
        }
    }
}

pub(super) struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

impl Pool {
    /// The calling thread counts as one of `threads`.
    pub(super) fn new(threads: usize) -> std::io::Result<Self> {
        let shared = Arc::new(Shared {
            job: UnsafeCell::new(None),
            queues: (0..threads.max(1)).map(|_| Queue::default()).collect(),
            unfinished: AtomicUsize::new(0),
            panicked: AtomicBool::new(false),
            closing: AtomicBool::new(false),
        });
        let mut pool = Self {
            shared,
            workers: Vec::new(),
        };
        for thread in 1..threads {
            let shared = Arc::clone(&pool.shared);
            let builder = std::thread::Builder::new().name(format!("kernel-{thread}"));
            pool.workers
                .push(builder.spawn(move || shared.serve(thread))?);
        }
        Ok(pool)
    }

    pub(super) fn threads(&self) -> usize {
        self.shared.queues.len()
    }

    /// Calls `job` exactly once for each of `0..tasks`, with the running thread's own `scratch`.
    pub(super) fn for_each_with<S: Send>(
        &mut self,
        scratch: &mut [S],
        tasks: usize,
        job: impl Fn(usize, &mut S) + Sync,
    ) {
        struct PerThread<S>(*mut S);
        // SAFETY: each thread touches only its own element, and `S` is `Send`.
        unsafe impl<S: Send> Sync for PerThread<S> {}

        assert!(scratch.len() >= self.threads());
        let scratch = &PerThread(scratch.as_mut_ptr());
        self.run(tasks, &|task, thread| {
            // SAFETY: `thread` is in bounds by the assert, and a thread runs one task at a time.
            job(task, unsafe { &mut *scratch.0.add(thread) })
        });
    }

    /// Calls `job` exactly once for each of `0..tasks`.
    pub(super) fn for_each(&mut self, tasks: usize, job: impl Fn(usize) + Sync) {
        self.run(tasks, &|task, _| job(task));
    }

    fn run(&mut self, tasks: usize, job: &Job<'_>) {
        if tasks <= 1 || self.workers.is_empty() {
            return (0..tasks).for_each(|task| job(task, 0));
        }
        assert!(u32::try_from(tasks).is_ok());
        let shared = &*self.shared;
        // SAFETY: `&mut self` shows that no earlier task is unfinished, so nothing reads `job` now.
        // The borrow is used only by unfinished tasks, and we wait for all of them below; nothing
        // in between unwinds, because `work` catches panics.
        unsafe {
            *shared.job.get() = Some(std::mem::transmute::<&Job<'_>, &'static Job<'static>>(job))
        };
        shared.unfinished.store(tasks, Relaxed);
        let bound = |thread: usize| (tasks * thread / shared.queues.len()) as u64;
        for (thread, queue) in shared.queues.iter().enumerate() {
            queue
                .0
                .store(bound(thread) << 32 | bound(thread + 1), Release);
        }
        self.workers
            .iter()
            .for_each(|worker| worker.thread().unpark());
        shared.work(0);
        while !spin_until(|| shared.unfinished.load(Acquire) == 0) {}
        assert!(!shared.panicked.swap(false, Relaxed), "a kernel panicked");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closing.store(true, Relaxed);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            // Workers catch their tasks' panics, so there is no failure to pass on.
            let _ = worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once() {
        let mut pool = Pool::new(4).unwrap();
        let mut seen = vec![Vec::new(); 4];
        for tasks in (0..2000).map(|round| round % 37) {
            pool.for_each_with(&mut seen, tasks, |task, seen| seen.push(task));
            let mut all: Vec<usize> = seen.iter_mut().flat_map(std::mem::take).collect();
            all.sort_unstable();
            assert_eq!(all, (0..tasks).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
        let mut pool = Pool::new(2).unwrap();
        let failing = AssertUnwindSafe(|| pool.for_each(8, |task| assert_ne!(task, 7)));
        assert!(catch_unwind(failing).is_err());
        let count = AtomicUsize::new(0);
        pool.for_each(8, |_| _ = count.fetch_add(1, Relaxed));
        assert_eq!(count.into_inner(), 8);
    }
}
