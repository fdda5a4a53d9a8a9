//! The weights and turns that are in memory.
//!
//! Both are keyed by content, so nothing here is ever stale, and versions that differ only in their
//! profile share one copy of the weights. Concurrent requests join one load.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use bytesize::ByteSize;
use loraloom_engine::turns::{AdapterLayer, Profile, Turns, TurnsError};
use loraloom_engine::{Adapter, AdapterError, Engine};
use moka::future::Cache;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::Semaphore;

use super::cache::{WeightsCache, kibibytes};
use super::recipes::{Files, LayerRecipe, TurnsRecipe};
use super::users::Users;
use crate::api::app::State;
use crate::api::http::ApiError;
use crate::services::bases::Base;
use crate::services::metering::{Lane, WEIGHT_READS, load_turn, read_turn};
use crate::stores::digest::Manifest;
use crate::stores::lru;
use crate::stores::registry::Version;
use crate::stores::storage::{Blobs, Scratch};

/// For adapters' templates and tokenisers, apart from `--adapter-memory`.
const TURNS_MEMORY: u64 = 256 << 20;
/// A guess at what compiled templates and stop matchers take.
const TURNS_OVERHEAD_BYTES: usize = 64 << 10;
/// A load holds a second copy of its weights for a while, and takes a core from the engine. One
/// tenant never has them all.
const CONCURRENT_LOADS: usize = WEIGHT_READS + 1;
/// A tenant makes one merge at a time, so it never has both.
const LARGE_MERGES: usize = 2;

pub(crate) struct Loaded {
    pub(crate) weights: WeightsCache,
    layers: Cache<String, AdapterLayer>,
    /// With their bytes. A refusal is kept too: it follows from the recipe, and may be slow to find.
    turns: Cache<String, (Result<Turns, TurnsError>, usize)>,
    loads: Arc<Semaphore>,
    /// Any request can ask for a new merge, so merges never take the loads' turns.
    pub(super) large_merges: Arc<Semaphore>,
    /// One for each of those turns. malloc keeps a load's second copy for the thread that freed it,
    /// so on the runtime's many blocking threads there would in time be many such copies.
    pub(super) threads: Arc<ThreadPool>,
    pub(super) users: Users,
}

fn cache<V: Clone + Send + Sync + 'static>(bytes: u64, size: fn(&V) -> usize) -> Cache<String, V> {
    lru::with_capacity(bytes.div_ceil(1024))
        .weigher(move |_, value| kibibytes(size(value)))
        .build()
}

impl Loaded {
    pub(crate) fn new(adapter_memory: u64) -> anyhow::Result<Self> {
        let threads = ThreadPoolBuilder::new().num_threads(CONCURRENT_LOADS + LARGE_MERGES);
        let threads = threads.thread_name(|_| "adapter-load".into()).build();
        Ok(Self {
            weights: WeightsCache::new(adapter_memory),
            layers: cache(TURNS_MEMORY, |layer: &AdapterLayer| layer.bytes() + 1024),
            turns: cache(TURNS_MEMORY, |(_, bytes)| *bytes),
            loads: Arc::new(Semaphore::new(CONCURRENT_LOADS)),
            large_merges: Arc::new(Semaphore::new(LARGE_MERGES)),
            threads: Arc::new(threads.context("cannot start the threads that load adapters")?),
            users: Users::default(),
        })
    }

    /// No two of the caches have a key in common.
    pub(super) fn has(&self, key: &str) -> bool {
        self.weights.has(key) || self.layers.contains_key(key) || self.turns.contains_key(key)
    }

    pub(super) async fn remove(&self, keys: &[String]) {
        self.weights.remove(keys).await;
        for key in keys {
            self.layers.invalidate(key).await;
            self.turns.invalidate(key).await;
        }
        self.layers.run_pending_tasks().await;
        self.turns.run_pending_tasks().await;
    }
}

impl State {
    /// Reads and checks the weights in `folder`, on a blocking thread.
    pub(super) async fn read_weights(
        &self,
        base: &Base,
        folder: &Path,
        read: fn(&Engine, &Path) -> Result<Adapter, AdapterError>,
    ) -> Result<Adapter, ApiError> {
        let (engine, folder) = (base.engine.clone(), folder.to_owned());
        let turn = read_turn().await;
        let permit = self.loaded.loads.clone().acquire_owned().await;
        let threads = self.loaded.threads.clone();
        let load = move || {
            let _held = (turn, permit);
            threads.install(|| read(&engine, &folder))
        };
        self.make_weights(load).await
    }

    pub(super) async fn make_weights(
        &self,
        make: impl FnOnce() -> Result<Adapter, AdapterError> + Send + 'static,
    ) -> Result<Adapter, ApiError> {
        let adapter = match tokio::task::spawn_blocking(make).await? {
            Ok(adapter) => adapter,
            Err(cause) if cause.is_servers_fault() => return Err(ApiError::internal(cause)),
            Err(cause) => return Err(ApiError::unprocessable(super::advice::explain(&cause))),
        };
        let (needed, limit) = (adapter.bytes() as u64, self.loaded.weights.capacity);
        if needed > limit {
            return Err(ApiError::unprocessable(format!(
                "the adapter takes {} in memory, but this server's --adapter-memory is {}",
                ByteSize(needed),
                ByteSize(limit)
            )));
        }
        Ok(adapter)
    }

