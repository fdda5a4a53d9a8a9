//! What every route shares: the port and its connections, the error body, and extractors whose
//! refusals use it.

mod cors;
mod drain;
mod extract;
mod files;
mod json_size;
mod listener;
mod port;
mod reuse;
mod room;
mod stall;
mod tls;

pub(crate) use super::error::ApiError;
pub(crate) use drain::Signals;
pub(crate) use extract::{Json, MAX_JSON_BYTES, Path, Query, from_json, parse_json};
pub(crate) use port::{HttpArgs, Port};
pub(crate) use room::Ticket;
