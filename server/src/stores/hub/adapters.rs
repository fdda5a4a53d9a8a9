//! Reads a tenant's adapter from the hub.
//!
//! Neither the operator's token nor the shared cache is used, since either would open repositories
//! that the tenant cannot read.

use std::fmt;
use std::str::FromStr;

use axum::http::StatusCode;
use futures_util::{StreamExt, TryFutureExt, TryStreamExt};

use super::client::{Client, Refusal};
use super::variables::is_offline;
use super::{Patience, is_part};
use crate::api::http::ApiError;
use crate::services::adapters::Download;
use crate::stores::digest;
use crate::stores::names::is_name;

const MAX_DEPTH: usize = 8;

/// `hf://OWNER/NAME[@REVISION][/FOLDER]`
#[derive(Clone)]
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
            .all(is_part)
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

/// One commit of a repository.
pub(crate) struct HubCommit {
    client: Client,
    /// Its revision is the commit.
    pub(crate) url: HubUrl,
}

impl HubCommit {
    /// The commit that `url` stands for now, unless it lacks the file at `path`.
    pub(crate) async fn holding(
        url: &HubUrl,
        token: Option<&str>,
        path: &str,
        patience: Patience,
    ) -> Result<Option<Self>, ApiError> {
        if is_offline() {
            let message = "this server runs with HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE, so upload \
                           the adapter instead";
            return Err(ApiError::forbidden(message).param("source"));
        }
        if token.is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            let message = "`token` must be printable ASCII with no spaces";
            return Err(ApiError::bad_request(message).param("token"));
        }
        let token = token.filter(|token| !token.is_empty());
        let client = Client::new(&url.id, token, patience).map_err(ApiError::internal)?;
        let found = client.describe(&url.revision, path).await;
        let found = found.map_err(|cause| failure(url, cause))?;
        Ok(found.map(|file| Self {
            client,
            url: HubUrl {
                revision: file.commit,
                ..url.clone()
            },
        }))
    }

    /// `path` starts at the repository's root. Nothing is fetched until the chunks are read.
    pub(crate) async fn file(&self, path: &str) -> Result<Option<Download<'_>>, ApiError> {
        let (commit, failed) = (&self.url.revision, |cause| failure(&self.url, cause));
        let Some(file) = self.client.describe(commit, path).await.map_err(failed)? else {
            return Ok(None);
        };
        let path = path.to_owned();
        let opening = async move {
            let reply = self.client.open(commit, &path, 0).await?;
            anyhow::Ok(reply.bytes_stream().err_into())
        };
        Ok(Some(Download {
            bytes: file.bytes,
            digest: (file.etag.len() == 64).then(|| digest::from_hex(&file.etag)),
            chunks: opening.try_flatten_stream().map_err(failed).boxed(),
        }))
    }
}

fn failure(url: &HubUrl, cause: anyhow::Error) -> ApiError {
    let fault = match cause.downcast_ref() {
        Some(Refusal::Denied(_)) => {
            "it is misspelt, or it is private or gated and needs a `token` that can read it"
        }
        Some(Refusal::NoRevision(_)) => "the hub has no such revision",
        _ => {
            tracing::warn!("cannot import {url}: {cause:#}");
            let message = match cause.downcast_ref::<Refusal>() {
                Some(refusal) => format!("the hub failed to deliver {url}: {refusal}"),
                None => format!("the hub failed to deliver {url}; try again shortly"),
            };
            return ApiError::new(StatusCode::BAD_GATEWAY, message);
        }
    };
    ApiError::unprocessable(format!("cannot import {url}: {fault}")).param("source")
}
