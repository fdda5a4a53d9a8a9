//! Whether something that a cache read from the registry still holds.
//!
//! An answer is stamped with the last audit entry at the time of reading, and with the topics that
//! it depends on. It holds until a later entry concerns one of those. So other changes cost it
//! nothing, and it needs no second look at a database that may have gone down since.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use moka::future::Cache;

use super::{Registry, Tenant};
use crate::api::http::ApiError;

/// Past this many, the record starts afresh and every cached answer is read once more.
const MAX_TOPICS: usize = 200_000;

/// A hash of a [`super::Subject`] and its tenant. A collision costs only a needless query.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Topic(u64);

impl Topic {
    pub(super) fn new(tenant_id: Option<&str>, kind: &str, name: &str) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::default().hash_one((tenant_id, kind, name)))
    }
}

pub(super) enum News {
    Changed(Topic),
    /// A tenant's new limits or suspension, which leave its keys as good as they were.
    Standing(Tenant),
}

impl News {
    /// `standing` is the tenant, if the change was to a tenant itself and did not delete it.
    pub(super) fn new(topic: Topic, standing: Option<Tenant>) -> Self {
        standing.map_or(Self::Changed(topic), Self::Standing)
    }
}

pub(crate) struct Remembered<T> {
    pub(crate) value: T,
    era: u64,
    as_of: i64,
    topics: Vec<Topic>,
}

impl Remembered<()> {
    /// Never holds.
    pub(crate) fn unread() -> Self {
        Self {
            value: (),
            era: u64::MAX,
            as_of: 0,
            topics: Vec::new(),
        }
    }
}

#[derive(Default)]
pub(super) struct Freshness {
    record: RwLock<Record>,
    pub(super) epoch: AtomicU64,
}

/// The numbers are ids of audit entries.
#[derive(Default)]
struct Record {
    /// Rises when the record starts afresh.
    era: u64,
    changed: HashMap<Topic, i64>,
    tenants: HashMap<String, (i64, Arc<Tenant>)>,
}

impl Freshness {
    fn read(&self) -> RwLockReadGuard<'_, Record> {
        self.record.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Record> {
        self.record.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// News may come twice, and out of order: once from a commit, and once from a poll.
    pub(super) fn learn(&self, id: i64, news: News) {
        let mut record = self.write();
        match news {
            News::Changed(topic) => {
                let last = record.changed.entry(topic).or_default();
                *last = id.max(*last);
            }
            News::Standing(tenant) => {
                if (record.tenants.get(&tenant.id)).is_none_or(|(last, _)| *last < id) {
                    (record.tenants).insert(tenant.id.clone(), (id, Arc::new(tenant)));
                }
            }
        }
        if record.changed.len() + record.tenants.len() > MAX_TOPICS {
            record.start_afresh();
        }
        self.epoch.fetch_add(1, Ordering::SeqCst);
    }

    pub(super) fn doubt_everything(&self) {
        self.write().start_afresh();
        self.epoch.fetch_add(1, Ordering::SeqCst);
    }

    fn holds<T>(&self, answer: &Remembered<T>) -> bool {
        let record = self.read();
        let unchanged = |topic| (record.changed.get(topic)).is_none_or(|id| *id <= answer.as_of);
        record.era == answer.era && answer.topics.iter().all(unchanged)
    }
}

impl Record {
    fn start_afresh(&mut self) {
        *self = Self {
            era: self.era + 1,
            ..Self::default()
        };
    }
}

impl Registry {
    /// The answer in `cache` if it still holds, and else that of `read`, with what it depends on.
    ///
    /// A refusal is not kept, and no request joins a read that began before it. So whatever any
    /// replica has created is found at once.
    pub(crate) async fn recall<K, T>(
        &self,
        cache: &Cache<K, Arc<Remembered<T>>>,
        key: K,
        read: impl Future<Output = Result<(T, Vec<Topic>), ApiError>>,
    ) -> Result<Arc<Remembered<T>>, ApiError>
    where
        K: Hash + Eq + Send + Sync + 'static,
        T: Send + Sync + 'static,
    {
        self.check_grace()?;
        if let Some(answer) = cache.get(&key).await
            && self.freshness.holds(&answer)
        {
            return Ok(answer);
        }
        // Boxed, so that the warm path does not carry the queries' state around.
        Box::pin(self.reread(cache, key, read)).await
    }

    /// Rises whenever nothing that was read before can be trusted, as after a restore.
    pub(crate) fn era(&self) -> u64 {
        self.freshness.read().era
    }

    pub(crate) fn holds<T>(&self, answer: &Remembered<T>) -> bool {
        self.freshness.holds(answer)
    }

    /// As [`Self::recall`], for an answer that has proved wrong before the news of why has come.
    pub(crate) async fn reread<K, T>(
        &self,
        cache: &Cache<K, Arc<Remembered<T>>>,
        key: K,
        read: impl Future<Output = Result<(T, Vec<Topic>), ApiError>>,
    ) -> Result<Arc<Remembered<T>>, ApiError>
    where
        K: Hash + Eq + Send + Sync + 'static,
        T: Send + Sync + 'static,
    {
        let answer = self.remember(read).await?;
        cache.insert(key, answer.clone()).await;
        Ok(answer)
    }

    /// The answer of `read`, stamped so that [`Self::holds`] can tell when it ends.
    pub(crate) async fn remember<T>(
        &self,
        read: impl Future<Output = Result<(T, Vec<Topic>), ApiError>>,
    ) -> Result<Arc<Remembered<T>>, ApiError> {
        let stamped = async {
            let era = self.freshness.read().era;
            let as_of = sqlx::query_scalar("SELECT last_id FROM audit_clock");
            let as_of = as_of.fetch_one(&mut *self.connection().await?).await?;
            let (value, topics) = read.await?;
            Ok(Arc::new(Remembered {
                value,
                era,
                as_of,
                topics,
            }))
        };
        self.unless_down(stamped).await
    }

    /// `tenant`, which was read as part of `answer`, with its present limits and suspension.
    pub(crate) fn standing<T>(&self, tenant: &Arc<Tenant>, answer: &Remembered<T>) -> Arc<Tenant> {
        match self.freshness.read().tenants.get(&tenant.id) {
            Some((id, newer)) if *id > answer.as_of => newer.clone(),
            _ => tenant.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn adapter(tenant: &str, name: &str) -> Topic {
        Topic::new(Some(tenant), "adapter", name)
    }

    fn answer(as_of: i64) -> Remembered<()> {
        Remembered {
            value: (),
            era: 0,
            as_of,
            topics: vec![adapter("acme", "support")],
        }
    }

    #[test]
    fn only_a_later_change_to_its_own_topic_ends_an_answer() {
        let freshness = Freshness::default();
        freshness.learn(5, News::Changed(adapter("acme", "support")));
        freshness.learn(6, News::Changed(adapter("acme", "sales")));
        freshness.learn(7, News::Changed(adapter("rival", "support")));
        assert!(freshness.holds(&answer(5)));

        freshness.learn(9, News::Changed(adapter("acme", "support")));
        freshness.learn(5, News::Changed(adapter("acme", "support")));
        assert!(!freshness.holds(&answer(8)));
        assert!(freshness.holds(&answer(9)));
    }

    #[test]
    fn a_full_record_forgets_no_change() {
        let freshness = Freshness::default();
        freshness.learn(2, News::Changed(adapter("acme", "support")));
        for number in 0..MAX_TOPICS as u64 {
            freshness.learn(3, News::Changed(Topic(number)));
        }
        assert!(freshness.read().changed.is_empty());
        assert!(!freshness.holds(&answer(1)));
    }
}
