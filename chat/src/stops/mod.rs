//! What ends a reply: EOS tokens, stop strings, and the markers with which the chat template ends a
//! turn or opens the next.

mod builder;
mod call_ending;
mod inferred;
mod matcher;
mod probe_replies;
mod scanner;
mod string;
#[cfg(test)]
mod tests;
mod turn_markers;

use std::sync::Arc;

use serde::Serialize;

use crate::ChatError;
pub(crate) use builder::{FROM_PROFILE, FROM_TEMPLATE, StopsBuilder};
pub(crate) use call_ending::CallEnding;
use inferred::InferredStops;
pub(crate) use matcher::StopMatcher;
pub(crate) use string::{StopKind, StopString};
pub(crate) use turn_markers::{TurnMarkers, written_markers};

/// The most entries in one list of stop strings or token ids.
pub const MAX_STOPS: usize = 256;
const MAX_STOP_BYTES: usize = 1024;

/// Something that ends a turn, and the file or setting that says so.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Stop {
    #[serde(flatten)]
    pub target: StopTarget,
    pub source: &'static str,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum StopTarget {
    Text(String),
    TokenId(u32),
}

/// A model's stops, before a request adds its own.
#[derive(Debug, Default)]
pub(crate) struct Stops {
    /// All of them, as they are shown to users.
    pub listed: Vec<Stop>,
    /// The stop strings and stop tokens of files and profiles. `ignore_eos` leaves them on.
    pub strings: Vec<Arc<StopString>>,
    pub token_ids: Vec<u32>,
    pub eos_ids: Arc<[u32]>,
    /// The EOS tokens that a file or a profile names. The others come from a template alone.
    pub declared_eos_ids: Vec<u32>,
    /// The tokeniser's `eos_token`. A reply that ends on it has no `stop_reason`.
    pub own_eos: Option<u32>,
    pub inferred: InferredStops,
    /// A raw prompt that holds one of these is in the template's format, so `inferred` applies to
    /// it.
    pub format_markers: Vec<String>,
}

pub(crate) fn check_stop_strings(field: &'static str, stops: &[String]) -> Result<(), ChatError> {
    let longest = stops.iter().map(String::len).max().unwrap_or(0);
    let fault = if stops.len() > MAX_STOPS {
        format!("has {} strings, but the limit is {MAX_STOPS}", stops.len())
    } else if longest > MAX_STOP_BYTES {
        format!("has a string of {longest} bytes, but the limit is {MAX_STOP_BYTES}")
    } else if stops.iter().any(String::is_empty) {
        "has an empty string, which would end every reply at once; remove it".into()
    } else {
        return Ok(());
    };
    Err(ChatError::invalid(field, format!("`{field}` {fault}")))
}
