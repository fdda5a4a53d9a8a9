//! Sends a request to the hub: follows its redirects, and waits out its rate limits and failures.

use std::time::Duration;

use anyhow::{Context, bail};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::{self, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Method, Response, StatusCode, Url};

use super::HubSettings;
use crate::stores::USER_AGENT;

/// A mirror may send a request on to one of these, which then needs the token.
const HUB_ORIGINS: [&str; 2] = ["https://huggingface.co", "https://hf.co"];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_READ_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 10;
const RETRIES: u32 = 5;
/// It doubles with each retry.
const FIRST_PAUSE: Duration = Duration::from_millis(250);

/// The longest that one request may spend on pauses before its retries.
#[derive(Clone, Copy)]
pub(crate) struct RetryBudget(Duration);

impl RetryBudget {
    /// The hub counts requests in windows of five minutes.
    pub(crate) const AT_START: Self = Self(Duration::from_secs(360));
    pub(crate) const IN_A_REQUEST: Self = Self(Duration::from_secs(30));
    pub(super) const NONE: Self = Self(Duration::ZERO);
}

/// The part of a file that a request asks for. The reply is the whole unless its status is 206.
#[derive(Clone, Copy)]
pub(super) enum Part {
    /// From this byte on.
    From(u64),
    /// This many bytes, which is at least one.
    First(usize),
}

impl Part {
    pub(super) const WHOLE: Self = Self::From(0);
}

pub(super) struct Transport {
    for_heads: reqwest::Client,
    for_bodies: reqwest::Client,
    endpoint: Url,
    token: Option<HeaderValue>,
    retry_budget: RetryBudget,
}

impl Transport {
    pub(super) fn new(
        settings: &HubSettings,
        token: Option<&str>,
        retry_budget: RetryBudget,
    ) -> anyhow::Result<Self> {
        let endpoint = settings.endpoint.as_deref().unwrap_or(HUB_ORIGINS[0]);
        let endpoint = Url::parse(endpoint).ok().filter(Url::has_host);
        let bearer = |token| {
            let value = HeaderValue::try_from(format!("Bearer {token}"));
            let mut value = value.context("HF_TOKEN holds characters that no token has")?;
            value.set_sensitive(true);
            anyhow::Ok(value)
        };
        let build = |timeout| {
            reqwest::Client::builder()
                .user_agent(USER_AGENT)
                .connect_timeout(CONNECT_TIMEOUT)
                .read_timeout(timeout)
                .redirect(Policy::none())
                .build()
        };
        let timeout = settings.download_timeout.unwrap_or(DEFAULT_READ_TIMEOUT);
        Ok(Self {
            for_heads: build(settings.etag_timeout.unwrap_or(timeout))?,
            for_bodies: build(timeout)?,
            endpoint: endpoint
                .context("HF_ENDPOINT is not a URL such as https://huggingface.co")?,
            token: token.map(bearer).transpose()?,
            retry_budget,
        })
    }

