//! Frees the memory of versions that are deleted or unloaded, on whichever replica that was done.
//!
//! The caches are keyed by content, which versions and tenants may share. So each version's keys
//! are noted here, and an entry goes with the last version that used it.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, RwLock};

use crate::api::app::State;
use crate::api::http::ApiError;
use crate::services::memory::return_freed_memory;
use crate::stores::registry::{Cached, Subject, VersionId};

#[derive(Default)]
pub(super) struct Users {
    by_version: RwLock<HashMap<VersionId, Used>>,
    has_news: AtomicBool,
}

#[derive(Default)]
struct Used {
    /// Each with whether it is a merge, which goes with the first of its members.
    keys: HashMap<String, bool>,
    /// The adapter's versions that were in service when this one was last found among them.
    in_service: Option<Arc<Cached<Vec<i64>>>>,
}

/// Notes a key when it is dropped. By then the load has ended or was cancelled, so the note cannot
/// be acted on before its entry exists.
pub(super) struct Note<'a> {
    users: &'a Users,
    version: &'a VersionId,
    key: &'a str,
    is_merge: bool,
}

impl Users {
    pub(super) fn note_at_end<'a>(&'a self, version: &'a VersionId, key: &'a str) -> Note<'a> {
        Note {
            users: self,
            version,
            key,
            is_merge: false,
        }
    }

    pub(super) fn note_merge_at_end<'a>(&'a self, member: &'a VersionId, key: &'a str) -> Note<'a> {
        let mut note = self.note_at_end(member, key);
        note.is_merge = true;
        note
    }

    /// Whether a key has been noted since the last call.
    pub(super) fn take_news(&self) -> bool {
        self.has_news.swap(false, SeqCst)
    }
}

impl Drop for Note<'_> {
    fn drop(&mut self) {
        let by_version = &self.users.by_version;
        let is_known = |used: &Used| used.keys.contains_key(self.key);
        if (by_version.read().unwrap().get(self.version)).is_some_and(is_known) {
            return;
        }
        let mut by_version = by_version.write().unwrap();
        let used = by_version.entry(self.version.clone()).or_default();
        used.keys.insert(self.key.into(), self.is_merge);
        used.in_service = None;
        self.users.has_news.store(true, SeqCst);
    }
}

impl State {
    /// It asks the registry only about adapters that have changed, or have been newly used.
    pub(super) async fn free_unused(&self) -> Result<(), ApiError> {
        let mut answers = Vec::new();
        for ((tenant_id, adapter), versions) in self.versions_in_doubt() {
            let read = async {
                let Some(tenant) = self.registry.tenant_by_id(&tenant_id).await? else {
                    return Ok(Default::default());
                };
                let subjects = [Subject::Tenant, Subject::Adapter(&adapter)];
                let topics = subjects.map(|subject| subject.cache_tag(&tenant)).into();
                let numbers = self.registry.loaded_versions(&tenant, &adapter).await?;
                Ok::<_, ApiError>((numbers, topics))
            };
            let in_service = self.registry.read_cacheable(read).await?;
            answers.extend(versions.into_iter().map(|id| (id, in_service.clone())));
        }
        let unused = self.forget_versions(answers);
        if !unused.is_empty() {
            self.remove_from_memory(&unused).await?;
            tokio::task::spawn_blocking(return_freed_memory).await?;
        }
        Ok(())
    }

    /// By tenant's id and adapter's name.
    fn versions_in_doubt(&self) -> HashMap<(String, String), Vec<VersionId>> {
        let mut in_doubt: HashMap<_, Vec<_>> = HashMap::new();
        for (id, used) in self.loaded.users.by_version.read().unwrap().iter() {
            if !(used.in_service.as_ref()).is_some_and(|answer| self.registry.is_current(answer)) {
                let adapter = (id.tenant_id.clone(), id.adapter.clone());
                in_doubt.entry(adapter).or_default().push(id.clone());
            }
        }
        in_doubt
    }

    /// Gives the keys that only versions which are out of service have used.
    fn forget_versions(&self, answers: Vec<(VersionId, Arc<Cached<Vec<i64>>>)>) -> Vec<String> {
        let mut by_version = self.loaded.users.by_version.write().unwrap();
        let mut unused = HashSet::new();
        for (id, in_service) in answers {
            let Some(mut used) = by_version.remove(&id) else {
                continue;
            };
            if in_service.value.contains(&id.version) {
                // Requests can make up merges without end, and the caches have dropped most.
                used.keys.retain(|key, _| self.loaded.has(key));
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
