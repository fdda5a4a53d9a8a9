//! Keeps this replica's memory in step with the registry: pinned and preloaded versions are loaded,
//! and deleted and unloaded ones are evicted.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use loraloom_chat::Profile;
use loraloom_engine::Adapter;
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::adapters::{
    AdapterFiles, AdapterLoader, LoadError, PinnedWeights, ProcessorRecipe, WeightsRecipe,
};
use super::bases::Bases;
use super::memory::return_freed_memory;
use super::models::ModelResolver;
use super::quota::Quota;
use crate::stores::registry::{Editor, Registry, RegistryError, VersionId};

const PIN_POLL_INTERVAL: Duration = Duration::from_millis(100);
const EVICTION_POLL_INTERVAL: Duration = Duration::from_millis(250);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(crate) enum PinError {
    #[error(
        "`{adapter}` does not fit in the {free} that is left for pins, which may take half of \
         --adapter-memory; unpin another adapter first"
    )]
    DoesNotFit { adapter: String, free: ByteSize },
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Registry(#[from] RegistryError),
}

pub(crate) struct Pins {
    bases: Arc<Bases>,
    loader: Arc<AdapterLoader>,
    models: Arc<ModelResolver>,
    /// For the background, and for all that is done under the lock of `applied`.
    quota: Quota,
    /// Its lock also puts changes to the pinned weights in order.
    applied: Mutex<Applied>,
}

/// The registry's pins and preloads, as this replica last acted on them.
#[derive(Default)]
struct Applied {
    /// `None` if one of them could not be loaded, so that they must be applied again.
    pins: Option<Vec<VersionId>>,
    /// Those of `pins` that fit.
    in_memory: HashSet<VersionId>,
    /// Each with the time at which it was asked for.
    preloads: HashSet<(VersionId, i64)>,
}

impl Pins {
    pub(crate) fn new(
        registry: &Registry,
        bases: Arc<Bases>,
        loader: Arc<AdapterLoader>,
        models: Arc<ModelResolver>,
    ) -> Self {
        Self {
            bases,
            loader,
            models,
            quota: Quota::new(registry),
            applied: Mutex::default(),
        }
    }

    /// The other half is for adapters that are not pinned, so that pins cannot starve a tenant.
    fn budget(&self) -> u64 {
        self.loader.cache.capacity / 2
    }

    /// Loads a version's weights, template and tokeniser, and gives the weights with their key.
    /// `None` if it is deleted or unloaded, or is for a base model that only other replicas serve.
    pub(crate) async fn preload(
        &self,
        quota: &Quota,
        id: &VersionId,
    ) -> Result<Option<(String, Adapter)>, PinError> {
        match self.load(quota, id).await {
            // It was deleted while it was being loaded.
            Err(_) if quota.registry().version_by_id(id).await?.is_none() => Ok(None),
            loaded => loaded,
        }
    }

    async fn load(
        &self,
        quota: &Quota,
        id: &VersionId,
    ) -> Result<Option<(String, Adapter)>, PinError> {
        let found = quota.registry().version_by_id(id).await?;
        let Some((version, files)) = found.filter(|(version, _)| !version.unloaded) else {
            return Ok(None);
        };
        let Ok(base) = self.bases.serving(&version.name, &version.base_model) else {
            return Ok(None);
        };
        let recipe = ProcessorRecipe::new(base, Profile::default(), Some((&version, &files)));
        match self.loader.processor(quota, &recipe).await {
            // Whether the profile works depends on the deployment, and shows when it serves.
            Ok(_) | Err(LoadError::Profile(_)) => {}
            Err(error) => return Err(error.into()),
        }
        let recipe = WeightsRecipe::Version(AdapterFiles::weights(base, &version, &files).into());
        let weights = self.loader.weights(quota, &recipe).await?;
        self.models.watch(&id.tenant_id, &version.name).await;
        Ok(Some((recipe.key().into(), weights.adapter)))
    }

    pub(crate) async fn pin(
        &self,
        quota: &Quota,
        editor: &Editor,
        name: &str,
    ) -> Result<(), PinError> {
        // On the caller's quota, so that little is left to load under the lock.
        for id in quota.registry().versions_in_service(editor, name).await? {
            self.preload(quota, &id).await?;
        }
        let (mut applied, registry) = (self.applied.lock().await, self.quota.registry());
        self.apply_pins(&mut applied).await?;
        let mut pinned = self.loader.cache.pinned();
        let free = ByteSize(self.budget().saturating_sub(pinned.bytes()));
        for id in registry.versions_in_service(editor, name).await? {
            pinned.0.extend(self.preload(&self.quota, &id).await?);
            if pinned.bytes() > self.budget() {
                let adapter = name.into();
                return Err(PinError::DoesNotFit { adapter, free });
            }
        }
        registry.set_pinned(editor, name, true).await?;
        Ok(self.apply_pins(&mut applied).await?)
    }

