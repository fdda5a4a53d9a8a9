//! What every route shares: the port and its connections, extractors, and reply headers.

mod connections;
mod cors;
mod drain;
mod extract;
mod headers;
mod keep_alive;
mod listener;
mod observe;
mod open_files;
mod port;
mod timeouts;
mod tls;

pub(crate) use connections::ConnectionId;
pub(crate) use cors::CorsSettings;
pub(crate) use drain::Signals;
pub(crate) use extract::{Json, MAX_JSON_BYTES, Path, Query, content_length};
pub(crate) use headers::adapter_header;
pub(crate) use listener::bind;
pub(crate) use open_files::fit_connections;
pub(crate) use port::{Port, PortSettings};
pub(crate) use tls::{Tls, TlsError};
