//! The hub's `resolve` route.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use reqwest::header::{self, HeaderMap, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Response, StatusCode, Url};

use super::cache::{self, is_identifier};
use super::variables::variable;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_READ_TIMEOUT_SECONDS: u64 = 60;
const MAX_REDIRECTS: usize = 5;

pub(super) struct Client {
    /// Follows no redirect, because the hub describes a file in the redirect itself.
    describer: reqwest::Client,
    /// Follows redirects, and drops the token when one leads to another host.
    downloader: reqwest::Client,
    /// `ENDPOINT/OWNER/NAME`.
    repository: String,
}

pub(super) struct RemoteFile {
    pub(super) commit: String,
    /// For a large file, its SHA-256.
    pub(super) etag: String,
    pub(super) bytes: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error(
        "the hub answered {0}: the id is misspelt, or the model is private or gated and needs \
         HF_TOKEN"
    )]
    Denied(StatusCode),
    #[error("the hub has no revision `{0}` of it")]
    NoRevision(String),
    #[error("the hub answered {0}")]
    Other(StatusCode),
}

impl Client {
    pub(super) fn new(id: &str, token: Option<&str>) -> anyhow::Result<Self> {
        let endpoint = variable("HF_ENDPOINT").unwrap_or(DEFAULT_ENDPOINT.into());
        let mut headers = HeaderMap::new();
        if let Some(token) = token {
            let value = HeaderValue::try_from(format!("Bearer {token}"));
            let mut value = value.context("HF_TOKEN holds characters that no token has")?;
            value.set_sensitive(true);
            headers.insert(header::AUTHORIZATION, value);
        }
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse().ok());
        let build = |redirects| {
            reqwest::Client::builder()
                .user_agent(concat!("loraloom/", env!("CARGO_PKG_VERSION")))
                .default_headers(headers.clone())
                .connect_timeout(CONNECT_TIMEOUT)
                .read_timeout(Duration::from_secs(
                    seconds.unwrap_or(DEFAULT_READ_TIMEOUT_SECONDS),
                ))
                .redirect(redirects)
                .build()
        };
        Ok(Self {
            describer: build(Policy::none())?,
            downloader: build(Policy::limited(MAX_REDIRECTS))?,
            repository: format!("{}/{id}", endpoint.trim_end_matches('/')),
        })
    }

    fn url(&self, revision: &str, file: &str) -> anyhow::Result<Url> {
        let revision = revision.replace('/', "%2F");
        let url = format!("{}/resolve/{revision}/{file}", self.repository);
        url.parse().context("HF_ENDPOINT is not a URL")
    }

    /// `None` if the revision has no such file.
    pub(super) async fn describe(
        &self,
        revision: &str,
        file: &str,
    ) -> anyhow::Result<Option<RemoteFile>> {
        let mut url = self.url(revision, file)?;
        for _ in 0..MAX_REDIRECTS {
            let reply = self.describer.head(url.clone()).send().await?;
            let text = |name: &str| reply.headers().get(name)?.to_str().ok();
            // Mirrors send no code. With any other, it is the repository or commit that is missing.
            let lacks_file = text("x-error-code").is_none_or(|code| code == "EntryNotFound");
            if reply.status() == StatusCode::NOT_FOUND && lacks_file {
                return Ok(None);
            }
            if text("x-error-code") == Some("RevisionNotFound") {
                bail!(Refusal::NoRevision(revision.into()));
            }
            let is_redirect = reply.status().is_redirection();
            if !is_redirect {
                check_status(&reply)?;
            } else if text("x-linked-etag").is_none() {
                // A renamed repository redirects within the hub.
                let next = url.join(text("location").unwrap_or_default())?;
                if next.origin() == url.origin() {
                    url = next;
                    continue;
                }
            }
            let etag = text("x-linked-etag").or(text("etag")).unwrap_or_default();
            let etag = etag.trim_start_matches("W/").trim_matches('"');
            let commit = text("x-repo-commit").unwrap_or_default();
            ensure!(
                is_identifier(etag) && is_identifier(commit),
                "the answer for {file} is not a model hub's; check HF_ENDPOINT"
            );
            let bytes = text("x-linked-size").or(text("content-length").filter(|_| !is_redirect));
            return Ok(Some(RemoteFile {
                commit: commit.into(),
                etag: etag.into(),
                bytes: bytes.and_then(|bytes| bytes.parse().ok()),
            }));
        }
        bail!("the hub redirects {file} in a loop")
    }

    /// Asks for the file from byte `offset` on. The reply is whole unless its status is 206.
    pub(super) async fn open(
        &self,
        commit: &str,
        file: &str,
        offset: u64,
    ) -> anyhow::Result<Response> {
        let mut request = self.downloader.get(self.url(commit, file)?);
        if offset > 0 {
            request = request.header(header::RANGE, format!("bytes={offset}-"));
        }
        let reply = request.send().await?;
        check_status(&reply)?;
        Ok(reply)
    }
}

fn check_status(reply: &Response) -> anyhow::Result<()> {
    match reply.status() {
        status if status.is_success() => Ok(()),
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            bail!(Refusal::Denied(status))
        }
        status => bail!(Refusal::Other(status)),
    }
}

/// `HF_TOKEN`, or the token that `hf auth login` saved.
pub(crate) fn operators_token() -> Option<String> {
    let saved = || std::fs::read_to_string(cache::home()?.join("token")).ok();
    let token = variable("HF_TOKEN").or_else(saved)?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}
