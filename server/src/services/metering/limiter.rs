//! One tenant's limits on requests, tokens and concurrency, as this process counts them.

use std::time::{Duration, Instant};

use axum::http::{HeaderMap, HeaderName, HeaderValue, header};

use crate::stores::registry::Limits;

const MINUTE: Duration = Duration::from_secs(60);
/// Nobody knows when a running request will end.
const CONCURRENCY_WAIT: Duration = Duration::from_secs(1);

/// What is known of a request before it runs.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    pub(super) choices: u64,
    /// Each choice's prompt, since the engine reads it again for each.
    pub(super) tokens: u64,
}

#[derive(Debug)]
pub(super) struct Refusal {
    /// The limit's name in the admin API.
    pub(super) limit: &'static str,
    pub(super) message: String,
    /// `None` if the request is larger than the whole limit, so that waiting cannot help.
    wait: Option<Duration>,
}

/// Holds a minute's worth, and drains evenly. Replies' tokens may overfill it.
#[derive(Default)]
struct Bucket {
    per_minute: Option<u64>,
    used: f64,
}

impl Bucket {
    fn drain(&mut self, time: Duration) {
        let drained = self.per_minute.unwrap_or(0) as f64 * time.div_duration_f64(MINUTE);
        self.used = (self.used - drained).max(0.0);
    }

    fn set_limit(&mut self, per_minute: Option<u64>) {
        self.per_minute = per_minute;
        if per_minute.is_none() {
            self.used = 0.0;
        }
    }

    fn add(&mut self, amount: f64) {
        if self.per_minute.is_some() {
            self.used = (self.used + amount).max(0.0);
        }
    }

    fn time_to_drain(amount: f64, per_minute: u64) -> Duration {
        MINUTE.mul_f64(amount / per_minute.max(1) as f64)
    }

    fn refusal(&self, name: &'static str, unit: &str, needed: u64) -> Option<Refusal> {
        let limit = self.per_minute?;
        if needed > limit {
            return Some(Refusal::too_large(name, limit, needed, unit));
        }
        let excess = self.used + needed as f64 - limit as f64;
        (excess > 0.0).then(|| {
            let wait = Self::time_to_drain(excess, limit);
            let seconds = whole_seconds(wait);
            Refusal {
                limit: name,
                message: format!(
                    "this tenant has reached its `{name}` limit of {limit}; try again in {seconds} s"
                ),
                wait: Some(wait),
            }
        })
    }

    fn describe(&self, names: [&'static str; 3], headers: &mut HeaderMap) {
        let Some(limit) = self.per_minute else { return };
        let remaining = limit.saturating_sub(self.used.ceil() as u64);
        let reset = go_duration(Self::time_to_drain(self.used, limit));
        let reset = HeaderValue::try_from(reset).expect("it is digits and letters");
        for (name, value) in names
            .into_iter()
            .zip([limit.into(), remaining.into(), reset])
        {
            headers.insert(HeaderName::from_static(name), value);
        }
    }
}

pub(super) struct Limiter {
    requests: Bucket,
    tokens: Bucket,
    drained_at: Instant,
    /// Choices that are running or queued.
    unfinished: u64,
}

impl Limiter {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            requests: Bucket::default(),
            tokens: Bucket::default(),
            drained_at: now,
            unfinished: 0,
        }
    }

    /// Whether there is room for `cost`.
    pub(super) fn check(
        &mut self,
        limits: Limits,
        cost: Cost,
        now: Instant,
    ) -> Result<(), Refusal> {
        self.drain(now);
        self.requests.set_limit(limits.requests_per_minute);
        self.tokens.set_limit(limits.tokens_per_minute);
        let (requests, tokens) = (&self.requests, &self.tokens);
        let refusals = [
            self.crowding(limits.concurrent_requests, cost.choices),
            requests.refusal("requests_per_minute", "choices", cost.choices),
            tokens.refusal("tokens_per_minute", "prompt tokens", cost.tokens.max(1)),
        ];
        let refusals = refusals.into_iter().flatten();
        let longest = refusals.max_by_key(|each| each.wait.unwrap_or(Duration::MAX));
        longest.map_or(Ok(()), Err)
    }

    /// Takes all of `cost`, or none of it.
    pub(super) fn admit(
        &mut self,
        limits: Limits,
        cost: Cost,
        now: Instant,
    ) -> Result<(), Refusal> {
        self.check(limits, cost, now)?;
        self.requests.add(cost.choices as f64);
        self.tokens.add(cost.tokens as f64);
        self.unfinished += cost.choices;
        Ok(())
    }

    /// For a request that was admitted and then could not start.
    pub(super) fn refund(&mut self, cost: Cost) {
        self.requests.add(-(cost.choices as f64));
        self.tokens.add(-(cost.tokens as f64));
    }

    pub(super) fn spend(&mut self, tokens: u64, now: Instant) {
        self.drain(now);
        self.tokens.add(tokens as f64);
    }

    pub(super) fn release(&mut self, choices: u64) {
        self.unfinished -= choices;
    }

    /// Whether forgetting it would change nothing.
    pub(super) fn is_at_rest(&mut self, now: Instant) -> bool {
        self.drain(now);
        self.requests.used == 0.0 && self.tokens.used == 0.0 && self.unfinished == 0
    }

    /// OpenAI's, for each limit that is set.
    pub(super) fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        let requests = [
            "x-ratelimit-limit-requests",
            "x-ratelimit-remaining-requests",
            "x-ratelimit-reset-requests",
        ];
        let tokens = [
            "x-ratelimit-limit-tokens",
            "x-ratelimit-remaining-tokens",
            "x-ratelimit-reset-tokens",
        ];
        self.requests.describe(requests, &mut headers);
        self.tokens.describe(tokens, &mut headers);
        headers
    }

    fn drain(&mut self, now: Instant) {
        let time = now.saturating_duration_since(self.drained_at);
        self.drained_at += time;
        self.requests.drain(time);
        self.tokens.drain(time);
    }

    fn crowding(&self, limit: Option<u64>, choices: u64) -> Option<Refusal> {
        let (name, limit) = ("concurrent_requests", limit?);
        if choices > limit {
            return Some(Refusal::too_large(name, limit, choices, "choices"));
        }
        (self.unfinished + choices > limit).then(|| Refusal {
            limit: name,
            message: format!(
                "this tenant has reached its `{name}` limit of {limit}; try again when one ends"
            ),
            wait: Some(CONCURRENCY_WAIT),
        })
    }
}