    /// The reply at the end of the redirects or, for `HEAD`, the first with a file's metadata.
    /// `path` is under the endpoint.
    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        part: Part,
    ) -> anyhow::Result<Response> {
        let mut url = self.endpoint.clone();
        url.set_path(&format!("{}/{path}", url.path().trim_end_matches('/')));
        for _ in 0..MAX_REDIRECTS {
            let reply = self.send_with_retries(&method, &url, part).await?;
            // The hub puts the metadata in the headers of its redirect to the CDN. Other redirects,
            // such as those of a renamed repository or a mirror, must be followed to get there.
            let has = |name| header_text(&reply, name).is_some();
            let has_metadata = has("x-linked-etag") || (has("x-repo-commit") && has("etag"));
            let is_answer = method == Method::HEAD && has_metadata;
            match header_text(&reply, "location") {
                Some(next) if reply.status().is_redirection() && !is_answer => {
                    url = url.join(next).context("the hub redirects to no URL")?;
                }
                _ => return Ok(reply),
            }
        }
        bail!("the hub redirects {path} in a loop")
    }

    async fn send_with_retries(
        &self,
        method: &Method,
        url: &Url,
        part: Part,
    ) -> reqwest::Result<Response> {
        let RetryBudget(mut left) = self.retry_budget;
        for retry in 0..RETRIES {
            let sent = self.send_once(method, url, part).await;
            let backoff = FIRST_PAUSE * 2_u32.pow(retry);
            let (cause, pause) = match &sent {
                Ok(reply) if is_transient(reply.status()) => (
                    format!("answered {}", reply.status()),
                    retry_after(reply).map_or(backoff, |asked| asked.max(backoff)),
                ),
                Err(cause) if cause.is_request() && !cause.is_connect() && !cause.is_timeout() => {
                    ("closed the connection".into(), backoff)
                }
                _ => return sent,
            };
            if pause > left {
                return sent;
            }
            left -= pause;
            drop(sent);
            tracing::warn!("the hub {cause}; trying again in {pause:.1?}");
            tokio::time::sleep(pause).await;
        }
        self.send_once(method, url, part).await
    }

    async fn send_once(&self, method: &Method, url: &Url, part: Part) -> reqwest::Result<Response> {
        let mut request = match *method {
            Method::HEAD => self.for_heads.head(url.clone()),
            _ => self.for_bodies.get(url.clone()),
        };
        if let Some(token) = &self.token
            && gets_token(&self.endpoint, url)
        {
            request = request.header(header::AUTHORIZATION, token);
        }
        request = match part {
            Part::From(0) => request,
            Part::From(offset) => request.header(header::RANGE, format!("bytes={offset}-")),
            Part::First(bytes) => request.header(header::RANGE, format!("bytes=0-{}", bytes - 1)),
        };
        request.send().await
    }
}

/// Only the endpoint and the hub itself get the token. A URL with a user name does not, since basic
/// authentication uses the same header.
fn gets_token(endpoint: &Url, url: &Url) -> bool {
    let origin = url.origin();
    let is_hub = HUB_ORIGINS.contains(&origin.ascii_serialization().as_str());
    (is_hub || origin == endpoint.origin()) && url.username().is_empty()
}

pub(super) fn header_text<'a>(reply: &'a Response, header: &str) -> Option<&'a str> {
    reply.headers().get(header)?.to_str().ok()
}

fn is_transient(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 500 | 502..=599)
}

/// From `Retry-After`, or from the hub's `RateLimit: "resolvers";r=0;t=55`.
pub(super) fn retry_after(reply: &Response) -> Option<Duration> {
    let in_seconds = |text: &str| text.trim().parse().ok().map(Duration::from_secs);
    let until = |date: &str| {
        let end = DateTimeParser::new().parse_timestamp(date).ok()?;
        Duration::try_from(Timestamp::now().duration_until(end)).ok()
    };
    let stated = header_text(reply, "retry-after").and_then(|it| in_seconds(it).or(until(it)));
    // Every reply has that header, but only with 429 does it say how long to wait.
    let limit =
        header_text(reply, "ratelimit").filter(|_| reply.status() == StatusCode::TOO_MANY_REQUESTS);
    let mut parameters = limit.into_iter().flat_map(|it| it.split([';', ',']));
    stated.or_else(|| parameters.find_map(|it| in_seconds(it.trim().strip_prefix("t=")?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// This only compares URLs.
    #[test]
    fn the_token_follows_a_mirrors_redirect_to_the_hub_alone() {
        let mirror = Url::parse("https://mirror.test/hub").unwrap();
        let gets = |url: &str| gets_token(&mirror, &url.parse().unwrap());
        assert!(gets("https://mirror.test/other") && gets("https://huggingface.co:443/a/b"));
        for other in [
            "http://mirror.test/hub",
            "http://huggingface.co/a/b",
            "https://cdn-lfs.hf.co/a",
            "https://huggingface.co.test/a",
        ] {
            assert!(!gets(other), "{other}");
        }
    }
}
