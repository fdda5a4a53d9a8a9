//! Brings stored adapters' weights into host memory.
//!
//! The caches are keyed by content, so nothing in them is ever stale, and versions that differ only
//! in their profile share one copy of the weights. Concurrent requests join one load.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use bytesize::ByteSize;
use loraloom_engine::{Adapter, AdapterError, Engine};
use prometheus_client::metrics::histogram::Histogram;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::Semaphore;
use tracing::Span;

use super::cache::WeightsCache;
use super::eviction::KeysByVersion;
use super::processors::ProcessorCaches;
use super::{AdapterFiles, LoadError, WeightsRecipe};
use crate::services::bases::Base;
use crate::services::quota::{self, Quota, acquire};
use crate::stores::storage::{Blobs, DataDir};

/// A read holds a second copy of its weights for a while, and takes a core from the engine. This is
/// more than one tenant's quota allows.
const CONCURRENT_READS: usize = quota::LOADS + 1;
/// A tenant makes one merge at a time, so it never has both.
const LARGE_MERGES: usize = 2;
const LOAD_SECONDS_BUCKETS: [f64; 12] = [
    0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0,
];

pub(crate) struct AdapterLoader {
    pub(super) blobs: Arc<Blobs>,
    pub(super) data_dir: Arc<DataDir>,
    pub(in crate::services) cache: WeightsCache,
    pub(super) processors: ProcessorCaches,
    pub(super) keys: KeysByVersion,
    reads: Arc<Semaphore>,
    /// Any request can ask for a new merge, so merges do not use the permits of `reads`.
    pub(super) large_merges: Arc<Semaphore>,
    /// One for each permit of `reads` and `large_merges`. malloc keeps a read's second copy for the thread that freed
    /// it, so on the runtime's many blocking threads there would in time be many such copies.
    pub(super) threads: Arc<ThreadPool>,
    load_seconds: Histogram,
}

pub(crate) struct Weights {
    pub(crate) adapter: Adapter,
    /// Whether this call read them. If not, they were cached, or it joined another's load.
    pub(crate) was_read: bool,
}

#[derive(Debug)]
pub(crate) struct LoaderStats {
    pub(crate) load_seconds: Histogram,
    /// Of weights in host memory.
    pub(crate) bytes: u64,
    pub(crate) pinned_bytes: u64,
}

impl AdapterLoader {
    /// It keeps up to `capacity` bytes of weights.
    pub(crate) fn new(
        blobs: Arc<Blobs>,
        data_dir: Arc<DataDir>,
        capacity: u64,
    ) -> anyhow::Result<Self> {
        let threads = ThreadPoolBuilder::new().num_threads(CONCURRENT_READS + LARGE_MERGES);
        let threads = threads.thread_name(|_| "adapter-load".into()).build();
        Ok(Self {
            blobs,
            data_dir,
            cache: WeightsCache::new(capacity),
            processors: ProcessorCaches::new(),
            keys: KeysByVersion::default(),
            reads: Arc::new(Semaphore::new(CONCURRENT_READS)),
            large_merges: Arc::new(Semaphore::new(LARGE_MERGES)),
            threads: Arc::new(threads.context("cannot start the threads that load adapters")?),
            load_seconds: Histogram::new(LOAD_SECONDS_BUCKETS),
        })
    }

    pub(crate) fn stats(&self) -> LoaderStats {
        LoaderStats {
            load_seconds: self.load_seconds.clone(),
            bytes: self.cache.bytes(),
            pinned_bytes: self.cache.pinned().bytes(),
        }
    }

    pub(in crate::services) async fn cached_weights(
        &self,
        recipe: &WeightsRecipe,
    ) -> Option<Adapter> {
        let adapter = self.cache.get(recipe.key()).await?;
        drop(self.keys.track_weights(recipe));
        Some(adapter)
    }

    pub(in crate::services) async fn weights(
        &self,
        quota: &Quota,
        recipe: &WeightsRecipe,
    ) -> Result<Weights, LoadError> {
        let _tracked = self.keys.track_weights(recipe);
        let mut was_read = false;
        if let Some(adapter) = self.cache.get(recipe.key()).await {
            return Ok(Weights { adapter, was_read });
        }
        let permit = match recipe {
            WeightsRecipe::Version(_) => quota.load_permit().await,
            WeightsRecipe::Merge(_) => quota.merge_permit().await,
        };
        let load = async {
            let started = Instant::now();
            let adapter = match recipe {
                WeightsRecipe::Version(files) => self.fetch(quota, files).await?,
                WeightsRecipe::Merge(merge) => self.merge(quota, merge, permit).await?,
            };
            self.load_seconds.observe(started.elapsed().as_secs_f64());
            was_read = true;
            Ok(adapter)
        };
        let adapter = self.cache.get_or_load(recipe.key(), load).await?;
        Ok(Weights { adapter, was_read })
    }

    /// Reads the weights in `folder`, with the checks that an adapter must pass to be stored.
    pub(crate) async fn read_new_weights(
        &self,
        quota: &Quota,
        base: &Base,
        folder: &Path,
    ) -> Result<Adapter, LoadError> {
        self.read(quota, base, folder, Engine::load_new_adapter)
            .await
    }

    /// Caches the weights of a version that has just been stored, so its first request need not wait.
    pub(crate) async fn keep(&self, files: &AdapterFiles, adapter: Adapter) {
        let _tracked = self.keys.track(&files.version, &files.key);
        self.cache.insert(&files.key, adapter).await;
    }

    async fn fetch(&self, quota: &Quota, files: &AdapterFiles) -> Result<Adapter, LoadError> {
        let (folder, manifest) = (self.data_dir.scratch()?, &files.manifest);
        self.blobs
            .read_unchecked(quota.registry(), manifest, folder.path())
            .await?;
        // Hashing takes about as long as reading, and the reader is safe on any bytes.
        let (intact, adapter) = tokio::join!(
            Blobs::check(manifest, folder.path()),
            self.read(quota, &files.base, folder.path(), Engine::load_adapter)
        );
        intact?;
        adapter
    }

    async fn read(
        &self,
        quota: &Quota,
        base: &Base,
        folder: &Path,
        read: fn(&Engine, &Path) -> Result<Adapter, AdapterError>,
    ) -> Result<Adapter, LoadError> {
        let (engine, folder) = (base.engine.clone(), folder.to_owned());
        let tenants_permit = quota.weight_read_permit().await;
        let servers_permit = acquire(&self.reads, 1).await;
        let threads = self.threads.clone();
        let read = move || {
            let _held = (tenants_permit, servers_permit);
            threads.install(|| read(&engine, &folder))
        };
        self.build(read).await
    }

    /// Runs `build`, which holds its own permits, on a blocking thread. Weights that could never be
    /// cached are refused.
    pub(super) async fn build(
        &self,
        build: impl FnOnce() -> Result<Adapter, AdapterError> + Send + 'static,
    ) -> Result<Adapter, LoadError> {
        let span = Span::current();
        let adapter = tokio::task::spawn_blocking(move || span.in_scope(build)).await??;
        let (needed, limit) = (adapter.bytes() as u64, self.cache.capacity);
        if needed > limit {
            let (needed, limit) = (ByteSize(needed), ByteSize(limit));
            return Err(LoadError::TooLarge { needed, limit });
        }
        Ok(adapter)
    }
}
