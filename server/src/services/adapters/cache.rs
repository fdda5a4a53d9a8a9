//! Adapters' weights in host memory: the least recently used go first, and pinned ones stay.

use std::collections::HashMap;
use std::sync::Mutex;

use loraloom_engine::Adapter;
use moka::future::Cache;

use super::LoadError;
use crate::stores::lru;

/// moka weighs in `u32`, so the cache counts KiB.
pub(super) fn sized_cache<V: Clone + Send + Sync + 'static>(
    capacity: u64,
    bytes_of: fn(&V) -> usize,
) -> Cache<String, V> {
    let kibibytes = |bytes: usize| u32::try_from(bytes.div_ceil(1024)).unwrap_or(u32::MAX);
    lru::with_capacity(capacity.div_ceil(1024))
        .weigher(move |_, value| kibibytes(bytes_of(value)))
        .build()
}

/// By their cache keys.
#[derive(Clone, Default)]
pub(crate) struct PinnedWeights(pub(crate) HashMap<String, Adapter>);

impl PinnedWeights {
    pub(crate) fn bytes(&self) -> u64 {
        self.0.values().map(|adapter| adapter.bytes() as u64).sum()
    }
}

pub(crate) struct WeightsCache {
    /// In bytes.
    pub(crate) capacity: u64,
    entries: Cache<String, Adapter>,
    /// Each is in `entries` too, where it counts towards the capacity.
    pinned: Mutex<PinnedWeights>,
}

impl WeightsCache {
    pub(super) fn new(capacity: u64) -> Self {
        Self {
            capacity,
            entries: sized_cache(capacity, Adapter::bytes),
            pinned: Mutex::default(),
        }
    }

    pub(super) async fn get(&self, key: &str) -> Option<Adapter> {
        self.entries.get(key).await
    }

    /// Concurrent calls for one key join one load.
    pub(super) async fn get_or_load(
        &self,
        key: &str,
        load: impl Future<Output = Result<Adapter, LoadError>>,
    ) -> Result<Adapter, LoadError> {
        let find = async {
            // A pinned one is missing from `entries` between its eviction and `evict_unpinned`.
            match self.get_pinned(key) {
                Some(adapter) => Ok(adapter),
                None => load.await.inspect(|adapter| adapter.set_digest(key)),
            }
        };
        let entry = self.entries.entry_by_ref(key);
        let entry = entry.or_try_insert_with(find).await?;
        if entry.is_fresh() {
            self.evict_unpinned().await;
        }
        Ok(entry.into_value())
    }

    /// Weights that are already in memory under `key` stay in place of `adapter`.
    pub(super) async fn insert(&self, key: &str, adapter: Adapter) {
        adapter.set_digest(key);
        let adapter = self.get_pinned(key).unwrap_or(adapter);
        self.entries.entry_by_ref(key).or_insert(adapter).await;
        self.evict_unpinned().await;
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    pub(super) async fn remove(&self, keys: &[String]) {
        for key in keys {
            self.pinned.lock().unwrap().0.remove(key);
            self.entries.invalidate(key).await;
        }
        self.evict_unpinned().await;
    }

    pub(super) fn bytes(&self) -> u64 {
        self.entries.weighted_size() * 1024
    }

    fn get_pinned(&self, key: &str) -> Option<Adapter> {
        self.pinned.lock().unwrap().0.get(key).cloned()
    }

    pub(crate) fn pinned(&self) -> PinnedWeights {
        self.pinned.lock().unwrap().clone()
    }

    pub(crate) async fn set_pinned(&self, pinned: PinnedWeights) {
        *self.pinned.lock().unwrap() = pinned;
        self.evict_unpinned().await;
    }

    /// Makes the pinned ones the most recently used, and then evicts, which moka would put off.
    async fn evict_unpinned(&self) {
        for (key, adapter) in self.pinned().0 {
            self.entries.insert(key, adapter).await;
        }
        self.entries.run_pending_tasks().await;
    }
}
