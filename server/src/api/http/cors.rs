//! Which web pages may call the server from a browser.

use std::time::Duration;

use anyhow::{Context, ensure};
use axum::http::{HeaderName, HeaderValue, Method};
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};

/// A browser reads `*` as every header, except in a request with credentials.
const EXPOSED: [&str; 12] = [
    "*",
    "etag",
    "retry-after",
    "x-loraloom-adapter",
    "x-request-id",
    "x-should-retry",
    "x-ratelimit-limit-requests",
    "x-ratelimit-limit-tokens",
    "x-ratelimit-remaining-requests",
    "x-ratelimit-remaining-tokens",
    "x-ratelimit-reset-requests",
    "x-ratelimit-reset-tokens",
];

/// Each list is JSON, as vLLM takes it, or values with commas between them.
#[derive(clap::Args)]
pub(super) struct CorsArgs {
    /// Let pages from these origins call the API, such as https://app.example.com; * is any
    #[arg(long, env = "LORALOOM_ALLOWED_ORIGINS", value_name = "LIST")]
    allowed_origins: Vec<String>,

    /// The methods that those pages may use [default: any]
    #[arg(long, env = "LORALOOM_ALLOWED_METHODS", value_name = "LIST")]
    #[arg(requires = "allowed_origins")]
    allowed_methods: Vec<String>,

    /// The headers that those pages may send [default: any]
    #[arg(long, env = "LORALOOM_ALLOWED_HEADERS", value_name = "LIST")]
    #[arg(requires = "allowed_origins")]
    allowed_headers: Vec<String>,

    /// Let those pages send cookies, for a gateway in front that needs them
    #[arg(long, env = "LORALOOM_ALLOW_CREDENTIALS", requires = "allowed_origins")]
    allow_credentials: bool,
}

impl CorsArgs {
    /// `None` if no origin is allowed.
    pub(super) fn layer(&self) -> anyhow::Result<Option<CorsLayer>> {
        if self.allowed_origins.is_empty() {
            return Ok(None);
        }
        let origins = read_list("--allowed-origins", &self.allowed_origins, origin)?;
        let methods = read_list("--allowed-methods", &self.allowed_methods, |name| {
            Ok(name.to_ascii_uppercase().parse::<Method>()?)
        })?;
        let headers = read_list("--allowed-headers", &self.allowed_headers, |name| {
            Ok(name.parse::<HeaderName>()?)
        })?;
        // Browsers take `*` literally beside credentials, and never let it cover `Authorization`.
        let any_origin = match self.allow_credentials {
            true => AllowOrigin::mirror_request(),
            false => AllowOrigin::any(),
        };
        let layer = CorsLayer::new()
            .allow_origin(origins.map_or(any_origin, AllowOrigin::list))
            .allow_methods(methods.map_or(AllowMethods::mirror_request(), AllowMethods::list))
            .allow_headers(headers.map_or(AllowHeaders::mirror_request(), AllowHeaders::list))
            .allow_credentials(self.allow_credentials)
            .expose_headers(EXPOSED.map(HeaderName::from_static))
            .max_age(Duration::from_secs(600));
        Ok(Some(layer))
    }
}

/// `None` stands for anything.
fn read_list<T>(
    flag: &str,
    values: &[String],
    read: impl Fn(&str) -> anyhow::Result<T>,
) -> anyhow::Result<Option<Vec<T>>> {
    let mut items = Vec::<String>::new();
    for value in values {
        if value.trim_start().starts_with('[') {
            let list = serde_json::from_str::<Vec<String>>(value);
            items.extend(list.with_context(|| format!("{flag} is not a JSON list of strings"))?);
        } else {
            items.extend(value.split(',').map(|item| item.trim().into()));
        }
    }
    if values.is_empty() || items.iter().any(|item| item == "*") {
        return Ok(None);
    }
    let read = |item: &String| read(item).with_context(|| format!("cannot use {flag} {item:?}"));
    items.iter().map(read).collect::<Result<_, _>>().map(Some)
}

/// As a browser would write it, since origins are compared as text.
fn origin(text: &str) -> anyhow::Result<HeaderValue> {
    let rule = "an origin is a scheme, a host and perhaps a port, as in https://app.example.com";
    let url = reqwest::Url::parse(text).ok().context(rule)?;
    let is_bare = matches!(url.path(), "" | "/") && url.query().is_none();
    ensure!(url.has_host() && is_bare && !text.contains('*'), rule);
    Ok(url.as_str().trim_end_matches('/').parse()?)
}
