//! Reads a tenant's adapter from the hub.
//!
//! Neither the operator's token nor the shared cache is used, since either would open repositories
//! that the tenant cannot read.

use std::fmt;
use std::str::FromStr;

use futures_util::{StreamExt, TryFutureExt, TryStreamExt};

use super::cache::digest_in;
use super::client::{Client, ReplyError};
use super::{HubSettings, RetryBudget, is_segment};
use crate::stores::names::is_name;
use crate::stores::remote::RemoteFile;

const MAX_DEPTH: usize = 8;

/// `hf://OWNER/NAME[@REVISION][/FOLDER]`
#[derive(Debug, Clone)]
pub(crate) struct HubUrl {
    id: String,
    revision: String,
    pub(crate) folder: Vec<String>,
}

impl FromStr for HubUrl {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        let form = "write it as hf://OWNER/NAME, with an optional @REVISION and then /FOLDER";
        let rest = url.strip_prefix("hf://").ok_or(form)?;
        let parts: Vec<_> = rest.strip_suffix('/').unwrap_or(rest).split('/').collect();
        let [owner, name, folder @ ..] = &parts[..] else {
            return Err(form);
        };
        let (name, revision) = name.split_once('@').unwrap_or((name, "main"));
        let revision = revision.replace("%2F", "/");
        let is_valid = [owner, name]
            .into_iter()
            .chain(revision.split('/'))
            .all(is_segment)
            && folder.iter().all(|part| is_name(part))
            && folder.len().max(revision.split('/').count()) <= MAX_DEPTH;
        if !is_valid {
            return Err(form);
        }
        Ok(Self {
            id: format!("{owner}/{name}"),
            revision,
            folder: folder.iter().map(|&part| part.into()).collect(),
        })
    }
}

impl fmt::Display for HubUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "hf://{}@{}", self.id, self.revision.replace('/', "%2F"))?;
        self.folder.iter().try_for_each(|part| write!(f, "/{part}"))
    }
}

/// Every message is fit for a tenant.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum HubError {
    #[error(
        "this server runs with HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE, so upload the adapter instead"
    )]
    Offline,
    #[error("`token` must be printable ASCII with no spaces")]
    MalformedToken,
    #[error(
        "cannot import {url}: it is misspelt, or it is private or gated and needs a `token` that \
         can read it"
    )]
    Denied { url: HubUrl },
    #[error("cannot import {url}: the hub has no such revision")]
    NoRevision { url: HubUrl },
    /// `reply` describes the hub's reply, if there was one.
    #[error(
        "the hub failed to deliver {url}{}",
        .reply.as_ref().map_or("; try again shortly".into(), |reply| format!(": {reply}"))
    )]
    NotDelivered { url: HubUrl, reply: Option<String> },
    /// The operator's settings cannot be used.
    #[error("the server failed; its log has the cause")]
    Misconfigured,
}

impl HubError {
    fn new(url: &HubUrl, cause: anyhow::Error) -> Self {
        let url = url.clone();
        match cause.downcast_ref() {
            Some(ReplyError::Denied(_)) => Self::Denied { url },
            Some(ReplyError::NoRevision(_)) => Self::NoRevision { url },
            reply => {
                tracing::warn!("cannot import {url}: {cause:#}");
                let reply = reply.map(ReplyError::to_string);
                Self::NotDelivered { url, reply }
            }
        }
    }
}

/// One commit of a repository.
pub(crate) struct HubCommit {
    client: Client,
    /// Its revision is the commit.
    pub(crate) url: HubUrl,
}

impl HubCommit {
    /// The commit that `url` stands for now. `None` if it has no file at `path`.
    pub(crate) async fn with_file(
        hub: &HubSettings,
        url: &HubUrl,
        token: Option<&str>,
        path: &str,
        retry_budget: RetryBudget,
    ) -> Result<Option<Self>, HubError> {
        if !hub.is_online {
            return Err(HubError::Offline);
        }
        if token.is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(HubError::MalformedToken);
        }
        let token = token.filter(|token| !token.is_empty());
        let client = Client::new(hub, &url.id, token, retry_budget).map_err(|cause| {
            tracing::error!("{cause}");
            HubError::Misconfigured
        })?;
        let found = client.metadata(&url.revision, path).await;
        let found = found.map_err(|cause| HubError::new(url, cause))?;
        Ok(found.map(|file| Self {
            client,
            url: HubUrl {
                revision: file.commit,
                ..url.clone()
            },
        }))
    }

    /// `path` starts at the repository's root. Nothing is downloaded until the chunks are read.
    pub(crate) async fn file(
        &self,
        path: &str,
    ) -> Result<Option<RemoteFile<'_, HubError>>, HubError> {
        let (commit, failed) = (&self.url.revision, |cause| HubError::new(&self.url, cause));
        let Some(file) = self.client.metadata(commit, path).await.map_err(failed)? else {
            return Ok(None);
        };
        let path = path.to_owned();
        let opening = async move {
            let reply = self.client.open(commit, &path, 0).await?;
            anyhow::Ok(reply.bytes_stream().err_into())
        };
        Ok(Some(RemoteFile {
            bytes: file.bytes,
            digest: digest_in(&file.etag),
            chunks: opening.try_flatten_stream().map_err(failed).boxed(),
        }))
    }
}
