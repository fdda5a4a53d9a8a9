//! A tenant's limits, as they are stored and changed.

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::api::http::ApiError;

/// The largest whole number that every JSON reader holds exactly.
const MAX_LIMIT: u64 = (1 << 53) - 1;
const MAX_WEIGHT: u64 = 1000;

/// Null is no limit, or a weight of 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, ToSchema)]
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

fn given<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Option<u64>>, D::Error> {
    Option::deserialize(field).map(Some)
}

impl LimitsPatch {
    pub(crate) fn over(&self, old: Limits) -> Result<Limits, ApiError> {
        let rate = |name, given, old| choose(name, given, old, 1, MAX_LIMIT);
        let weight = old.weight.map(u64::from);
        Ok(Limits {
            requests_per_minute: rate(
                "requests_per_minute",
                self.requests_per_minute,
                old.requests_per_minute,
            )?,
            tokens_per_minute: rate(
                "tokens_per_minute",
                self.tokens_per_minute,
                old.tokens_per_minute,
            )?,
            concurrent_requests: rate(
                "concurrent_requests",
                self.concurrent_requests,
                old.concurrent_requests,
            )?,
            storage_bytes: choose(
                "storage_bytes",
                self.storage_bytes,
                old.storage_bytes,
                0,
                MAX_LIMIT,
            )?,
            weight: choose("weight", self.weight, weight, 1, MAX_WEIGHT)?.map(|it| it as u32),
        })
    }
}

fn choose(
    name: &str,
    given: Option<Option<u64>>,
    old: Option<u64>,
    least: u64,
    most: u64,
) -> Result<Option<u64>, ApiError> {
    match given {
        Some(Some(value)) if !(least..=most).contains(&value) => {
            let field = format!("limits.{name}");
            let message = format!(
                "`{field}` must be from {least} to {most}, or null for none, but is {value}"
            );
            Err(ApiError::bad_request(message).param(field))
        }
        given => Ok(given.unwrap_or(old)),
    }
}
