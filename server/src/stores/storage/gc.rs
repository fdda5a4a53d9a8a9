//! Garbage collection: unused blobs, what crashed uploads left, and what purged tenants owned.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::Context;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use tokio::time::{sleep, timeout, timeout_at};

use super::backend::{if_found, with_timeout};
use super::blobs::{ALGORITHM, CONCURRENT_CALLS, location};
use super::{Blobs, DataDir, Result, StorageError};
use crate::stores::digest;
use crate::stores::registry::{GC_BATCH, Registry};

const SWEEP_INTERVAL: Duration = Duration::from_secs(600);
const RETRY: Duration = Duration::from_secs(30);
/// Between two batches. SQLite's lock has no queue: waiters try again at growing intervals, so they
/// get it only if it is free for much of the time.
const MAX_PAUSE: Duration = Duration::from_millis(100);
/// How long a start waits for a restored registry's blobs to be copied. The rest are copied while
/// it serves.
const COPYING_AT_START: Duration = Duration::from_secs(30);

impl Blobs {
    /// For a server that starts: does what a restore or a crash has left to do.
    pub(crate) async fn recover(&mut self, data_dir: &DataDir) -> anyhow::Result<()> {
        self.run_ids = data_dir.run_ids().clone();
        let own = self.own_folder(&self.registry).await;
        own.context("cannot tell whose the blobs are")?;
        let revocations = self.replay_revocations(None).await;
        revocations.context("cannot read which keys are revoked")?;
        _ = timeout(COPYING_AT_START, self.copy_borrowed()).await;
        self.sweep().await;
        self.report_losses().await;
        Ok(())
    }

    /// Collects garbage and keeps revocations in sync, for as long as the server runs.
    pub(crate) async fn run_maintenance(&self) {
        let collect = async {
            let mut next_sweep = tokio::time::Instant::now() + SWEEP_INTERVAL;
            loop {
                let outcome = self.registry.unless_down(self.work_off_backlog()).await;
                if outcome.is_err() {
                    sleep(RETRY).await;
                } else if (timeout_at(next_sweep, self.has_backlog.notified()).await).is_err() {
                    self.sweep().await;
                    next_sweep = tokio::time::Instant::now() + SWEEP_INTERVAL;
                }
            }
        };
        tokio::join!(collect, self.sync_revocations());
    }

    /// Removes the blobs that nothing uses any more: one batch now, and the rest in the background.
    pub(crate) async fn collect_garbage(&self, registry: &Registry) {
        match self.collect_batch(registry).await {
            Ok(false) => {}
            Ok(true) => self.has_backlog.notify_one(),
            Err(_) => tracing::warn!("unused blobs stay until the next collection"),
        }
    }

    /// As [`Self::collect_garbage`], for the rows and the blobs of a purged tenant.
    pub(crate) async fn collect_purged(&self, registry: &Registry) {
        _ = registry.continue_purge().await;
        self.collect_garbage(registry).await;
        self.has_backlog.notify_one();
    }

    async fn work_off_backlog(&self) -> Result<()> {
        loop {
            let started = Instant::now();
            if !self.collect_batch(&self.registry).await? && !self.registry.continue_purge().await?
            {
                return self.copy_borrowed().await;
            }
            sleep(started.elapsed().min(MAX_PAUSE)).await;
        }
    }

    /// Says whether there may be more to collect.
    async fn collect_batch(&self, registry: &Registry) -> Result<bool> {
        let more_are_freed = registry.retire_freed_blobs().await?;
        let (own, names) = (self.folder(), registry.retired_blobs().await?);
        if names.is_empty() {
            return Ok(more_are_freed);
        }
        if self.own_folder(registry).await? != own {
            // The registry has moved to a new folder, and these may be names in the old one.
            return Ok(true);
        }
        let places: Vec<_> = names.iter().map(|name| location(&own, name)).collect();
        let remove = |place| async move {
            let removal = async { if_found(self.backend.store.delete(&place).await) };
            with_timeout(removal).await.map(drop)
        };
        let removals = stream::iter(places).map(Ok);
        removals
            .try_for_each_concurrent(CONCURRENT_CALLS, remove)
            .await?;
        registry.note_blobs_removed(&names).await?;
        Ok(more_are_freed || names.len() == GC_BATCH)
    }

    /// Removes what crashed uploads left.
    async fn sweep(&self) {
        let sweeping = async {
            let ended_run = &self.run_ids.previous;
            self.registry.free_orphaned_blobs(ended_run).await?;
            let (root, own) = (self.backend.root.clone(), self.folder());
            let partial = move || root.map_or(Ok(Vec::new()), |it| partial_files(&it.join(own)));
            let partial = tokio::task::spawn_blocking(partial).await;
            for (digest, file) in partial.map_err(io::Error::from)?? {
                if !self.registry.is_blob_leased(&digest).await? {
                    // Its writer may have finished since it was listed.
                    _ = tokio::fs::remove_file(file).await;
                }
            }
            self.collect_garbage(&self.registry).await;
            Ok::<_, StorageError>(())
        };
        if self.registry.unless_down(sweeping).await.is_err() {
            tracing::warn!("what crashed uploads left stays until the next collection");
        }
    }
}

/// The digests and paths of unfinished files. A store in a folder writes `NAME#1`, and then renames
/// it.
fn partial_files(folder: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let (folder, mut files) = (folder.join(ALGORITHM), Vec::new());
    if !folder.exists() {
        return Ok(files);
    }
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if let Some((name, _)) = entry.file_name().to_string_lossy().split_once('#') {
            let hex = name.split_once('.').map_or(name, |(hex, _)| hex);
            files.push((digest::from_hex(hex), entry.path()));
        }
    }
    Ok(files)
}
