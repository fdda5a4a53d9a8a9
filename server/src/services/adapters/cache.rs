//! Adapters' weights in host memory, within `--adapter-memory`.

use std::collections::HashMap;
use std::sync::Mutex;

use loraloom_engine::Adapter;
use moka::future::Cache;

use crate::api::http::ApiError;
use crate::stores::lru;

pub(crate) struct WeightsCache {
    pub(super) capacity: u64,
    entries: Cache<String, Adapter>,
    /// Each is in `entries` too, where it counts towards the capacity.
    pinned: Mutex<HashMap<String, Adapter>>,
}

/// moka weighs in `u32`, so its caches here count KiB.
pub(super) fn kibibytes(bytes: usize) -> u32 {
    u32::try_from(bytes.div_ceil(1024)).unwrap_or(u32::MAX)
}

pub(super) fn bytes_of(adapters: &HashMap<String, Adapter>) -> u64 {
    adapters
        .values()
        .map(|adapter| adapter.bytes() as u64)
        .sum()
}

impl WeightsCache {
    pub(super) fn new(capacity: u64) -> Self {
        let entries = lru::with_capacity(capacity.div_ceil(1024))
            .weigher(|_, adapter: &Adapter| kibibytes(adapter.bytes()));
        Self {
            capacity,
            entries: entries.build(),
            pinned: Mutex::default(),
        }
    }

    pub(crate) async fn get(&self, key: &str) -> Option<Adapter> {
        self.entries.get(key).await
    }

    /// Concurrent calls for one key join one load.
    pub(crate) async fn get_or_load(
        &self,
        key: &str,
        load: impl Future<Output = Result<Adapter, ApiError>>,
    ) -> Result<Adapter, ApiError> {
        let find = async {
            // A pinned one is missing from `entries` between an eviction and `settle`.
            match self.pinned(key) {
                Some(adapter) => Ok(adapter),
                None => load.await.inspect(|adapter| adapter.set_digest(key)),
            }
        };
        let entry = self.entries.entry_by_ref(key);
        let entry = entry.or_try_insert_with(find).await?;
        if entry.is_fresh() {
            self.settle().await;
        }
        Ok(entry.into_value())
    }

    /// Keeps weights that were loaded to be checked, so that their first request need not wait.
    pub(super) async fn keep(&self, key: &str, adapter: Adapter) {
        adapter.set_digest(key);
        let adapter = self.pinned(key).unwrap_or(adapter);
        self.entries.entry_by_ref(key).or_insert(adapter).await;
        self.settle().await;
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    pub(super) async fn remove(&self, keys: &[String]) {
        for key in keys {
            self.pinned.lock().unwrap().remove(key);
            self.entries.invalidate(key).await;
        }
        self.settle().await;
    }

    /// What all the weights take, and what the pinned ones take of that.
    pub(crate) fn bytes(&self) -> (u64, u64) {
        let pinned = bytes_of(&self.pinned.lock().unwrap());
        (self.entries.weighted_size() * 1024, pinned)
    }

    fn pinned(&self, key: &str) -> Option<Adapter> {
        self.pinned.lock().unwrap().get(key).cloned()
    }

    pub(super) fn all_pinned(&self) -> HashMap<String, Adapter> {
        self.pinned.lock().unwrap().clone()
    }

    pub(super) async fn set_pinned(&self, pinned: HashMap<String, Adapter>) {
        *self.pinned.lock().unwrap() = pinned;
        self.settle().await;
    }

    /// Makes the pinned ones the most recently used, and then evicts, which moka would otherwise do
    /// at its leisure.
    async fn settle(&self) {
        for (key, adapter) in self.all_pinned() {
            self.entries.insert(key, adapter).await;
        }
        self.entries.run_pending_tasks().await;
    }
}
