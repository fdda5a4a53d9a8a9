//! One repository's files on the hub.

use std::collections::HashSet;

use anyhow::{bail, ensure};
use reqwest::{Method, Response, StatusCode};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::HubSettings;
use super::cache::is_identifier;
use super::transport::{Part, RetryBudget, Transport, header_text, retry_after};

const MAX_LISTING_BYTES: usize = 16 << 20;

pub(super) struct Client {
    transport: Transport,
    /// `OWNER/NAME`.
    id: String,
    /// The revision whose file list was fetched last, and that list.
    listing: Mutex<Option<(String, HashSet<String>)>>,
}

pub(super) struct FileMetadata {
    pub(super) commit: String,
    /// For a large file, its SHA-256.
    pub(super) etag: String,
    pub(super) bytes: Option<u64>,
}

/// A reply of the hub's that is not the file, after any retries.
#[derive(Debug, thiserror::Error)]
pub(super) enum ReplyError {
    #[error(
        "the hub answered {0}: the id is misspelt, or the model is private or gated and needs \
         HF_TOKEN"
    )]
    Denied(StatusCode),
    #[error("the hub has no revision `{0}` of it")]
    NoRevision(String),
    #[error(
        "{0} got a 404 that is not the hub's own, and the model's list of files does not confirm \
         it; check the id, HF_ENDPOINT and any proxy on the way"
    )]
    Unconfirmed(String),
    #[error("the hub answered {0}, and asks for a pause of {1} s")]
    Limited(StatusCode, u64),
    #[error("the hub answered {0}")]
    Other(StatusCode),
}

impl Client {
    pub(super) fn new(
        settings: &HubSettings,
        id: &str,
        token: Option<&str>,
        retry_budget: RetryBudget,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            transport: Transport::new(settings, token, retry_budget)?,
            id: id.into(),
            listing: Mutex::default(),
        })
    }

    fn path(&self, revision: &str, file: &str) -> String {
        format!("{}/resolve/{}/{file}", self.id, escaped(revision))
    }

    /// `None` if the revision certainly has no such file.
    pub(super) async fn metadata(
        &self,
        revision: &str,
        file: &str,
    ) -> anyhow::Result<Option<FileMetadata>> {
        let path = self.path(revision, file);
        let reply = self
            .transport
            .send(Method::HEAD, &path, Part::WHOLE)
            .await?;
        let text = |name| header_text(&reply, name);
        match (reply.status(), text("x-error-code")) {
            (StatusCode::NOT_FOUND, Some("EntryNotFound")) => return Ok(None),
            (_, Some("RevisionNotFound")) => bail!(ReplyError::NoRevision(revision.into())),
            (status, Some("RepoNotFound" | "GatedRepo")) => bail!(ReplyError::Denied(status)),
            // A mirror's 404 has no error code. Nor has that of a proxy that blocks the file.
            (StatusCode::NOT_FOUND, _) => match self.is_listed(revision, file).await? {
                Some(false) => return Ok(None),
                _ => bail!(ReplyError::Unconfirmed(file.into())),
            },
            (status, _) if status.is_redirection() => {}
            _ => check_status(&reply)?,
        }
        let etag = text("x-linked-etag").or(text("etag")).unwrap_or_default();
        let etag = etag.trim_start_matches("W/").trim_matches('"');
        let commit = text("x-repo-commit").unwrap_or_default();
        ensure!(
            is_identifier(etag) && is_identifier(commit),
            "the answer for {file} is not a model hub's; check HF_ENDPOINT"
        );
        let own_length = text("content-length").filter(|_| reply.status().is_success());
        let bytes = text("x-linked-size").or(own_length);
        Ok(Some(FileMetadata {
            commit: commit.into(),
            etag: etag.into(),
            bytes: bytes.and_then(|bytes| bytes.parse().ok()),
        }))
    }

    /// `None` if the endpoint gives no list.
    async fn is_listed(&self, revision: &str, file: &str) -> anyhow::Result<Option<bool>> {
        let mut listing = self.listing.lock().await;
        if listing.as_ref().is_none_or(|(of, _)| of != revision) {
            *listing = (self.list(revision).await?).map(|files| (revision.into(), files));
        }
        Ok(listing.as_ref().map(|(_, files)| files.contains(file)))
    }

    async fn list(&self, revision: &str) -> anyhow::Result<Option<HashSet<String>>> {
        #[derive(Deserialize)]
        struct Model {
            siblings: Vec<Sibling>,
        }
        #[derive(Deserialize)]
        struct Sibling {
            rfilename: String,
        }

        let path = format!("api/models/{}/revision/{}", self.id, escaped(revision));
        let mut reply = self.transport.send(Method::GET, &path, Part::WHOLE).await?;
        let mut body = Vec::new();
        while reply.status().is_success()
            && body.len() <= MAX_LISTING_BYTES
            && let Some(chunk) = reply.chunk().await?
        {
            body.extend_from_slice(&chunk);
        }
        let model = serde_json::from_slice::<Model>(&body).ok();
        let model = model.filter(|model| !model.siblings.is_empty());
        Ok(model.map(|model| model.siblings.into_iter().map(|it| it.rfilename).collect()))
    }

    /// Asks for the file from byte `offset` on. The reply is whole unless its status is 206.
    pub(super) async fn open(
        &self,
        commit: &str,
        file: &str,
        offset: u64,
    ) -> anyhow::Result<Response> {
        self.request(commit, file, Part::From(offset)).await
    }

    /// The first `count` bytes of the file, or all of a shorter one.
    pub(super) async fn first_bytes(
        &self,
        commit: &str,
        file: &str,
        count: usize,
    ) -> anyhow::Result<Vec<u8>> {
        let mut reply = self.request(commit, file, Part::First(count)).await?;
        let mut bytes = Vec::new();
        while bytes.len() < count
            && let Some(chunk) = reply.chunk().await?
        {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }

    async fn request(&self, commit: &str, file: &str, part: Part) -> anyhow::Result<Response> {
        let path = self.path(commit, file);
        let reply = self.transport.send(Method::GET, &path, part).await?;
        check_status(&reply)?;
        Ok(reply)
    }
}

fn escaped(revision: &str) -> String {
    revision.replace('/', "%2F")
}

fn check_status(reply: &Response) -> Result<(), ReplyError> {
    match (reply.status(), retry_after(reply)) {
        (status, _) if status.is_success() => Ok(()),
        (status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN), _) => {
            Err(ReplyError::Denied(status))
        }
        (status, Some(pause)) => Err(ReplyError::Limited(status, pause.as_secs())),
        (status, None) => Err(ReplyError::Other(status)),
    }
}
