use std::time::Duration;

/// Why a back end could not do what was asked.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum KernelError {
    #[error("{device} has no room for {what} ({bytes} bytes)")]
    OutOfMemory {
        device: &'static str,
        what: &'static str,
        bytes: usize,
    },
    /// The machine has no such device, which is no fault where another will do.
    #[error("{0}")]
    NoDevice(String),
    /// The device cannot be used, or cannot run this shape. The text names the cause and the fix.
    #[error("{0}")]
    Unsupported(String),
    /// One call failed and left the device sound, so the same work may yet succeed.
    #[error("{0}")]
    Transient(String),
    /// The device failed, and its state can no longer be trusted.
    #[error("the device failed: {0}")]
    Device(String),
}

pub(crate) type Result<T> = std::result::Result<T, KernelError>;

impl KernelError {
    /// What a shard reports when it was [aborted](crate::Backend::abort) with no fault of its own.
    pub fn another_shard_failed() -> Self {
        Self::Device("another shard has stopped".into())
    }

    /// How long to wait before trying again what has now failed `failures` times in a row. `None`
    /// after the third, and for an error that will not pass.
    pub fn retry_pause(&self, failures: usize) -> Option<Duration> {
        // Another process may need a moment to give memory back.
        match (self, failures) {
            (Self::Transient(_) | Self::OutOfMemory { .. }, 1) => Some(Duration::from_millis(1)),
            (Self::Transient(_) | Self::OutOfMemory { .. }, 2) => Some(Duration::from_millis(100)),
            _ => None,
        }
    }
}

/// Runs `work` up to three times, for as long as it fails in a way that may pass.
pub fn with_retries<T>(mut work: impl FnMut() -> Result<T>) -> Result<T> {
    let mut failures = 0;
    loop {
        let outcome = work();
        failures += 1;
        match outcome
            .as_ref()
            .err()
            .and_then(|cause| cause.retry_pause(failures))
        {
            Some(pause) => std::thread::sleep(pause),
            None => return outcome,
        }
    }
}
