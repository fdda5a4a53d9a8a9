//! Keeps this replica's memory in step with the registry's pins and preloads.

use std::collections::{HashMap, HashSet};

use bytesize::ByteSize;
use loraloom_chat::Profile;
use loraloom_engine::Adapter;
use tokio::sync::Mutex;

use super::cache::bytes_of;
use super::{Files, ProcessorRecipe};
use crate::api::app::State;
use crate::api::http::ApiError;
use crate::services::metering::Visit;
use crate::stores::registry::{Editor, VersionId};

/// What this replica has acted on. Its lock also puts changes to the pinned weights in order.
#[derive(Default)]
pub(crate) struct Pins(Mutex<Followed>);

#[derive(Default)]
struct Followed {
    /// `None` if one of them could not be loaded.
    wanted: Option<Vec<VersionId>>,
    held: HashSet<VersionId>,
    preloads: HashSet<(VersionId, i64)>,
}

impl State {
    /// The other half stays for adapters that come and go, so that pins cannot starve a tenant.
    fn pin_budget(&self) -> u64 {
        self.loaded.weights.capacity / 2
    }

    /// Loads a version's weights, template and tokeniser, and gives the weights with their key.
    /// `None` if it is gone or unloaded, or is for a base model that only other replicas serve.
    pub(crate) async fn warm(&self, id: &VersionId) -> Result<Option<(String, Adapter)>, ApiError> {
        match self.load_version(id).await {
            // A delete has taken its blobs meanwhile.
            Err(_) if self.registry.version_by_id(id).await?.is_none() => Ok(None),
            loaded => loaded,
        }
    }

    async fn load_version(&self, id: &VersionId) -> Result<Option<(String, Adapter)>, ApiError> {
        let found = self.registry.version_by_id(id).await?;
        let Some((version, files)) = found.filter(|(version, _)| !version.unloaded) else {
            return Ok(None);
        };
        let Ok(base) = self.bases.serving(&version.name, &version.base_model) else {
            return Ok(None);
        };
        let recipe = ProcessorRecipe::new(base, Profile::default(), Some((&version, &files)));
        // Whether the profile works depends on the deployment, and shows when it serves.
        _ = self.processor(&recipe).await?;
        let weights = Files::weights(base, &version, &files);
        let adapter = self.weights(&weights).await?;
        self.selections.watch(&id.tenant_id, &version.name).await;
        Ok(Some((weights.key().into(), adapter)))
    }

    pub(crate) async fn pin(&self, editor: &Editor, name: &str) -> Result<(), ApiError> {
        // In the tenant's own turns, so that little is left to load under the lock.
        for id in self.registry.versions_in_service(editor, name).await? {
            self.warm(&id).await?;
        }
        Visit::apart(self.pin_if_it_fits(editor, name)).await
    }

    async fn pin_if_it_fits(&self, editor: &Editor, name: &str) -> Result<(), ApiError> {
        let mut followed = self.pins.0.lock().await;
        self.follow_pins(&mut followed).await?;
        let mut pinned = self.loaded.weights.all_pinned();
        let (before, budget) = (bytes_of(&pinned), self.pin_budget());
        for id in self.registry.versions_in_service(editor, name).await? {
            pinned.extend(self.warm(&id).await?);
            if bytes_of(&pinned) > budget {
                return Err(ApiError::conflict(format!(
                    "`{name}` does not fit in the {} that is left for pins, which may take half of \
                     --adapter-memory; unpin another adapter first",
                    ByteSize(budget.saturating_sub(before))
                )));
            }
        }
        self.registry.set_pinned(editor, name, true).await?;
        self.follow_pins(&mut followed).await
    }

    /// Those of `ids` that this replica holds pinned.
    pub(crate) async fn held(&self, ids: &[VersionId]) -> Result<Vec<i64>, ApiError> {
        let mut followed = self.pins.0.lock().await;
        Visit::apart(self.follow_pins(&mut followed)).await?;
        let held = ids.iter().filter(|id| followed.held.contains(id));
        Ok(held.map(|id| id.version).collect())
    }

    /// Takes `keys` out of memory. A pinned adapter that was unloaded may be back in service by now,
    /// with its pin never seen to lapse, so the pins are then followed afresh.
    pub(super) async fn remove_from_memory(&self, keys: &[String]) -> Result<(), ApiError> {
        let mut followed = self.pins.0.lock().await;
        let pinned = self.loaded.weights.all_pinned();
        self.loaded.remove(keys).await;
        if keys.iter().any(|key| pinned.contains_key(key)) {
            followed.wanted = None;
            self.follow_pins(&mut followed).await?;
        }
        Ok(())
    }

    /// Says whether all is done, or this should be tried again later.
    pub(super) async fn follow_pins_and_preloads(&self) -> Result<bool, ApiError> {
        let mut followed = self.pins.0.lock().await;
        self.follow_pins(&mut followed).await?;
        let preloads = self.registry.preloads().await?;
        for request in &preloads {
            if !followed.preloads.contains(request) && self.warm(&request.0).await.is_err() {
                tracing::warn!("cannot preload {}", request.0);
            }
        }
        followed.preloads = preloads.into_iter().collect();
        Ok(followed.wanted.is_some())
    }

    async fn follow_pins(&self, followed: &mut Followed) -> Result<(), ApiError> {
        let wanted = self.registry.pinned_versions().await?;
        if followed.wanted.as_ref() == Some(&wanted) {
            return Ok(());
        }
        let (mut pinned, mut held, mut is_whole) = (HashMap::new(), HashSet::new(), true);
        for id in &wanted {
            let (key, adapter) = match self.warm(id).await {
                Ok(Some(loaded)) => loaded,
                Ok(None) => continue,
                Err(cause) => {
                    tracing::warn!("cannot load the pinned {id}: {cause}");
                    is_whole = false;
                    continue;
                }
            };
            pinned.insert(key.clone(), adapter);
            if bytes_of(&pinned) > self.pin_budget() {
                tracing::warn!("{id} is not pinned here: pins fill half of --adapter-memory");
                pinned.remove(&key);
            } else {
                held.insert(id.clone());
            }
        }
        self.loaded.weights.set_pinned(pinned).await;
        (followed.wanted, followed.held) = (is_whole.then_some(wanted), held);
        Ok(())
    }
}
