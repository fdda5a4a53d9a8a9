//! The bottom floor: the registry, the blob store and the hub, and the names and digests that they
//! keep. It knows nothing of requests or metering.

pub(crate) mod digest;
pub(crate) mod hub;
pub(crate) mod lru;
pub(crate) mod names;
pub(crate) mod redact;
pub(crate) mod registry;
pub(crate) mod storage;
