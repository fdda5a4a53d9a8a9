//! Downloads one file. It gets its name only once it is whole, checked and on disk, so a download
//! that is interrupted in any way just resumes.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use reqwest::StatusCode;
use tokio::fs::{self, OpenOptions};
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio::task::spawn_blocking;

use super::cache::{Snapshot, UNWRITABLE, digest_in};
use super::client::{Client, FileMetadata, ReplyError};
use crate::stores::digest;

/// A download fails after this many attempts in a row that bring no new byte.
const ATTEMPTS: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const BAR: &str = "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";

/// Puts `file` into the snapshot, and says whether the model has such a file.
pub(super) async fn get(
    client: &Client,
    snapshot: &Snapshot,
    file: &str,
    shows_progress: bool,
) -> anyhow::Result<bool> {
    if snapshot.has(file) {
        return Ok(true);
    }
    let Some(remote) = client.metadata(&snapshot.commit, file).await? else {
        return Ok(false);
    };
    snapshot.unmark_absent(file).context(UNWRITABLE)?;
    let (owner, etag) = (snapshot.clone(), remote.etag.clone());
    let _lock = spawn_blocking(move || owner.lock_blob(&etag))
        .await?
        .context(UNWRITABLE)?;
    let blob = snapshot.blob(&remote.etag).context(UNWRITABLE)?;
    if !blob.exists() {
        let download = Download {
            client,
            commit: &snapshot.commit,
            file,
            remote: &remote,
            partial: &blob.with_extension("incomplete"),
        };
        download
            .run(shows_progress)
            .await
            .with_context(|| file.to_owned())?;
        fs::rename(download.partial, &blob)
            .await
            .context(UNWRITABLE)?;
    }
    snapshot.link(file, &remote.etag).context(UNWRITABLE)?;
    Ok(true)
}

struct Download<'a> {
    client: &'a Client,
    commit: &'a str,
    file: &'a str,
    remote: &'a FileMetadata,
    partial: &'a Path,
}

impl Download<'_> {
    async fn run(&self, shows_progress: bool) -> anyhow::Result<()> {
        // The bar shows only on a terminal and is cleared at the end, so the log gets a line too.
        let size = self
            .remote
            .bytes
            .map(|bytes| format!(" ({})", ByteSize(bytes)));
        tracing::info!("downloading {}{}", self.file, size.unwrap_or_default());
        let bar = ProgressBar::new(self.remote.bytes.unwrap_or(0))
            .with_style(ProgressStyle::with_template(BAR)?);
        if !shows_progress {
            bar.set_draw_target(ProgressDrawTarget::hidden());
        }
        let (mut furthest, mut failures) = (self.received().await, 0);
        while let Err(cause) = self.receive_rest(&bar).await {
            let received = self.received().await;
            failures = if received > furthest { 1 } else { failures + 1 };
            furthest = furthest.max(received);
            // The transport has retried a reply with a transient status already.
            if failures == ATTEMPTS || cause.is::<ReplyError>() {
                return Err(cause);
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        bar.finish_and_clear();
        if !self.is_intact().await? {
            fs::remove_file(self.partial).await?;
            bail!("what arrived is not what the hub described; start again to fetch it anew");
        }
        Ok(())
    }

    async fn received(&self) -> u64 {
        fs::metadata(self.partial)
            .await
            .map_or(0, |file| file.len())
    }

    async fn receive_rest(&self, bar: &ProgressBar) -> anyhow::Result<()> {
        // Resume only if the bytes on disk are known to be fewer than the file's.
        let received = self.received().await;
        let is_part = self.remote.bytes.is_some_and(|bytes| received < bytes);
        let offset = if is_part { received } else { 0 };
        let mut reply = self.client.open(self.commit, self.file, offset).await?;
        let is_resumed = reply.status() == StatusCode::PARTIAL_CONTENT;
        let offset = if is_resumed { offset } else { 0 };
        let file = OpenOptions::new()
            .create(true)
            .append(true)
            .open(self.partial)
            .await?;
        file.set_len(offset).await?;
        bar.set_length(offset + reply.content_length().unwrap_or(0));
        bar.set_position(offset);

        let mut file = BufWriter::with_capacity(1 << 20, file);
        let ended = loop {
            match reply.chunk().await {
                Ok(Some(chunk)) => {
                    file.write_all(&chunk).await?;
                    bar.inc(chunk.len() as u64);
                }
                other => break other,
            }
        };
        file.flush().await?;
        ended?;
        let received = self.received().await;
        ensure!(
            self.remote.bytes.is_none_or(|bytes| received >= bytes),
            "it was cut off"
        );
        Ok(file.get_ref().sync_all().await?)
    }

    async fn is_intact(&self) -> anyhow::Result<bool> {
        let received = self.received().await;
        if self.remote.bytes.is_some_and(|bytes| bytes != received) {
            return Ok(false);
        }
        let Some(expected) = digest_in(&self.remote.etag) else {
            return Ok(true);
        };
        let partial = self.partial.to_owned();
        Ok(spawn_blocking(move || digest::of_file(&partial)).await?? == expected)
    }
}
