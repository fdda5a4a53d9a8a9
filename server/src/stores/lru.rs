//! In-memory caches that evict the least recently used entry.

use std::hash::Hash;

use moka::future::{Cache, CacheBuilder};
use moka::policy::EvictionPolicy;

/// moka's default policy may refuse to admit a new entry. But a new version must be cached at once,
/// and in an outage a key that was not cached would be locked out.
pub(crate) fn with_capacity<K, V>(capacity: u64) -> CacheBuilder<K, V, Cache<K, V>>
where
    K: Eq + Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    Cache::builder()
        .max_capacity(capacity)
        .eviction_policy(EvictionPolicy::lru())
}
