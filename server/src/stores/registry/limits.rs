//! A tenant's limits, as they are stored and changed.

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

/// The largest whole number that every JSON reader holds exactly.
const MAX_LIMIT: u64 = (1 << 53) - 1;
const MAX_WEIGHT: u64 = 1000;

/// Null is no limit, or a weight of 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub(crate) struct Limits {
    pub(crate) requests_per_minute: Option<u64>,
    pub(crate) tokens_per_minute: Option<u64>,
    pub(crate) concurrent_requests: Option<u64>,
    pub(crate) storage_bytes: Option<u64>,
    pub(crate) weight: Option<u32>,
}

/// A field that is absent leaves its limit alone, and a null lifts it.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LimitsPatch {
    #[schema(value_type = Option<u64>, minimum = 1)]
    #[serde(deserialize_with = "given")]
    requests_per_minute: Option<Option<u64>>,
    #[schema(value_type = Option<u64>, minimum = 1)]
    #[serde(deserialize_with = "given")]
    tokens_per_minute: Option<Option<u64>>,
    #[schema(value_type = Option<u64>, minimum = 1)]
    #[serde(deserialize_with = "given")]
    concurrent_requests: Option<Option<u64>>,
    #[schema(value_type = Option<u64>)]
    #[serde(deserialize_with = "given")]
    storage_bytes: Option<Option<u64>>,
    /// The tenant's share of a busy server.
    #[schema(value_type = Option<u64>, minimum = 1, maximum = 1000)]
    #[serde(deserialize_with = "given")]
    weight: Option<Option<u64>>,
}

/// Tells a field that is null, `Some(None)`, from one that is absent.
fn given<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Option<u64>>, D::Error> {
    Option::deserialize(field).map(Some)
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("`limits.{name}` must be from {least} to {most}, or null for none, but is {value}")]
pub(crate) struct LimitOutOfRange {
    pub(crate) name: &'static str,
    least: u64,
    most: u64,
    value: u64,
}

impl LimitsPatch {
    /// `old`, with this patch applied.
    pub(crate) fn over(&self, old: Limits) -> Result<Limits, LimitOutOfRange> {
        let check_range = |name, given: Option<Option<u64>>, least, most| match given.flatten() {
            Some(value) if value < least || value > most => Err(LimitOutOfRange {
                name,
                least,
                most,
                value,
            }),
            _ => Ok(()),
        };
        let check = |name, given, least| check_range(name, given, least, MAX_LIMIT);
        check("requests_per_minute", self.requests_per_minute, 1)?;
        check("tokens_per_minute", self.tokens_per_minute, 1)?;
        check("concurrent_requests", self.concurrent_requests, 1)?;
        check("storage_bytes", self.storage_bytes, 0)?;
        check_range("weight", self.weight, 1, MAX_WEIGHT)?;
        Ok(Limits {
            requests_per_minute: self.requests_per_minute.unwrap_or(old.requests_per_minute),
            tokens_per_minute: self.tokens_per_minute.unwrap_or(old.tokens_per_minute),
            concurrent_requests: self.concurrent_requests.unwrap_or(old.concurrent_requests),
            storage_bytes: self.storage_bytes.unwrap_or(old.storage_bytes),
            weight: (self.weight).map_or(old.weight, |new| new.map(|weight| weight as u32)),
        })
    }
}
