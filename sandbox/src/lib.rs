//! Runs work on tenants' input in child processes, under hard caps on memory and CPU time.
//!
//! A template or a tokeniser is a program, and nobody can list every way to make one costly. So
//! nothing predicts the cost: the kernel ends the process that exceeds a cap, and the server lives.
//! This bounds cost only. The processes run our own code, as the server's user.
//!
//! A process is this same executable, and takes one job at a time over a socket. It reads a
//! header and a job, and writes the output and what the job used, each as a line of JSON.
//!
//! To add a kind of job, implement [`Job`], name it in [`register_jobs!`], and run it in a
//! [`Pool`].

mod child;
mod lru;
mod pool;
mod process;

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[doc(hidden)]
pub use child::{Handler, serve_if_child};
pub use lru::Lru;
pub use pool::Pool;

/// Work that is sent to a sandbox process.
pub trait Job: Registered + Serialize + DeserializeOwned {
    type Output: Serialize + DeserializeOwned;

    /// Runs in the sandbox, where thread-local caches last from one job to the next.
    fn run(self) -> Self::Output;
}

/// Only [`register_jobs!`] implements this, so a job that no process could serve does not compile.
pub trait Registered {
    /// The module that registered it. A process serves the jobs of one module.
    const MODULE: &'static str;
    const NAME: &'static str;
}

/// Lets sandbox processes run these jobs. Use it once in a module, for all the jobs of a [`Pool`].
///
/// It adds a function that runs before `main`. So every program that links a job can be its own
/// sandbox, test programs included, and a sandbox process starts no async runtime.
#[macro_export]
macro_rules! register_jobs {
    ($($job:ty),+) => {
        $(impl $crate::Registered for $job {
            const MODULE: &'static str = module_path!();
            const NAME: &'static str = stringify!($job);
        })+

        const _: () = {
            extern "C" fn start() {
                $crate::serve_if_child(module_path!(), &[$($crate::Handler::of::<$job>()),+]);
            }

            // SAFETY: the loader calls each pointer in this section as a C function, once libc is
            // ready, and `start` needs nothing that Rust's own start-up would set up.
            #[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
            #[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
            #[used]
            static START: extern "C" fn() = start;
        };
    };
}

/// The caps on one job, or on several that share them.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    /// CPU time, so that a busy machine refuses nothing that an idle one accepts. Each job takes
    /// its time off, so several can share one limit.
    pub time: Duration,
    /// Bytes that the job may allocate.
    pub memory: usize,
    /// A process that still holds more bytes after the job is replaced.
    pub kept_memory: usize,
}

/// Why a job gave no output.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("it needs more time than the limit allows")]
    Time,
    #[error("it needs more memory than the limit allows")]
    Memory,
    #[error("it cannot be run: {0}")]
    Job(String),
    /// The only one that is not the input's fault.
    #[error("the server cannot run a sandbox process ({0}); try again")]
    Unavailable(String),
}

#[derive(Serialize, Deserialize)]
struct Header {
    job: String,
    limits: Limits,
}

#[derive(Serialize, Deserialize)]
struct Usage {
    time: Duration,
    /// Bytes beyond those that the process started with.
    kept_memory: usize,
}

fn push_line(lines: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(&mut *lines, value).expect("jobs and outputs are plain data");
    lines.push(b'\n');
}
