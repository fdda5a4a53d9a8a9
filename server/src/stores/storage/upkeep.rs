//! Frees space: blobs that nobody uses, what crashed uploads left, and what purged tenants owned.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::Context;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use tokio::time::{sleep, timeout, timeout_at};

use super::Blobs;
use super::blobs::{ALGORITHM, CALLS_AT_ONCE, location, promptly};
use crate::api::http::ApiError;
use crate::stores::digest;
use crate::stores::registry::BLOBS_AT_ONCE;

const SWEEP_INTERVAL: Duration = Duration::from_secs(600);
const RETRY: Duration = Duration::from_secs(30);
/// SQLite's lock has no queue. Those who wait for it try again at growing intervals, so they get
/// it only if it is free for much of the time.
const LONGEST_REST: Duration = Duration::from_millis(100);
/// How long a start waits for a restored registry's blobs to be copied, before it serves meanwhile.
const COPYING_AT_START: Duration = Duration::from_secs(30);

impl Blobs {
    pub(super) async fn start_up(&self) -> anyhow::Result<()> {
        let own = self.own_folder().await;
        own.context("cannot tell whose the blobs are")?;
        let revocations = self.heed_revocations(None).await;
        revocations.context("cannot read which keys are revoked")?;
        _ = timeout(COPYING_AT_START, self.copy_borrowed()).await;
        self.sweep().await;
        self.report_losses().await;
        Ok(())
    }

    /// Runs for as long as the server does.
    pub(crate) async fn keep_up(&self) {
        let tidy = async {
            let mut next_sweep = tokio::time::Instant::now() + SWEEP_INTERVAL;
            loop {
                if self
                    .registry
                    .unless_down(self.work_off_backlog())
                    .await
                    .is_err()
                {
                    sleep(RETRY).await;
                } else if timeout_at(next_sweep, self.has_backlog.notified())
                    .await
                    .is_err()
                {
                    self.sweep().await;
                    next_sweep = tokio::time::Instant::now() + SWEEP_INTERVAL;
                }
            }
        };
        tokio::join!(tidy, self.follow_revocations());
    }

    /// Removes blobs that have lost their last user: a few at once, and the rest in the background.
    pub(crate) async fn collect(&self) {
        match self.collect_some().await {
            Ok(false) => {}
            Ok(true) => self.has_backlog.notify_one(),
            Err(_) => tracing::warn!("unused blobs stay until the next collection"),
        }
    }

    /// The same for all that a purged tenant owned.
    pub(crate) async fn collect_purged(&self) {
        _ = self.registry.continue_purge().await;
        self.collect().await;
        self.has_backlog.notify_one();
    }

    async fn work_off_backlog(&self) -> Result<(), ApiError> {
        loop {
            let started = Instant::now();
            if !self.collect_some().await? && !self.registry.continue_purge().await? {
                return self.copy_borrowed().await;
            }
            sleep(started.elapsed().min(LONGEST_REST)).await;
        }
    }

    /// Says whether more may wait.
    async fn collect_some(&self) -> Result<bool, ApiError> {
        let more_are_freed = self.registry.retire_freed_blobs().await?;
        let (own, names) = (self.folder(), self.registry.retired_blobs().await?);
        if names.is_empty() {
            return Ok(more_are_freed);
        }
        if self.own_folder().await? != own {
            // These may be the names of the folder that it has just left.
            return Ok(true);
        }
        let places: Vec<_> = names.iter().map(|name| location(&own, name)).collect();
        let remove = |place| async move {
            let removal = async {
                match self.store.delete(&place).await {
                    Err(object_store::Error::NotFound { .. }) => Ok(()),
                    other => other,
                }
            };
            promptly(removal).await
        };
        let removals = stream::iter(places).map(Ok);
        removals
            .try_for_each_concurrent(CALLS_AT_ONCE, remove)
            .await?;
        self.registry.note_blobs_removed(&names).await?;
        Ok(more_are_freed || names.len() == BLOBS_AT_ONCE)
    }

    /// Finds what crashed uploads left.
    async fn sweep(&self) {
        let sweeping = async {
            self.registry
                .find_stranded_blobs(&self.runs.previous)
                .await?;
            let folder = self.root.as_ref().map(|root| root.join(self.folder()));
            let partial = move || folder.map_or(Ok(Vec::new()), |folder| partial_files(&folder));
            for (digest, file) in tokio::task::spawn_blocking(partial).await?? {
                if !self.registry.is_blob_leased(&digest).await? {
                    // Its writer may have finished since it was listed.
                    _ = tokio::fs::remove_file(file).await;
                }
            }
            self.collect().await;
            Ok(())
        };
        if self.registry.unless_down(sweeping).await.is_err() {
            tracing::warn!("what crashed uploads left stays until the next collection");
        }
    }
}

/// A store in a folder writes `NAME#1`, and then renames it.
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
