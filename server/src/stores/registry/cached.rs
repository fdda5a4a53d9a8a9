//! Tells whether an answer that was read from the registry, and cached, is still true.
//!
//! An answer carries the id of the last audit entry at the time of reading, and a tag for each thing
//! that it depends on. It is current until a later entry concerns one of those tags. So other
//! changes cost it nothing, and checking it needs no database.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use moka::future::Cache;

use super::{Registry, RegistryError, Tenant};

/// Past this many changed tags, all are forgotten, and every cached answer is read once more.
const MAX_TAGS: usize = 200_000;

/// A hash of a [`super::Subject`] and its tenant. A collision costs only a needless query.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CacheTag(u64);

impl CacheTag {
    pub(super) fn new(tenant_id: Option<&str>, kind: &str, name: &str) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::default().hash_one((tenant_id, kind, name)))
    }
}

/// An answer, with what [`Registry::is_current`] needs to check it.
pub(crate) struct Cached<T> {
    pub(crate) value: T,
    resets: u64,
    last_audit_id: i64,
    tags: Vec<CacheTag>,
}

impl Cached<()> {
    /// A placeholder that is never current.
    pub(crate) fn stale() -> Self {
        Self {
            value: (),
            resets: u64::MAX,
            last_audit_id: 0,
            tags: Vec::new(),
        }
    }
}

#[derive(Default)]
pub(super) struct Invalidations {
    changes: RwLock<Changes>,
    count: AtomicU64,
}

#[derive(Default)]
struct Changes {
    /// How often the maps have been emptied. An answer from before the last time is not current.
    resets: u64,
    /// The id of the last audit entry about each tag.
    tags: HashMap<CacheTag, i64>,
    /// By the tenant's id: the id of its last update's audit entry, and the tenant after that
    /// update.
    tenants: HashMap<String, (i64, Arc<Tenant>)>,
}

impl Changes {
    fn reset(&mut self) {
        *self = Self {
            resets: self.resets + 1,
            ..Self::default()
        };
    }
}

impl Invalidations {
    fn read(&self) -> RwLockReadGuard<'_, Changes> {
        self.changes.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Changes> {
        self.changes.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Audit entry `id` may come twice, and out of order: once from its commit, and once from a poll.
    ///
    /// `updated_tenant` is set if the entry changed a tenant itself, and did not delete it. It
    /// replaces the tenant in cached answers, so that its keys need not be read again.
    pub(super) fn record(&self, id: i64, tag: CacheTag, updated_tenant: Option<Tenant>) {
        let mut changes = self.write();
        if let Some(tenant) = updated_tenant {
            if (changes.tenants.get(&tenant.id)).is_none_or(|(last, _)| *last < id) {
                (changes.tenants).insert(tenant.id.clone(), (id, Arc::new(tenant)));
            }
        } else {
            let last = changes.tags.entry(tag).or_default();
            *last = id.max(*last);
        }
        if changes.tags.len() + changes.tenants.len() > MAX_TAGS {
            changes.reset();
        }
        self.count.fetch_add(1, Ordering::SeqCst);
    }

    /// Invalidates every answer.
    pub(super) fn reset(&self) {
        self.write().reset();
        self.count.fetch_add(1, Ordering::SeqCst);
    }

    fn is_current<T>(&self, answer: &Cached<T>) -> bool {
        let changes = self.read();
        let unchanged = |tag| (changes.tags.get(tag)).is_none_or(|id| *id <= answer.last_audit_id);
        changes.resets == answer.resets && answer.tags.iter().all(unchanged)
    }
}

impl Registry {
    /// Rises whenever this replica makes a change, or finds another replica's in the audit log.
    pub(crate) fn change_count(&self) -> u64 {
        self.invalidations.count.load(Ordering::SeqCst)
    }

    /// Rises whenever all cached answers are invalidated at once, as after a restore.
    pub(crate) fn cache_resets(&self) -> u64 {
        self.invalidations.read().resets
    }

    pub(crate) fn is_current<T>(&self, answer: &Cached<T>) -> bool {
        self.invalidations.is_current(answer)
    }

