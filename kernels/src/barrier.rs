//! Where the threads that drive a model's shards wait for each other.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::KernelError;
use crate::error::Result;

/// How long an idle thread spins before it sleeps: longer than the gap between two steps of a busy
/// engine.
pub(crate) const PARK_AFTER: Duration = Duration::from_micros(500);
/// A spinning thread yields its core this often, to threads such as those that serve HTTP.
const SPINS: usize = 256;

/// Spins briefly until `done`. If that does not happen, yields the core and returns false.
pub(crate) fn spin_until(mut done: impl FnMut() -> bool) -> bool {
    for _ in 0..SPINS {
        if done() {
            return true;
        }
        std::hint::spin_loop();
    }
    std::thread::yield_now();
    false
}

/// How often one shard has arrived, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Arrivals(AtomicUsize);

/// Unlike the standard library's, it spins before it sleeps, and can be aborted.
pub(crate) struct Barrier {
    arrivals: Vec<Arrivals>,
    aborted: AtomicBool,
    sleep: Mutex<()>,
    changed: Condvar,
}

impl Barrier {
    pub(crate) fn new(shards: usize) -> Self {
        Self {
            arrivals: (0..shards).map(|_| Arrivals::default()).collect(),
            aborted: AtomicBool::new(false),
            sleep: Mutex::new(()),
            changed: Condvar::new(),
        }
    }

    /// How often shard `rank` has waited. No two shards are ever more than one round apart.
    pub(crate) fn round(&self, rank: usize) -> usize {
        self.arrivals[rank].0.load(Relaxed)
    }

    /// Returns once every shard has arrived, and fails if the barrier is aborted before that.
    pub(crate) fn wait(&self, rank: usize) -> Result<()> {
        let is_aborted = || self.aborted.load(Acquire);
        if is_aborted() {
            return Err(KernelError::another_shard_failed());
        }
        let round = self.arrivals[rank].0.fetch_add(1, Release);
        self.wake_all();
        let all_are_here = || self.arrivals.iter().all(|it| it.0.load(Acquire) > round);
        let is_over = || all_are_here() || is_aborted();
        let start = Instant::now();
        while !spin_until(is_over) {
            if start.elapsed() > PARK_AFTER {
                let lock = self.sleep.lock().unwrap_or_else(PoisonError::into_inner);
                drop(self.changed.wait_while(lock, |()| !is_over()));
            }
        }
        match all_are_here() {
            true => Ok(()),
            false => Err(KernelError::another_shard_failed()),
        }
    }

    pub(crate) fn abort(&self) {
        self.aborted.store(true, Release);
        self.wake_all();
    }

    fn wake_all(&self) {
        // Once we have held the lock, a shard has either seen the change or is asleep.
        drop(self.sleep.lock());
        self.changed.notify_all();
    }
}
