//! The weights and chat processor that are in memory.
//!
//! Both are keyed by content, so nothing here is ever stale, and versions that differ only in their
//! profile share one copy of the weights. Concurrent requests join one load.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use bytesize::ByteSize;
use loraloom_chat::{AdapterChatFiles, ChatError, ChatProcessor, Profile};
use loraloom_engine::{Adapter, AdapterError, Engine};
use moka::future::Cache;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::Semaphore;

use super::cache::{WeightsCache, kibibytes};
use super::recipes::{ChatFilesRecipe, Files, ProcessorRecipe};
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
const PROCESSOR_MEMORY: u64 = 256 << 20;
/// A guess at what compiled templates and stop matchers take.
const PROCESSOR_OVERHEAD_BYTES: usize = 64 << 10;
/// A load holds a second copy of its weights for a while, and takes a core from the engine. One
/// tenant never has them all.
const CONCURRENT_LOADS: usize = WEIGHT_READS + 1;
/// A tenant makes one merge at a time, so it never has both.
const LARGE_MERGES: usize = 2;

pub(crate) struct Loaded {
    pub(crate) weights: WeightsCache,
    chat_files: Cache<String, AdapterChatFiles>,
    /// With their bytes. A refusal is kept too: it follows from the recipe, and may be slow to find.
    processors: Cache<String, (Result<ChatProcessor, ChatError>, usize)>,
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
            chat_files: cache(PROCESSOR_MEMORY, |chat_files: &AdapterChatFiles| {
                chat_files.bytes() + 1024
            }),
            processors: cache(PROCESSOR_MEMORY, |(_, bytes)| *bytes),
            loads: Arc::new(Semaphore::new(CONCURRENT_LOADS)),
            large_merges: Arc::new(Semaphore::new(LARGE_MERGES)),
            threads: Arc::new(threads.context("cannot start the threads that load adapters")?),
            users: Users::default(),
        })
    }

    /// No two of the caches have a key in common.
    pub(super) fn has(&self, key: &str) -> bool {
        self.weights.has(key)
            || self.chat_files.contains_key(key)
            || self.processors.contains_key(key)
    }

    pub(super) async fn remove(&self, keys: &[String]) {
        self.weights.remove(keys).await;
        for key in keys {
            self.chat_files.invalidate(key).await;
            self.processors.invalidate(key).await;
        }
        self.chat_files.run_pending_tasks().await;
        self.processors.run_pending_tasks().await;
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
    pub(crate) async fn processor(
        &self,
        recipe: &ProcessorRecipe,
    ) -> Result<Result<ChatProcessor, ChatError>, ApiError> {
        Ok(self
            .stored_processor(recipe)
            .await?
            .and_then(ChatProcessor::if_compiled))
    }

    /// As [`Self::processor`], for serving what an earlier release accepted.
    pub(crate) async fn stored_processor(
        &self,
        recipe: &ProcessorRecipe,
    ) -> Result<Result<ChatProcessor, ChatError>, ApiError> {
        let owner = recipe
            .adapter
            .as_ref()
            .map(|(chat_files, _)| &chat_files.files.owner);
        let _noted = owner.map(|owner| self.loaded.users.note_at_end(owner, &recipe.digest));
        if let Some((processor, _)) = self.loaded.processors.get(&recipe.digest).await {
            return Ok(processor);
        }
        let _turn = load_turn().await;
        let resolve = async {
            let adapter = match &recipe.adapter {
                Some((chat_files, profile)) => {
                    Some((self.chat_files(chat_files).await?, profile.clone()))
                }
                None => None,
            };
            let chat_files_bytes = adapter
                .as_ref()
                .map_or(0, |(chat_files, _)| chat_files.bytes());
            let processor = self
                .combine_stored(&recipe.base, recipe.deployment.clone(), adapter)
                .await?;
            Ok::<_, ApiError>((
                processor,
                PROCESSOR_OVERHEAD_BYTES + recipe.bytes() + chat_files_bytes,
            ))
        };
        let cache = &self.loaded.processors;
        Ok(cache.try_get_with_by_ref(&recipe.digest, resolve).await?.0)
    }

    /// As [`Self::processor`], for a profile that is being typed: it must not push served ones out.
    pub(crate) async fn uncached_processor(
        &self,
        recipe: &ProcessorRecipe,
    ) -> Result<Result<ChatProcessor, ChatError>, ApiError> {
        let _turn = load_turn().await;
        let adapter = match &recipe.adapter {
            Some((chat_files, profile)) => {
                Some((self.chat_files(chat_files).await?, profile.clone()))
            }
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
        adapter: Option<(AdapterChatFiles, Profile)>,
    ) -> Result<Result<ChatProcessor, ChatError>, ApiError> {
        let processor = self.combine_stored(base, deployment, adapter).await?;
        Ok(processor.and_then(ChatProcessor::if_compiled))
    }

    async fn combine_stored(
        &self,
        base: &Base,
        deployment: Profile,
        adapter: Option<(AdapterChatFiles, Profile)>,
    ) -> Result<Result<ChatProcessor, ChatError>, ApiError> {
        let base = base.chat_files.clone();
        let resolve = move || {
            let adapter = adapter
                .as_ref()
                .map(|(chat_files, profile)| (chat_files, profile));
            base.resolve_stored(&deployment, adapter)
        };
        match Lane::Loading.run(resolve).await? {
            Err(cause) if cause.is_servers_fault() => Err(cause.into()),
            processor => Ok(processor),
        }
    }

    pub(super) async fn read_chat_files(
        &self,
        base: &Base,
        folder: &Path,
        vocab_size: usize,
    ) -> Result<AdapterChatFiles, ApiError> {
        let (base, folder) = (base.chat_files.clone(), folder.to_owned());
        let chat_files = Lane::Loading
            .run(move || base.read_adapter(&folder, vocab_size))
            .await?;
        chat_files.map_err(|cause| match cause.is_servers_fault() {
            true => cause.into(),
            false => ApiError::unprocessable(cause),
        })
    }

    /// The template and the tokeniser of a stored version.
    pub(super) async fn stored_chat_files(
        &self,
        base: &Base,
        (version, files): (&Version, &Manifest),
    ) -> Result<AdapterChatFiles, ApiError> {
        let _turn = load_turn().await;
        self.chat_files(&ChatFilesRecipe::new(base, version, files))
            .await
    }

    async fn chat_files(&self, recipe: &ChatFilesRecipe) -> Result<AdapterChatFiles, ApiError> {
        let key = recipe.key();
        let _noted = self.loaded.users.note_at_end(&recipe.files.owner, &key);
        let load = async {
            let folder = self.fetch(&recipe.files).await?;
            self.read_chat_files(&recipe.files.base, folder.path(), recipe.vocab_size)
                .await
        };
        Ok(self
            .loaded
            .chat_files
            .try_get_with_by_ref(&key, load)
            .await?)
    }

    async fn fetch(&self, files: &Files) -> Result<Scratch, ApiError> {
        let folder = self.data_dir.scratch()?;
        self.blobs.read(&files.manifest, folder.path()).await?;
        Ok(folder)
    }
}
