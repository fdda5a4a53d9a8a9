//! Failures of the server's own disk.

use std::io::{self, ErrorKind};

/// The message is fit for a tenant. The cause may hold a path, so it is logged and not kept.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub(crate) enum DiskError {
    #[error("the server's disk is full")]
    Full,
    #[error("the server's disk quota is used up")]
    QuotaExceeded,
    #[error("a file is larger than the server may write; its operator can raise `ulimit -f`")]
    FileTooLarge,
    #[error("the server failed; its log has the cause")]
    Other,
}

impl DiskError {
    /// `Some`, and logged, if `error` says that a file cannot grow.
    pub(super) fn out_of_space(error: &io::Error) -> Option<Self> {
        let error = match error.kind() {
            ErrorKind::StorageFull => Self::Full,
            ErrorKind::QuotaExceeded => Self::QuotaExceeded,
            ErrorKind::FileTooLarge => Self::FileTooLarge,
            _ => return None,
        };
        tracing::error!("{error}");
        Some(error)
    }
}

impl From<io::Error> for DiskError {
    fn from(error: io::Error) -> Self {
        Self::out_of_space(&error).unwrap_or_else(|| {
            tracing::error!("cannot use the data folder: {error}");
            Self::Other
        })
    }
}