    pub(crate) async fn weights(&self, files: &Files) -> Result<Adapter, ApiError> {
        let _noted = self.loaded.users.note_at_end(&files.owner, files.key());
        if let Some(adapter) = self.loaded.weights.get(&files.digest).await {
            return Ok(adapter);
        }
        let _turn = load_turn().await;
        let load = async {
            let started = std::time::Instant::now();
            let (folder, manifest) = (self.data_dir.scratch()?, &files.manifest);
            self.blobs.read_unchecked(manifest, folder.path()).await?;
            // Hashing takes about as long as reading, and the reader is safe on any bytes.
            let (intact, adapter) = tokio::join!(
                Blobs::check(manifest, folder.path()),
                self.read_weights(&files.base, folder.path(), Engine::load_adapter)
            );
            intact?;
            adapter.inspect(|_| self.metering.adapter_loaded(started.elapsed()))
        };
        self.loaded.weights.get_or_load(files.key(), load).await
    }

    /// The inner error is the profiles' fault, and the outer one the server's.
    pub(crate) async fn turns(
        &self,
        recipe: &TurnsRecipe,
    ) -> Result<Result<Turns, TurnsError>, ApiError> {
        Ok(self
            .stored_turns(recipe)
            .await?
            .and_then(Turns::if_compiled))
    }

    /// As [`Self::turns`], for serving what an earlier release accepted.
    pub(crate) async fn stored_turns(
        &self,
        recipe: &TurnsRecipe,
    ) -> Result<Result<Turns, TurnsError>, ApiError> {
        let owner = recipe.adapter.as_ref().map(|(layer, _)| &layer.files.owner);
        let _noted = owner.map(|owner| self.loaded.users.note_at_end(owner, &recipe.digest));
        if let Some((turns, _)) = self.loaded.turns.get(&recipe.digest).await {
            return Ok(turns);
        }
        let _turn = load_turn().await;
        let resolve = async {
            let adapter = match &recipe.adapter {
                Some((layer, profile)) => Some((self.layer(layer).await?, profile.clone())),
                None => None,
            };
            let layer_bytes = adapter.as_ref().map_or(0, |(layer, _)| layer.bytes());
            let turns = self
                .combine_stored(&recipe.base, recipe.deployment.clone(), adapter)
                .await?;
            Ok::<_, ApiError>((turns, TURNS_OVERHEAD_BYTES + recipe.bytes() + layer_bytes))
        };
        let cache = &self.loaded.turns;
        Ok(cache.try_get_with_by_ref(&recipe.digest, resolve).await?.0)
    }

    /// As [`Self::turns`], for a profile that is being typed: it must not push served ones out.
    pub(crate) async fn passing_turns(
        &self,
        recipe: &TurnsRecipe,
    ) -> Result<Result<Turns, TurnsError>, ApiError> {
        let _turn = load_turn().await;
        let adapter = match &recipe.adapter {
            Some((layer, profile)) => Some((self.layer(layer).await?, profile.clone())),
            None => None,
        };
        self.combine(&recipe.base, recipe.deployment.clone(), adapter)
            .await
    }

    /// Runs tenants' templates, on a blocking thread.
    pub(super) async fn combine(
        &self,
        base: &Base,
        deployment: Profile,
        adapter: Option<(AdapterLayer, Profile)>,
    ) -> Result<Result<Turns, TurnsError>, ApiError> {
        let turns = self.combine_stored(base, deployment, adapter).await?;
        Ok(turns.and_then(Turns::if_compiled))
    }

    async fn combine_stored(
        &self,
        base: &Base,
        deployment: Profile,
        adapter: Option<(AdapterLayer, Profile)>,
    ) -> Result<Result<Turns, TurnsError>, ApiError> {
        let base = base.layer.clone();
        let resolve = move || {
            let adapter = adapter.as_ref().map(|(layer, profile)| (layer, profile));
            base.resolve_stored(&deployment, adapter)
        };
        match Lane::Loading.run(resolve).await? {
            Err(cause) if cause.is_servers_fault() => Err(cause.into()),
            turns => Ok(turns),
        }
    }

    pub(super) async fn read_layer(
        &self,
        base: &Base,
        folder: &Path,
        vocab_size: usize,
    ) -> Result<AdapterLayer, ApiError> {
        let (base, folder) = (base.layer.clone(), folder.to_owned());
        let layer = Lane::Loading
            .run(move || base.read_adapter(&folder, vocab_size))
            .await?;
        layer.map_err(|cause| match cause.is_servers_fault() {
            true => cause.into(),
            false => ApiError::unprocessable(cause),
        })
    }

    /// The template and the tokeniser of a stored version.
    pub(super) async fn stored_layer(
        &self,
        base: &Base,
        (version, files): (&Version, &Manifest),
    ) -> Result<AdapterLayer, ApiError> {
        let _turn = load_turn().await;
        self.layer(&LayerRecipe::new(base, version, files)).await
    }

    async fn layer(&self, recipe: &LayerRecipe) -> Result<AdapterLayer, ApiError> {
        let key = recipe.key();
        let _noted = self.loaded.users.note_at_end(&recipe.files.owner, &key);
        let load = async {
            let folder = self.fetch(&recipe.files).await?;
            self.read_layer(&recipe.files.base, folder.path(), recipe.vocab_size)
                .await
        };
        Ok(self.loaded.layers.try_get_with_by_ref(&key, load).await?)
    }

    async fn fetch(&self, files: &Files) -> Result<Scratch, ApiError> {
        let folder = self.data_dir.scratch()?;
        self.blobs.read(&files.manifest, folder.path()).await?;
        Ok(folder)
    }
}
