//! What every route shares: the port and its connections, the error body, and extractors whose
//! refusals use it.

mod cors;
mod drain;
mod error;
mod extract;
mod fields;
mod files;
mod json_size;
mod listener;
mod port;
mod presence;
mod reuse;
mod room;
mod stall;
mod tls;

pub(crate) use drain::Signals;
pub(crate) use error::{ApiError, ErrorBody};
pub(crate) use extract::{Json, MAX_JSON_BYTES, Path, Query, from_json, parse_json};
pub(crate) use fields::{Fields, invalid, refuse};
pub(crate) use port::{HttpArgs, Port};
pub(crate) use presence::Presence;
pub(crate) use room::Ticket;

/// For every request that this program sends. Common firewalls refuse one that has none.
pub(crate) const USER_AGENT: &str = concat!("loraloom/", env!("CARGO_PKG_VERSION"));
