//! Fetches an adapter's files into staging. Each is asked for by name, so nothing else is read.

use axum::http::StatusCode;
use futures_util::TryStreamExt;
use loraloom_chat::CHAT_FILES;
use tokio::io::{AsyncWriteExt, BufWriter};

use super::staging::Staged;
use super::unread::unread_files;
use super::{
    CONFIG_FILE, MAX_UPLOAD_BYTES, PROFILE_FILE, Slot, Staging, WEIGHTS_FILES, has_archive_name,
    unpack,
};
use crate::api::error::ApiError;
use crate::services::quota::{Quota, Work};
use crate::stores::digest;
use crate::stores::hub::{HubCommit, HubSettings, HubUrl, RetryBudget};
use crate::stores::remote::RemoteFile;
use crate::stores::storage::{ImportBucket, S3Url};

enum Remote<'a> {
    Hub(&'a HubCommit),
    Bucket(&'a ImportBucket, &'a S3Url),
}

struct Fetcher<'a> {
    quota: &'a Quota,
    remote: Remote<'a>,
    staging: Staging,
    /// Fetched so far.
    bytes: u64,
}

/// Also gives the URL of the commit that was read.
pub(super) async fn from_hub(
    quota: &Quota,
    hub: &HubSettings,
    url: &HubUrl,
    token: Option<&str>,
    retry_budget: RetryBudget,
    staging: Staging,
) -> Result<(Staged, String), ApiError> {
    let folder = |depth| {
        url.folder[..depth]
            .iter()
            .map(|part| format!("{part}/"))
            .collect::<String>()
    };
    let own = folder(url.folder.len());
    let commit = HubCommit::with_file(
        hub,
        url,
        token,
        &format!("{own}{CONFIG_FILE}"),
        retry_budget,
    )
    .await?;
    let commit = commit.ok_or_else(|| lacks(url, CONFIG_FILE))?;
    let mut fetcher = Fetcher::new(quota, Remote::Hub(&commit), staging);
    fetcher.adapter(&own, url).await?;
    // As in an upload of the whole repository, a tokeniser may lie above the adapter.
    for depth in 0..url.folder.len() {
        fetcher.chat_files(&folder(depth)).await?;
    }
    let staging = fetcher.staging;
    Ok((
        quota
            .spawn_blocking(Work::Admin, || staging.finish())
            .await??,
        commit.url.to_string(),
    ))
}

/// `url` is the adapter's folder, or one archive.
pub(super) async fn from_bucket(
    quota: &Quota,
    client: &ImportBucket,
    url: &S3Url,
    staging: Staging,
) -> Result<Staged, ApiError> {
    let mut fetcher = Fetcher::new(quota, Remote::Bucket(client, url), staging);
    let mut archive = None;
    if url.parts.last().is_some_and(|name| has_archive_name(name)) {
        let download = client.file(url, "").await?;
        let download = download.ok_or_else(|| lacks(url, "archive"))?;
        let slot = fetcher.staging.archive_slot()?;
        receive(quota, download, &slot, 0).await?;
        archive = Some(slot.path);
    } else {
        fetcher.adapter("", url).await?;
    }
    let mut staging = fetcher.staging;
    let finish = move || {
        if let Some(archive) = archive {
            unpack(&archive, &mut staging)?;
        }
        staging.finish()
    };
    quota.spawn_blocking(Work::Admin, finish).await?
}

impl<'a> Fetcher<'a> {
    fn new(quota: &'a Quota, remote: Remote<'a>, staging: Staging) -> Self {
        Self {
            quota,
            remote,
            staging,
            bytes: 0,
        }
    }

    /// `folder` is empty, or ends in `/`.
    async fn adapter(
        &mut self,
        folder: &str,
        url: &(impl std::fmt::Display + Sync),
    ) -> Result<(), ApiError> {
        if !self.file(&format!("{folder}{CONFIG_FILE}")).await? {
            return Err(lacks(url, CONFIG_FILE));
        }
        self.file(&format!("{folder}{PROFILE_FILE}")).await?;
        self.chat_files(folder).await?;
        for name in WEIGHTS_FILES {
            if self.file(&format!("{folder}{name}")).await? {
                return Ok(());
            }
        }
        Err(lacks(url, WEIGHTS_FILES[0]))
    }

    async fn chat_files(&mut self, folder: &str) -> Result<(), ApiError> {
        let names: Vec<_> = CHAT_FILES.into_iter().chain(unread_files()).collect();
        for name in names {
            self.file(&format!("{folder}{name}")).await?;
        }
        Ok(())
    }

    /// Says whether there is such a file.
    async fn file(&mut self, path: &str) -> Result<bool, ApiError> {
        match self.remote {
            Remote::Hub(commit) => self.save(path, commit.file(path).await?).await,
            Remote::Bucket(client, url) => self.save(path, client.file(url, path).await?).await,
        }
    }

    async fn save<E>(
        &mut self,
        path: &str,
        file: Option<RemoteFile<'_, E>>,
    ) -> Result<bool, ApiError>
    where
        ApiError: From<E>,
    {
        let Some(file) = file else {
            return Ok(false);
        };
        if let Some(slot) = self.staging.slot(path)? {
            self.bytes += receive(self.quota, file, &slot, self.bytes).await?;
        }
        Ok(true)
    }
}

/// Gives the file's size. `earlier` bytes of the same import came before it.
async fn receive<E>(
    quota: &Quota,
    mut download: RemoteFile<'_, E>,
    slot: &Slot,
    earlier: u64,
) -> Result<u64, ApiError>
where
    ApiError: From<E>,
{
    let check = |bytes: u64| {
        slot.check_size(bytes)?;
        if earlier + bytes > MAX_UPLOAD_BYTES {
            let message = format!("an import may hold at most {} GiB", MAX_UPLOAD_BYTES >> 30);
            return Err(ApiError::too_large(message));
        }
        Ok(())
    };
    check(download.bytes.unwrap_or(0))?;
    let file = tokio::fs::File::create(&slot.path).await?;
    let (mut file, mut bytes) = (BufWriter::with_capacity(1 << 20, file), 0);
    while let Some(chunk) = download.chunks.try_next().await? {
        bytes += chunk.len() as u64;
        check(bytes)?;
        file.write_all(&chunk).await?;
    }
    file.flush().await?;
    let path = slot.path.clone();
    let is_intact = match download.digest {
        Some(digest) => {
            quota
                .spawn_blocking(Work::Admin, move || digest::of_file(&path))
                .await??
                == digest
        }
        None => download.bytes.is_none_or(|promised| promised == bytes),
    };
    if !is_intact {
        let message = "what arrived is not what the source described; try again";
        return Err(ApiError::new(StatusCode::BAD_GATEWAY, message));
    }
    Ok(bytes)
}

fn lacks(url: &impl std::fmt::Display, file: &str) -> ApiError {
    ApiError::unprocessable(format!("there is no {file} at {url}")).param("source")
}
