//! Downloads an adapter's files into staging. Each is asked for by name, so nothing else is read.

use futures_util::TryStreamExt;
use loraloom_chat::CHAT_FILES;
use tokio::io::{AsyncWriteExt, BufWriter};

use super::files::PROFILE_FILE;
use super::ignored_files::SLOW_TOKENIZER_FILES;
use super::staging::Staged;
use super::{
    MAX_UPLOAD_BYTES, PublishError, Result, Slot, SourceError, Staging, StagingError,
    has_archive_name,
};
use crate::services::adapters::{CONFIG_FILE, WEIGHTS_FILES};
use crate::services::quota::{Quota, Work};
use crate::stores::digest;
use crate::stores::hub::{HubCommit, HubSettings, HubUrl, RetryBudget};
use crate::stores::remote::RemoteFile;
use crate::stores::storage::{ImportBucket, S3Url};

/// The version records the commit that was read, and not the branch.
pub(super) async fn from_hub(
    quota: &Quota,
    hub: &HubSettings,
    url: &HubUrl,
    token: Option<&str>,
    retry_budget: RetryBudget,
    staging: Staging,
) -> Result<Staged> {
    let folder = |depth| String::from_iter(url.folder[..depth].iter().map(|it| format!("{it}/")));
    let own = folder(url.folder.len());
    let config = format!("{own}{CONFIG_FILE}");
    let commit = HubCommit::with_file(hub, url, token, &config, retry_budget).await?;
    let commit = commit.ok_or_else(|| missing(CONFIG_FILE, url))?;
    let mut download = Download::new(quota, Remote::Hub(&commit), staging);
    download.adapter(&own, &url.to_string()).await?;
    // As in an upload of the whole repository, a tokeniser may lie above the adapter.
    for depth in 0..url.folder.len() {
        download.chat_files(&folder(depth)).await?;
    }
    download.finish(commit.url.to_string()).await
}

/// `url` is the adapter's folder, or one archive.
pub(super) async fn from_bucket(
    quota: &Quota,
    client: &ImportBucket,
    url: &S3Url,
    staging: Staging,
) -> Result<Staged> {
    let mut download = Download::new(quota, Remote::Bucket(client, url), staging);
    if let Some(name) = url.parts.last().filter(|name| has_archive_name(name)) {
        let archive = client.file(url, "").await?;
        let archive = archive.ok_or_else(|| missing("archive", url))?;
        let slot = download.staging.archive_slot(name)?;
        download.receive(archive, slot).await?;
    } else {
        download.adapter("", &url.to_string()).await?;
    }
    download.finish(url.to_string()).await
}

enum Remote<'a> {
    Hub(&'a HubCommit),
    Bucket(&'a ImportBucket, &'a S3Url),
}

/// In its methods, a `folder` is empty or ends in `/`.
struct Download<'a> {
    quota: &'a Quota,
    remote: Remote<'a>,
    staging: Staging,
    /// Of all files so far.
    bytes: u64,
}

impl<'a> Download<'a> {
    fn new(quota: &'a Quota, remote: Remote<'a>, staging: Staging) -> Self {
        Self {
            quota,
            remote,
            staging,
            bytes: 0,
        }
    }

    async fn finish(self, source: String) -> Result<Staged> {
        let finish = || self.staging.finish();
        let mut staged = self.quota.spawn_blocking(Work::Admin, finish).await??;
        staged.source = Some(source);
        Ok(staged)
    }

    async fn adapter(&mut self, folder: &str, url: &str) -> Result<()> {
        if !self.file(&format!("{folder}{CONFIG_FILE}")).await? {
            return Err(missing(CONFIG_FILE, url));
        }
        self.file(&format!("{folder}{PROFILE_FILE}")).await?;
        self.chat_files(folder).await?;
        for name in WEIGHTS_FILES {
            if self.file(&format!("{folder}{name}")).await? {
                return Ok(());
            }
        }
        Err(missing(WEIGHTS_FILES[0], url))
    }

    async fn chat_files(&mut self, folder: &str) -> Result<()> {
        for name in [&CHAT_FILES[..], &SLOW_TOKENIZER_FILES].concat() {
            self.file(&format!("{folder}{name}")).await?;
        }
        Ok(())
    }

    /// Says whether there is such a file.
    async fn file(&mut self, path: &str) -> Result<bool> {
        match self.remote {
            Remote::Hub(commit) => self.stage(path, commit.file(path).await?).await,
            Remote::Bucket(client, url) => self.stage(path, client.file(url, path).await?).await,
        }
    }

    async fn stage<E>(&mut self, path: &str, file: Option<RemoteFile<'_, E>>) -> Result<bool>
    where
        PublishError: From<E>,
    {
        let Some(file) = file else {
            return Ok(false);
        };
        if let Some(slot) = self.staging.slot(path)? {
            self.receive(file, slot).await?;
        }
        Ok(true)
    }

    async fn receive<E>(&mut self, mut remote: RemoteFile<'_, E>, slot: Slot) -> Result<()>
    where
        PublishError: From<E>,
    {
        let check_size = |bytes: u64| {
            slot.check_size(bytes)?;
            match self.bytes + bytes > MAX_UPLOAD_BYTES {
                true => Err(StagingError::ImportTooLarge),
                false => Ok(()),
            }
        };
        check_size(remote.bytes.unwrap_or(0))?;
        let file = tokio::fs::File::create(&slot.path).await?;
        let (mut file, mut bytes) = (BufWriter::with_capacity(1 << 20, file), 0);
        while let Some(chunk) = remote.chunks.try_next().await? {
            bytes += chunk.len() as u64;
            check_size(bytes)?;
            file.write_all(&chunk).await?;
        }
        file.flush().await?;
        self.bytes += bytes;
        let hash = move || digest::of_file(&slot.path);
        let is_intact = match remote.digest {
            Some(stated) => self.quota.spawn_blocking(Work::Admin, hash).await?? == stated,
            None => remote.bytes.is_none_or(|stated| stated == bytes),
        };
        match is_intact {
            true => Ok(()),
            false => Err(PublishError::Source(SourceError::Corrupted)),
        }
    }
}

fn missing(file: &'static str, url: impl ToString) -> PublishError {
    let url = url.to_string();
    SourceError::MissingFile { file, url }.into()
}