    /// The numbers of those of `ids` that are pinned in this replica's memory.
    pub(crate) async fn in_memory(&self, ids: &[VersionId]) -> Result<Vec<i64>, RegistryError> {
        let mut applied = self.applied.lock().await;
        self.apply_pins(&mut applied).await?;
        let in_memory = ids.iter().filter(|id| applied.in_memory.contains(id));
        Ok(in_memory.map(|id| id.version).collect())
    }

    /// Runs for as long as the server does.
    pub(crate) async fn follow_registry(&self) {
        tokio::join!(self.keep_loading(), self.keep_evicting());
    }

    async fn keep_loading(&self) {
        let (mut seen, mut retry_at) = (None, None);
        loop {
            let changes = Some(self.quota.registry().change_count());
            if changes != seen || retry_at.is_some_and(|at| at <= Instant::now()) {
                let is_done = self.apply_pins_and_preloads().await.unwrap_or(false);
                seen = changes;
                retry_at = (!is_done).then(|| Instant::now() + RETRY_INTERVAL);
            }
            sleep(PIN_POLL_INTERVAL).await;
        }
    }

    async fn keep_evicting(&self) {
        let mut seen = None;
        loop {
            let changes = Some(self.quota.registry().change_count());
            if self.loader.take_has_new_keys() || changes != seen {
                seen = self.evict_unused().await.ok().and(changes);
            }
            sleep(seen.map_or(RETRY_INTERVAL, |_| EVICTION_POLL_INTERVAL)).await;
        }
    }

    async fn evict_unused(&self) -> Result<(), RegistryError> {
        let unused = self.loader.take_unused_keys(self.quota.registry()).await?;
        if unused.is_empty() {
            return Ok(());
        }
        let mut applied = self.applied.lock().await;
        let pinned = self.loader.cache.pinned();
        self.loader.evict(&unused).await;
        // A pinned adapter that was unloaded may be back in service already. Its pin would then
        // look unchanged, though its weights have just been evicted.
        if unused.iter().any(|key| pinned.0.contains_key(key)) {
            applied.pins = None;
            self.apply_pins(&mut applied).await?;
        }
        drop((applied, pinned));
        _ = tokio::task::spawn_blocking(return_freed_memory).await;
        Ok(())
    }

    /// Says whether every pinned version could be loaded.
    async fn apply_pins_and_preloads(&self) -> Result<bool, RegistryError> {
        let mut applied = self.applied.lock().await;
        self.apply_pins(&mut applied).await?;
        let preloads = self.quota.registry().preloads().await?;
        for preload @ (id, _) in &preloads {
            if !applied.preloads.contains(preload) && self.preload(&self.quota, id).await.is_err() {
                tracing::warn!("cannot preload {id}");
            }
        }
        applied.preloads = preloads.into_iter().collect();
        Ok(applied.pins.is_some())
    }

    async fn apply_pins(&self, applied: &mut Applied) -> Result<(), RegistryError> {
        let pins = self.quota.registry().pinned_versions().await?;
        if applied.pins.as_ref() == Some(&pins) {
            return Ok(());
        }
        let (mut pinned, mut in_memory) = (PinnedWeights::default(), HashSet::new());
        let mut all_loaded = true;
        for id in &pins {
            let (key, adapter) = match self.preload(&self.quota, id).await {
                Ok(Some(loaded)) => loaded,
                Ok(None) => continue,
                Err(cause) => {
                    tracing::warn!("cannot load the pinned {id}: {cause}");
                    all_loaded = false;
                    continue;
                }
            };
            pinned.0.insert(key.clone(), adapter);
            if pinned.bytes() > self.budget() {
                tracing::warn!("{id} is not pinned here: pins fill half of --adapter-memory");
                pinned.0.remove(&key);
            } else {
                in_memory.insert(id.clone());
            }
        }
        self.loader.cache.set_pinned(pinned).await;
        (applied.pins, applied.in_memory) = (all_loaded.then_some(pins), in_memory);
        Ok(())
    }
}