    /// The answer in `cache` if it is current. Otherwise it caches that of `read`, which also gives
    /// the tags that its answer depends on.
    ///
    /// An error is not cached, and no caller joins a read that began before it. So whatever any
    /// replica has created is found at once.
    pub(crate) async fn get_or_read<K, T, E: From<RegistryError>>(
        &self,
        cache: &Cache<K, Arc<Cached<T>>>,
        key: K,
        read: impl Future<Output = Result<(T, Vec<CacheTag>), E>>,
    ) -> Result<Arc<Cached<T>>, E>
    where
        K: Hash + Eq + Send + Sync + 'static,
        T: Send + Sync + 'static,
    {
        self.check_grace()?;
        if let Some(answer) = cache.get(&key).await
            && self.is_current(&answer)
        {
            return Ok(answer);
        }
        // Boxed, so that the warm path does not carry the queries' state around.
        Box::pin(self.refresh(cache, key, read)).await
    }

    /// As [`Self::get_or_read`], but it reads even if the cached answer seems current.
    pub(crate) async fn refresh<K, T, E: From<RegistryError>>(
        &self,
        cache: &Cache<K, Arc<Cached<T>>>,
        key: K,
        read: impl Future<Output = Result<(T, Vec<CacheTag>), E>>,
    ) -> Result<Arc<Cached<T>>, E>
    where
        K: Hash + Eq + Send + Sync + 'static,
        T: Send + Sync + 'static,
    {
        let answer = self.read_cacheable(read).await?;
        cache.insert(key, answer.clone()).await;
        Ok(answer)
    }

    /// The answer of `read`, for a caller that keeps it and asks [`Self::is_current`] itself.
    pub(crate) async fn read_cacheable<T, E: From<RegistryError>>(
        &self,
        read: impl Future<Output = Result<(T, Vec<CacheTag>), E>>,
    ) -> Result<Arc<Cached<T>>, E> {
        let reading = async {
            let resets = self.cache_resets();
            let last_audit_id = self.last_audit_id().await?;
            let (value, tags) = read.await?;
            Ok(Arc::new(Cached {
                value,
                resets,
                last_audit_id,
                tags,
            }))
        };
        self.unless_down(reading).await
    }

    /// `tenant`, which was read as part of `answer`, with its present limits and suspension.
    pub(crate) fn current_tenant<T>(
        &self,
        tenant: &Arc<Tenant>,
        answer: &Cached<T>,
    ) -> Arc<Tenant> {
        match self.invalidations.read().tenants.get(&tenant.id) {
            Some((id, newer)) if *id > answer.last_audit_id => newer.clone(),
            _ => tenant.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn adapter(tenant: &str, name: &str) -> CacheTag {
        CacheTag::new(Some(tenant), "adapter", name)
    }

    fn answer(last_audit_id: i64) -> Cached<()> {
        Cached {
            value: (),
            resets: 0,
            last_audit_id,
            tags: vec![adapter("acme", "support")],
        }
    }

    #[test]
    fn only_a_later_change_to_its_own_tag_invalidates_an_answer() {
        let invalidations = Invalidations::default();
        invalidations.record(5, adapter("acme", "support"), None);
        invalidations.record(6, adapter("acme", "sales"), None);
        invalidations.record(7, adapter("rival", "support"), None);
        assert!(invalidations.is_current(&answer(5)));

        invalidations.record(9, adapter("acme", "support"), None);
        invalidations.record(5, adapter("acme", "support"), None);
        assert!(!invalidations.is_current(&answer(8)));
        assert!(invalidations.is_current(&answer(9)));
    }

    #[test]
    fn forgetting_the_tags_invalidates_every_answer() {
        let invalidations = Invalidations::default();
        invalidations.record(2, adapter("acme", "support"), None);
        for number in 0..MAX_TAGS as u64 {
            invalidations.record(3, CacheTag(number), None);
        }
        assert!(invalidations.read().tags.is_empty());
        assert!(!invalidations.is_current(&answer(1)));
    }
}
