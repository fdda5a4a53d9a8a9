//! Builds and caches chat processors: a model's tokeniser, template and stops.

use std::path::Path;

use loraloom_chat::{AdapterChatFiles, ChatError, ChatProcessor, Profile};
use moka::future::Cache;

use super::cache::sized_cache;
use super::recipes::ChatFilesRecipe;
use super::{AdapterLoader, LoadError, ProcessorRecipe};
use crate::services::bases::Base;
use crate::services::quota::{Quota, Work};
use crate::stores::digest::Manifest;
use crate::stores::registry::Version;

/// For each of the two caches. It is in addition to the memory for weights.
const CACHE_BYTES: u64 = 256 << 20;
/// A guess at what compiled templates and stop matchers take.
const PROCESSOR_OVERHEAD_BYTES: usize = 64 << 10;

pub(super) struct ProcessorCaches {
    chat_files: Cache<String, AdapterChatFiles>,
    /// With their sizes. A refusal is cached too: it follows from the recipe, and may be slow to find.
    processors: Cache<String, (Result<ChatProcessor, ChatError>, usize)>,
}

impl ProcessorCaches {
    pub(super) fn new() -> Self {
        Self {
            chat_files: sized_cache(CACHE_BYTES, |files: &AdapterChatFiles| files.bytes() + 1024),
            processors: sized_cache(CACHE_BYTES, |(_, bytes)| *bytes),
        }
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.chat_files.contains_key(key) || self.processors.contains_key(key)
    }

    pub(super) async fn remove(&self, keys: &[String]) {
        for key in keys {
            self.chat_files.invalidate(key).await;
            self.processors.invalidate(key).await;
        }
        self.chat_files.run_pending_tasks().await;
        self.processors.run_pending_tasks().await;
    }
}

/// A processor from here may have a template that does not compile, since an earlier release may have
/// stored one. Before storing a profile, call [`ChatProcessor::if_compiled`].
impl AdapterLoader {
    pub(crate) async fn processor(
        &self,
        quota: &Quota,
        recipe: &ProcessorRecipe,
    ) -> Result<ChatProcessor, LoadError> {
        let version = recipe.adapter.as_ref().map(|(it, _)| &it.files.version);
        let _tracked = version.map(|version| self.keys.track(version, &recipe.key));
        let cache = &self.processors.processors;
        if let Some((processor, _)) = cache.get(&recipe.key).await {
            return processor.map_err(LoadError::Profile);
        }
        let _permit = quota.load_permit().await;
        let build = async {
            let adapter = self.adapter_of(quota, recipe).await?;
            let files_bytes = adapter.as_ref().map_or(0, |(files, _)| files.bytes());
            let bytes = PROCESSOR_OVERHEAD_BYTES + recipe.bytes + files_bytes;
            match build_processor(quota, &recipe.base, recipe.deployment.clone(), adapter).await {
                Err(LoadError::Profile(refusal)) => Ok((Err(refusal), bytes)),
                built => built.map(|processor| (Ok(processor), bytes)),
            }
        };
        let (processor, _) = cache.try_get_with_by_ref(&recipe.key, build).await?;
        processor.map_err(LoadError::Profile)
    }

    /// For previews of a profile that is being typed, which must not evict those that serve.
    pub(crate) async fn uncached_processor(
        &self,
        quota: &Quota,
        recipe: &ProcessorRecipe,
    ) -> Result<ChatProcessor, LoadError> {
        let _permit = quota.load_permit().await;
        let adapter = self.adapter_of(quota, recipe).await?;
        build_processor(quota, &recipe.base, recipe.deployment.clone(), adapter).await
    }

    pub(crate) async fn stored_chat_files(
        &self,
        quota: &Quota,
        base: &Base,
        (version, files): (&Version, &Manifest),
    ) -> Result<AdapterChatFiles, LoadError> {
        let _permit = quota.load_permit().await;
        let recipe = ChatFilesRecipe::new(base, version, files);
        self.chat_files(quota, &recipe).await
    }

    async fn adapter_of(
        &self,
        quota: &Quota,
        recipe: &ProcessorRecipe,
    ) -> Result<Option<(AdapterChatFiles, Profile)>, LoadError> {
        Ok(match &recipe.adapter {
            Some((files, profile)) => Some((self.chat_files(quota, files).await?, profile.clone())),
            None => None,
        })
    }

    /// The caller holds a load permit.
    async fn chat_files(
        &self,
        quota: &Quota,
        recipe: &ChatFilesRecipe,
    ) -> Result<AdapterChatFiles, LoadError> {
        let (key, files) = (recipe.key(), &recipe.files);
        let _tracked = self.keys.track(&files.version, &key);
        let load = async {
            let folder = self.data_dir.scratch()?;
            self.blobs
                .read(quota.registry(), &files.manifest, folder.path())
                .await?;
            read_chat_files(quota, &files.base, folder.path(), recipe.vocab_size).await
        };
        let cache = &self.processors.chat_files;
        Ok(cache.try_get_with_by_ref(&key, load).await?)
    }
}

/// Runs the templates on trial conversations, on a blocking thread.
pub(crate) async fn build_processor(
    quota: &Quota,
    base: &Base,
    deployment: Profile,
    adapter: Option<(AdapterChatFiles, Profile)>,
) -> Result<ChatProcessor, LoadError> {
    let base = base.chat_files.clone();
    let build = move || {
        let adapter = adapter.as_ref().map(|(files, profile)| (files, profile));
        base.resolve(&deployment, adapter)
    };
    let built = quota.spawn_blocking(Work::Loading, build).await?;
    built.map_err(|error| LoadError::of_chat(error, LoadError::Profile))
}

pub(crate) async fn read_chat_files(
    quota: &Quota,
    base: &Base,
    folder: &Path,
    vocab_size: usize,
) -> Result<AdapterChatFiles, LoadError> {
    let (base, folder) = (base.chat_files.clone(), folder.to_owned());
    let read = move || base.read_adapter(&folder, vocab_size);
    let files = quota.spawn_blocking(Work::Loading, read).await?;
    files.map_err(|error| LoadError::of_chat(error, LoadError::ChatFiles))
}
