//! A file of reserved space beside SQLite's, which lets a delete commit on a full disk.

use std::fs::File;
use std::io::{self, ErrorKind::QuotaExceeded, ErrorKind::StorageFull};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};
use tokio::sync::Mutex;

use super::{Registry, Result};
use crate::stores::disk::DiskError;

const BYTES: u64 = 4 << 20;
/// On a disk that is nearly full, the reserve takes as many of these as fit.
const STEP_BYTES: u64 = 128 << 10;

pub(super) struct DiskReserve(Mutex<PathBuf>);

impl DiskReserve {
    pub(super) fn beside(database: &Path) -> Self {
        Self(Mutex::new(database.with_extension("reserve")))
    }

    /// Frees the space while `work` runs, and then reserves as much as is left.
    pub(super) async fn release_during<T>(&self, work: impl Future<Output = T>) -> T {
        let path = self.0.lock().await;
        _ = tokio::fs::write(&*path, []).await;
        let done = work.await;
        _ = fill(&path).await;
        done
    }
}

impl Registry {
    /// Refuses while the reserve cannot be filled, so that no upload takes what a delete has freed.
    pub(super) async fn fill_reserve(&self) -> Result<()> {
        let Some(reserve) = &self.pool.reserve else {
            return Ok(());
        };
        match fill(&reserve.0.lock().await).await {
            Err(cause) if matches!(cause.kind(), StorageFull | QuotaExceeded) => {
                Err(DiskError::from(cause).into())
            }
            // Some file systems cannot set space aside.
            _ => Ok(()),
        }
    }
}

async fn fill(path: &Path) -> io::Result<()> {
    let path = path.to_owned();
    let fill = move || {
        let file = File::options().append(true).create(true).open(path)?;
        let (length, flags) = (file.metadata()?.len(), FallocateFlags::empty());
        let mut starts = (length..BYTES).step_by(STEP_BYTES as usize);
        Ok(starts.try_for_each(|start| fallocate(&file, flags, start, STEP_BYTES))?)
    };
    tokio::task::spawn_blocking(fill).await?
}
