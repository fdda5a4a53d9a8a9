//! What the server does, whatever the protocol: authentication, metering, publishing and loading
//! adapters, resolving a `model`, and generation. It knows no HTTP types, status codes or flags.

pub(crate) mod adapters;
pub(crate) mod auth;
pub(crate) mod bases;
pub(crate) mod context;
pub(crate) mod generation;
pub(crate) mod json;
pub(crate) mod memory;
pub(crate) mod metering;
pub(crate) mod models;
pub(crate) mod pins;
pub(crate) mod publishing;
pub(crate) mod quota;
