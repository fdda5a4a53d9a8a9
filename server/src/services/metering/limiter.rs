//! One tenant's limits on requests, tokens and concurrency, as this process counts them.

use std::time::{Duration, Instant};

use crate::stores::registry::Limits;

const MINUTE: Duration = Duration::from_secs(60);
/// A guess, since nobody knows when a running request will end.
const CONCURRENCY_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Limit {
    RequestsPerMinute,
    TokensPerMinute,
    ConcurrentRequests,
}

impl Limit {
    /// As the admin API and the metrics spell them.
    pub(super) const NAMES: [&str; 3] = [
        "requests_per_minute",
        "tokens_per_minute",
        "concurrent_requests",
    ];

    fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    fn error(self, value: u64, needed: u64, wait: Duration) -> LimitError {
        let limit = self;
        match needed > value {
            true => LimitError::LargerThanLimit {
                limit,
                value,
                needed,
            },
            false => LimitError::Reached { limit, value, wait },
        }
    }

    fn unit(self) -> &'static str {
        match self {
            Self::TokensPerMinute => "prompt tokens",
            Self::RequestsPerMinute | Self::ConcurrentRequests => "choices",
        }
    }
}

#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum LimitError {
    #[error(
        "this tenant has reached its `{}` limit of {value}; try again {}",
        .limit.name(), when_to_retry(*.limit, *.wait)
    )]
    Reached {
        limit: Limit,
        value: u64,
        wait: Duration,
    },
    /// Waiting cannot help.
    #[error(
        "this request has {needed} {}, but this tenant's whole `{}` limit is {value}; send a \
         smaller request, or have the limit raised",
        .limit.unit(), .limit.name()
    )]
    LargerThanLimit {
        limit: Limit,
        value: u64,
        needed: u64,
    },
    #[error(
        "this tenant's open requests hold all of their {mib} MiB of memory; read or close their \
         replies, and try again"
    )]
    MemoryFull { mib: usize },
    #[error(
        "this request needs more than the {mib} MiB of memory that a tenant's requests may hold; \
         ask for fewer choices, tokens or log-probabilities at a time"
    )]
    LargerThanMemory { mib: usize },
}

impl LimitError {
    /// How long until the same request may succeed. `None` if it never will.
    pub(crate) fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Reached { wait, .. } => Some(*wait),
            Self::MemoryFull { .. } => Some(CONCURRENCY_WAIT),
            Self::LargerThanLimit { .. } | Self::LargerThanMemory { .. } => None,
        }
    }
}

fn when_to_retry(limit: Limit, wait: Duration) -> String {
    match limit {
        Limit::ConcurrentRequests => "when one ends".into(),
        _ => format!("in {} s", wait.as_secs_f64().ceil()),
    }
}

/// `None` for a limit that is not set.
#[derive(Clone, Copy, Default)]
pub(crate) struct RateLimits {
    pub(crate) requests: Option<Allowance>,
    pub(crate) tokens: Option<Allowance>,
}

#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    pub(crate) per_minute: u64,
    pub(crate) remaining: u64,
    /// The time until all of `per_minute` is available again.
    pub(crate) reset: Duration,
}

/// What a request takes from the limits before it runs.
#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    pub(super) choices: u64,
    /// A prompt counts once for each of its choices.
    pub(super) tokens: u64,
}

/// A leaky bucket that holds a minute's worth. Replies' tokens may overfill it.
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

    /// `None` if `needed` more fits now.
    fn error(&self, limit: Limit, needed: u64) -> Option<LimitError> {
        let per_minute = self.per_minute?;
        let excess = self.used + needed as f64 - per_minute as f64;
        (excess > 0.0).then(|| limit.error(per_minute, needed, time_to_drain(excess, per_minute)))
    }

    fn allowance(&self) -> Option<Allowance> {
        self.per_minute.map(|per_minute| Allowance {
            per_minute,
            remaining: per_minute.saturating_sub(self.used.ceil() as u64),
            reset: time_to_drain(self.used, per_minute),
        })
    }
}

fn time_to_drain(amount: f64, per_minute: u64) -> Duration {
    MINUTE.mul_f64(amount / per_minute.max(1) as f64)
}

pub(super) struct Limiter {
    requests: Bucket,
    tokens: Bucket,
    drained_at: Instant,
    /// Choices that have been admitted and have not ended.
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

    /// Takes all of `cost`, or none of it. Of several limits that refuse it, the error is for the
    /// one with the longest wait.
    pub(super) fn admit(
        &mut self,
        limits: Limits,
        cost: Cost,
        now: Instant,
    ) -> Result<(), LimitError> {
        self.drain(now);
        self.requests.set_limit(limits.requests_per_minute);
        self.tokens.set_limit(limits.tokens_per_minute);
        // A prompt that has not been tokenised yet has at least one token.
        let (choices, tokens) = (cost.choices, cost.tokens.max(1));
        let errors = [
            self.concurrency_error(limits.concurrent_requests, choices),
            self.requests.error(Limit::RequestsPerMinute, choices),
            self.tokens.error(Limit::TokensPerMinute, tokens),
        ];
        let errors = errors.into_iter().flatten();
        if let Some(error) = errors.max_by_key(|it| it.retry_after().unwrap_or(Duration::MAX)) {
            return Err(error);
        }
        self.requests.add(choices as f64);
        self.tokens.add(cost.tokens as f64);
        self.unfinished += choices;
        Ok(())
    }

    /// Undoes [`Self::admit`].
    pub(super) fn refund(&mut self, cost: Cost) {
        self.requests.add(-(cost.choices as f64));
        self.tokens.add(-(cost.tokens as f64));
        self.unfinished -= cost.choices;
    }

    pub(super) fn spend(&mut self, tokens: u64, now: Instant) {
        self.drain(now);
        self.tokens.add(tokens as f64);
    }

    pub(super) fn end_choice(&mut self) {
        self.unfinished -= 1;
    }

    /// Whether a new limiter would behave the same.
    pub(super) fn is_idle(&mut self, now: Instant) -> bool {
        self.drain(now);
        self.requests.used == 0.0 && self.tokens.used == 0.0 && self.unfinished == 0
    }

    pub(super) fn rate_limits(&self) -> RateLimits {
        RateLimits {
            requests: self.requests.allowance(),
            tokens: self.tokens.allowance(),
        }
    }

    fn concurrency_error(&self, most: Option<u64>, choices: u64) -> Option<LimitError> {
        let most = most.filter(|&most| self.unfinished + choices > most)?;
        Some(Limit::ConcurrentRequests.error(most, choices, CONCURRENCY_WAIT))
    }

    fn drain(&mut self, now: Instant) {
        let time = now.saturating_duration_since(self.drained_at);
        self.drained_at += time;
        self.requests.drain(time);
        self.tokens.drain(time);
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
        // Ten idle minutes save up no more than one.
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
        limiter.end_choice();
        let wait = limiter.admit(limits, ONE, start).unwrap_err().retry_after();
        assert_eq!(wait.map(|wait| wait.as_secs_f64().round()), Some(100.0));
        let tokens = limiter.rate_limits().tokens.unwrap();
        assert_eq!((tokens.remaining, tokens.reset.as_secs()), (0, 150));

        let after = |seconds| start + Duration::from_secs(seconds);
        assert!(limiter.admit(limits, ONE, after(99)).is_err());
        limiter.admit(limits, ONE, after(101)).unwrap();
        limiter.end_choice();
        assert!(!limiter.is_idle(after(159)) && limiter.is_idle(after(161)));
    }
}
