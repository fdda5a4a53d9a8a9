//! Opens the folder or the bucket that holds the blobs.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;

use super::{Result, S3Url, StorageError};

/// For a call that moves no data.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Backend {
    pub(super) store: Arc<dyn ObjectStore>,
    /// Tells the store from a copy of it: a bucket's URL, or a folder's inode, which is the same
    /// wherever a shared file system is mounted.
    pub(super) name: String,
    /// `None` for a bucket.
    pub(super) root: Option<PathBuf>,
    /// Whether it is in the data folder, which no other server can use.
    pub(super) is_private: bool,
}

impl Backend {
    pub(crate) fn in_data_dir(data_dir: &Path) -> anyhow::Result<Self> {
        Ok(Self {
            is_private: true,
            ..Self::folder(&data_dir.join("blobs"))?
        })
    }

    pub(crate) fn folder(root: &Path) -> anyhow::Result<Self> {
        let open = || {
            if !root.exists() {
                fs::create_dir_all(root)?;
                // The store syncs only the folders that it makes itself.
                for parent in root.ancestors().take(3) {
                    fs::File::open(parent)?.sync_all()?;
                }
            }
            anyhow::Ok(Self {
                store: Arc::new(LocalFileSystem::new_with_prefix(root)?.with_fsync(true)),
                name: format!("inode {}", root.metadata()?.ino()),
                root: Some(root.into()),
                is_private: false,
            })
        };
        open().with_context(|| format!("cannot use {}", root.display()))
    }

    /// It lists the registry's folder, so that a wrong bucket or key stops the start, and not the
    /// first upload.
    pub(crate) async fn bucket(url: &S3Url, registry_id: &str) -> anyhow::Result<Self> {
        let store = PrefixStore::new(url.client()?, url.key("")?);
        let folder = registry_id.into();
        let listing = tokio::time::timeout(CALL_TIMEOUT, store.list_with_delimiter(Some(&folder)));
        let listing = listing.await.context("the store does not answer")?;
        listing.map_err(super::s3::with_root_cause)?;
        Ok(Self {
            store: Arc::new(store),
            name: url.to_string(),
            root: None,
            is_private: false,
        })
    }
}

/// For a call to the store that moves no data.
pub(super) async fn with_timeout<T>(
    call: impl Future<Output = object_store::Result<T>>,
) -> Result<T> {
    let answer = tokio::time::timeout(CALL_TIMEOUT, call).await;
    Ok(answer.map_err(StorageError::of_store)??)
}

/// Turns the store's "not found" into `None`.
pub(super) fn if_found<T>(answer: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match answer {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}
