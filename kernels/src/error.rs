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

/// Runs `work` up to three times, for as long as it fails in a way that may pass.
pub fn with_retries<T>(mut work: impl FnMut() -> Result<T>) -> Result<T> {
    // Another process may need a moment to give memory back.
    for pause in [1, 100].map(Duration::from_millis) {
        match work() {
            Err(KernelError::Transient(_) | KernelError::OutOfMemory { .. }) => {
                std::thread::sleep(pause);
            }
            outcome => return outcome,
        }
    }
    work()
}
