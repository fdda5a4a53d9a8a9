//! Why the blob store fails.

use std::io;

use crate::stores::disk::DiskError;
use crate::stores::registry::RegistryError;

pub(super) type Result<T, E = StorageError> = std::result::Result<T, E>;

/// Every message is fit for a tenant. The store's own error holds paths and addresses, so it is
/// logged and not kept.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum StorageError {
    #[error("the adapter was deleted while it was being loaded")]
    Deleted,
    /// `damage` is "is missing from" or "is damaged in".
    #[error("the adapter's {file} {damage} storage; upload it again to repair it")]
    Lost { file: String, damage: &'static str },
    #[error("the store of adapters' files cannot be used; try again shortly")]
    Unavailable,
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Registry(#[from] RegistryError),
}

impl StorageError {
    /// Whether the same call may succeed once the store or the database is back.
    pub(crate) fn is_outage(&self) -> bool {
        match self {
            Self::Registry(error) => error.is_outage(),
            other => matches!(other, Self::Unavailable),
        }
    }

    pub(super) fn lost(file: &str, digest: &str, damage: &'static str) -> Self {
        tracing::error!(
            "{digest} {damage} the blob store; replicas must share one --blob-url, and `loraloom \
             verify` lists all such blobs"
        );
        let file = file.into();
        Self::Lost { file, damage }
    }

    /// For a failed call to the store.
    pub(super) fn of_store(cause: impl std::error::Error + 'static) -> Self {
        let first: &dyn std::error::Error = &cause;
        let mut chain = std::iter::successors(Some(first), |cause| cause.source());
        if let Some(full) = chain.find_map(|cause| DiskError::out_of_space(cause.downcast_ref()?)) {
            return full.into();
        }
        tracing::error!("blob store: {cause}");
        Self::Unavailable
    }
}

impl From<object_store::Error> for StorageError {
    fn from(error: object_store::Error) -> Self {
        Self::of_store(error)
    }
}

/// For the files in the scratch folder.
impl From<io::Error> for StorageError {
    fn from(error: io::Error) -> Self {
        Self::Disk(error.into())
    }
}
