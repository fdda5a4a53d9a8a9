//! The back ends of a model's shards, and the threads that drive them side by side.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use loraloom_kernels::{Backend, KernelError};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::LoadError;

pub(crate) struct Shards<B> {
    pub(crate) backends: Vec<Arc<B>>,
    /// Set for good once any shard has failed.
    pub(crate) has_failed: AtomicBool,
    /// One for each shard but the first, which the caller's thread drives. `None` for a lone shard.
    threads: Option<ThreadPool>,
}

impl<B: Backend> Shards<B> {
    pub(crate) fn new(backends: Vec<B>) -> Result<Self, LoadError> {
        let others = backends.len() - 1;
        let threads = ThreadPoolBuilder::new().num_threads(others);
        let threads = threads.thread_name(|index| format!("shard {}", index + 1));
        let threads = (others > 0).then(|| threads.build()).transpose();
        Ok(Self {
            backends: backends.into_iter().map(Arc::new).collect(),
            has_failed: AtomicBool::new(false),
            threads: threads.map_err(LoadError::Threads)?,
        })
    }

    /// Runs `work` on all shards at once, each with its index and its own item of `inputs`.
    ///
    /// If one of several fails or panics, the others may be waiting for it in a collective. So they
    /// are aborted, and none can be used again. The error is the first cause, with its shard.
    pub(crate) fn each<I: Send, T: Send, E: ShardError>(
        &self,
        inputs: impl IntoIterator<Item = I>,
        work: impl Fn(usize, I) -> Result<T, E> + Sync,
    ) -> Result<Vec<T>, E> {
        let Some(threads) = &self.threads else {
            return inputs.into_iter().map(|input| work(0, input)).collect();
        };
        let inputs = Vec::from_iter(inputs.into_iter().map(|input| Mutex::new(Some(input))));
        let (report, outcomes) = mpsc::channel();
        let run = |index: usize| {
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                let input = inputs[index].lock().ok().and_then(|mut input| input.take());
                work(index, input.expect("each shard runs once"))
            }));
            let outcome = outcome.unwrap_or_else(|panic| Err(from_panic(index, &*panic).into()));
            let has_failed = outcome.is_err();
            (report.send((index, outcome))).expect("the receiver outlives the shards' work");
            if has_failed {
                self.has_failed.store(true, Ordering::Relaxed);
                self.backends[index].abort();
            }
        };
        threads.in_place_scope(|scope| {
            // A broadcast gives each shard a thread at once, which tasks in a queue would not be sure of.
            scope.spawn_broadcast(|_, thread| run(thread.index() + 1));
            run(0);
        });

        let (mut results, mut failures) = (Vec::new(), Vec::new());
        for (index, outcome) in outcomes.try_iter() {
            match outcome {
                Ok(result) => results.push((index, result)),
                Err(cause) => failures.push((index, cause)),
            }
        }
        // Of equals this takes the earliest.
        let first = failures
            .into_iter()
            .min_by_key(|(_, it)| it.is_consequence());
        if let Some((index, cause)) = first {
            return Err(cause.on_shard(index));
        }
        results.sort_unstable_by_key(|&(index, _)| index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }
}

fn from_panic(index: usize, panic: &(dyn Any + Send)) -> KernelError {
    let message = panic.downcast_ref::<String>().map(String::as_str);
    let message = message.or(panic.downcast_ref::<&str>().copied());
    KernelError::Device(format!(
        "shard {index}: an internal error: {}",
        message.unwrap_or("the log has it in full")
    ))
}

pub(crate) trait ShardError: From<KernelError> + Send {
    /// Whether it says only that another shard failed first.
    fn is_consequence(&self) -> bool;

    /// As the failure of the whole model, which nothing tries again.
    fn on_shard(self, index: usize) -> Self;
}

impl ShardError for KernelError {
    fn is_consequence(&self) -> bool {
        *self == Self::another_shard_failed()
    }

    fn on_shard(self, index: usize) -> Self {
        match self {
            // A back end names the device that failed, which need not be the one that noticed.
            Self::Device(_) => self,
            cause => Self::Device(format!("shard {index}: {cause}")),
        }
    }
}

impl ShardError for LoadError {
    fn is_consequence(&self) -> bool {
        matches!(self, Self::Device(cause) if cause.is_consequence())
    }

    fn on_shard(self, index: usize) -> Self {
        match self {
            Self::Device(cause) => Self::Device(cause.on_shard(index)),
            // A fault of the files is not that of whichever shard came upon it.
            cause => cause,
        }
    }
}
