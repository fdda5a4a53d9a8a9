//! The bottom floor: the registry, the blob store and the hub, and the names and digests that they
//! keep. It knows nothing of requests or metering.
//!
//! While the server runs, calls fail with typed errors whose messages are fit for a tenant. What
//! only a start can run into, and only the operator reads, is an `anyhow::Error`.

pub(crate) mod digest;
pub(crate) mod disk;
pub(crate) mod hub;
pub(crate) mod lru;
pub(crate) mod names;
pub(crate) mod redact;
pub(crate) mod registry;
pub(crate) mod remote;
pub(crate) mod storage;

/// For every request that this program sends. Common firewalls refuse one that has none.
pub(crate) const USER_AGENT: &str = concat!("loraloom/", env!("CARGO_PKG_VERSION"));