impl Refusal {
    fn too_large(name: &'static str, limit: u64, needed: u64, unit: &str) -> Self {
        Self {
            limit: name,
            message: format!(
                "this request has {needed} {unit}, but this tenant's whole `{name}` limit is \
                 {limit}; send a smaller request, or have the limit raised"
            ),
            wait: None,
        }
    }

    pub(super) fn add_headers(&self, headers: &mut HeaderMap) {
        if let Some(wait) = self.wait {
            headers.insert(header::RETRY_AFTER, whole_seconds(wait).into());
        }
    }
}

fn whole_seconds(time: Duration) -> u64 {
    time.as_secs_f64().ceil() as u64
}

/// As OpenAI writes a reset time: `120ms`, `8s` or `6m0s`.
fn go_duration(time: Duration) -> String {
    match whole_seconds(time) {
        _ if time < Duration::from_secs(1) => format!("{}ms", time.as_micros().div_ceil(1000)),
        seconds @ ..60 => format!("{seconds}s"),
        seconds => format!("{}m{}s", seconds / 60, seconds % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: Cost = Cost {
        choices: 1,
        tokens: 10,
    };

    #[test]
    fn a_greedy_client_gets_a_burst_and_then_the_rate() {
        let limits = Limits {
            requests_per_minute: Some(30),
            ..Limits::default()
        };
        let start = Instant::now();
        let mut limiter = Limiter::new(start);
        // Idling banks no more than the one minute.
        let times =
            (0..=6005).map(|tenth| start + 10 * MINUTE + Duration::from_millis(100) * tenth);
        let admitted = times.filter(|&now| limiter.admit(limits, ONE, now).is_ok());
        assert_eq!(admitted.count(), 30 + 10 * 30);
    }

    #[test]
    fn a_long_reply_is_paid_off_before_the_next_request() {
        let limits = Limits {
            tokens_per_minute: Some(60),
            ..Limits::default()
        };
        let start = Instant::now();
        let mut limiter = Limiter::new(start);
        limiter.admit(limits, ONE, start).unwrap();
        limiter.spend(140, start);
        limiter.release(1);
        let wait = limiter.admit(limits, ONE, start).unwrap_err().wait;
        assert_eq!(wait.map(|wait| wait.as_secs_f64().round()), Some(100.0));
        assert_eq!(limiter.headers()["x-ratelimit-remaining-tokens"], "0");
        assert_eq!(limiter.headers()["x-ratelimit-reset-tokens"], "2m30s");

        let after = |seconds| start + Duration::from_secs(seconds);
        assert!(limiter.admit(limits, ONE, after(99)).is_err());
        limiter.admit(limits, ONE, after(101)).unwrap();
        limiter.release(1);
        assert!(!limiter.is_at_rest(after(159)) && limiter.is_at_rest(after(161)));
    }
}
