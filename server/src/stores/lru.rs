//! Caches that always take a newcomer in.

use std::hash::Hash;

use moka::future::{Cache, CacheBuilder};
use moka::policy::EvictionPolicy;

/// moka's default policy may turn a newcomer away. But a new version must stay at once, and an
/// outage would lock out a key that was not kept.
pub(crate) fn with_capacity<K, V>(capacity: u64) -> CacheBuilder<K, V, Cache<K, V>>
where
    K: Eq + Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    Cache::builder()
        .max_capacity(capacity)
        .eviction_policy(EvictionPolicy::lru())
}
