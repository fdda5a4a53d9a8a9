//! Reply headers that are written from the services' data.

use std::iter::zip;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderValue};

use crate::services::metering::RateLimits;
use crate::services::models::ServedModel;

pub(super) const REQUEST_ID: &str = "x-request-id";
pub(super) const ADAPTER: &str = "x-loraloom-adapter";
/// OpenAI's, for requests and then for tokens.
pub(super) const RATE_LIMITS: [[&str; 3]; 2] = [
    [
        "x-ratelimit-limit-requests",
        "x-ratelimit-remaining-requests",
        "x-ratelimit-reset-requests",
    ],
    [
        "x-ratelimit-limit-tokens",
        "x-ratelimit-remaining-tokens",
        "x-ratelimit-reset-tokens",
    ],
];

/// Names the versions that serve a request. It is empty for a base model.
pub(crate) fn adapter_header(model: &ServedModel) -> HeaderMap {
    let mut headers = HeaderMap::new();
    if !model.adapter_versions.is_empty() {
        let versions = HeaderValue::try_from(model.adapter_versions.join(", "));
        headers.insert(ADAPTER, versions.expect("adapters' names are plain ASCII"));
    }
    headers
}

pub(super) fn add_rate_limits(headers: &mut HeaderMap, limits: RateLimits) {
    for ([limit, remaining, reset], allowance) in zip(RATE_LIMITS, [limits.requests, limits.tokens])
    {
        if let Some(allowance) = allowance {
            let time = HeaderValue::try_from(reset_time(allowance.reset));
            headers.insert(limit, allowance.per_minute.into());
            headers.insert(remaining, allowance.remaining.into());
            headers.insert(reset, time.expect("it is digits and letters"));
        }
    }
}

/// As OpenAI writes it: `120ms`, `8s` or `6m0s`.
fn reset_time(time: Duration) -> String {
    match time.as_secs_f64().ceil() as u64 {
        _ if time < Duration::from_secs(1) => format!("{}ms", time.as_micros().div_ceil(1000)),
        seconds @ ..60 => format!("{seconds}s"),
        seconds => format!("{}m{}s", seconds / 60, seconds % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reset_time_is_rounded_up() {
        let written = [119.2, 7_100.0, 150_000.0].map(|ms| Duration::from_secs_f64(ms / 1000.0));
        assert_eq!(written.map(reset_time), ["120ms", "8s", "2m30s"]);
    }
}
