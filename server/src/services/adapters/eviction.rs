//! Finds the cache entries of versions that have been deleted or unloaded, on any replica.
//!
//! The caches are keyed by content, which versions and tenants may share. So each version's keys are
//! tracked here, and an entry is evicted with the last version that used it.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, RwLock};

use super::{AdapterLoader, WeightsRecipe};
use crate::stores::registry::{Cached, Registry, RegistryError, Subject, VersionId};

/// The numbers of an adapter's versions that are in service.
type InService = Arc<Cached<Vec<i64>>>;

#[derive(Default)]
pub(super) struct KeysByVersion {
    by_version: RwLock<HashMap<VersionId, UsedKeys>>,
    has_new_keys: AtomicBool,
}

#[derive(Default)]
struct UsedKeys {
    /// Each with whether it is a merge's. A merge is evicted as soon as any of its parts is.
    keys: HashMap<String, bool>,
    /// The registry's last answer that had this version in it. `None` until it has been asked.
    in_service: Option<InService>,
}

/// Records that a version uses a key, when it is dropped. By then the load has ended or has been
/// cancelled, so an entry cannot arrive after its key has been evicted.
pub(super) struct KeyUse<'a> {
    table: &'a KeysByVersion,
    version: &'a VersionId,
    key: &'a str,
    is_merge: bool,
}

impl KeysByVersion {
    pub(super) fn track<'a>(&'a self, version: &'a VersionId, key: &'a str) -> KeyUse<'a> {
        KeyUse {
            table: self,
            version,
            key,
            is_merge: false,
        }
    }

    pub(super) fn track_weights<'a>(&'a self, recipe: &'a WeightsRecipe) -> Vec<KeyUse<'a>> {
        match recipe {
            WeightsRecipe::Version(files) => vec![self.track(&files.version, &files.key)],
            WeightsRecipe::Merge(merge) => Vec::from_iter(merge.parts.iter().map(|part| KeyUse {
                table: self,
                version: &part.files.version,
                key: &merge.key,
                is_merge: true,
            })),
        }
    }
}

impl Drop for KeyUse<'_> {
    fn drop(&mut self) {
        let by_version = &self.table.by_version;
        let is_known = |used: &UsedKeys| used.keys.contains_key(self.key);
        if (by_version.read().unwrap().get(self.version)).is_some_and(is_known) {
            return;
        }
        let mut by_version = by_version.write().unwrap();
        let used = by_version.entry(self.version.clone()).or_default();
        used.keys.insert(self.key.into(), self.is_merge);
        used.in_service = None;
        self.table.has_new_keys.store(true, SeqCst);
    }
}

impl AdapterLoader {
    /// Whether a version has used a new key since the last call.
    pub(in crate::services) fn take_has_new_keys(&self) -> bool {
        self.keys.has_new_keys.swap(false, SeqCst)
    }

    /// Gives the keys that no version in service uses, once. It queries only about the adapters that
    /// have changed, or have used a new key.
    pub(in crate::services) async fn take_unused_keys(
        &self,
        registry: &Registry,
    ) -> Result<Vec<String>, RegistryError> {
        let mut answers = Vec::new();
        for ((tenant_id, adapter), versions) in self.versions_to_check(registry) {
            let read = async {
                let Some(tenant) = registry.tenant_by_id(&tenant_id).await? else {
                    return Ok::<_, RegistryError>(Default::default());
                };
                let subjects = [Subject::Tenant, Subject::Adapter(&adapter)];
                let tags = subjects.map(|subject| subject.cache_tag(&tenant)).into();
                Ok((registry.loaded_versions(&tenant, &adapter).await?, tags))
            };
            let in_service = registry.read_cacheable(read).await?;
            answers.extend(versions.into_iter().map(|id| (id, in_service.clone())));
        }
        Ok(self.forget_versions(answers))
    }

    /// Removes `keys` from whichever cache has them: no two have a key in common.
    pub(in crate::services) async fn evict(&self, keys: &[String]) {
        self.cache.remove(keys).await;
        self.processors.remove(keys).await;
    }

    /// By tenant id and adapter name.
    fn versions_to_check(&self, registry: &Registry) -> HashMap<(String, String), Vec<VersionId>> {
        let mut to_check: HashMap<_, Vec<_>> = HashMap::new();
        for (id, used) in self.keys.by_version.read().unwrap().iter() {
            if !(used.in_service.as_ref()).is_some_and(|answer| registry.is_current(answer)) {
                let adapter = (id.tenant_id.clone(), id.adapter.clone());
                to_check.entry(adapter).or_default().push(id.clone());
            }
        }
        to_check
    }

    /// Forgets the versions that are out of service, and gives the keys that only they used.
    fn forget_versions(&self, answers: Vec<(VersionId, InService)>) -> Vec<String> {
        let mut by_version = self.keys.by_version.write().unwrap();
        let mut unused = HashSet::new();
        for (id, in_service) in answers {
            let Some(mut used) = by_version.remove(&id) else {
                continue;
            };
            if in_service.value.contains(&id.version) {
                // Requests can name any number of merges, so keys that are not cached must go.
                (used.keys).retain(|key, _| self.cache.has(key) || self.processors.has(key));
                used.in_service = Some(in_service);
                by_version.insert(id, used);
            } else {
                unused.extend(used.keys.into_keys());
            }
        }
        if !unused.is_empty() {
            let keys = by_version.values().flat_map(|used| &used.keys);
            for (key, _) in keys.filter(|&(_, is_merge)| !is_merge) {
                unused.remove(key);
            }
        }
        unused.into_iter().collect()
    }
}
