//! Looks models up before any request needs them, since none can be looked up during an outage.

use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use moka::future::Cache;

use super::{Catalog, ModelError, ModelResolver};
use crate::services::quota::Quota;
use crate::stores::registry::{Cached, Registry, Subject, Tenant};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// With a few names each, their lookups fit in the cache.
pub(super) const WATCHED_ADAPTERS: u64 = 4000;

impl ModelResolver {
    /// Notes that this replica has loaded or served `adapter`, which is empty for a base model.
    pub(crate) async fn watch(&self, tenant_id: &str, adapter: &str) {
        let key = (tenant_id.into(), adapter.into());
        let entry = self.watched.entry(key);
        if entry.or_insert(Cached::stale().into()).await.is_fresh() {
            self.has_newly_watched.store(true, SeqCst);
        }
    }

    /// Runs for as long as the server does, and makes one query at a time.
    pub(crate) async fn keep_prefetching(self: &Arc<Self>, quota: Quota) {
        let (registry, mut seen) = (quota.registry(), None);
        loop {
            let changes = Some(registry.change_count());
            if self.has_newly_watched.swap(false, SeqCst) || changes != seen {
                let read = registry.unless_down(self.read_stale(&quota)).await;
                seen = read.ok().and(changes);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn read_stale(self: &Arc<Self>, quota: &Quota) -> Result<(), ModelError> {
        let registry = quota.registry();
        for key in stale_keys(registry, &self.lookups) {
            let read = async {
                let mut catalog = self.catalog_by_id(quota, &key.tenant_id).await?;
                catalog.deployment.clone_from(&key.deployment);
                catalog.lookup(&key.model).await
            };
            if !exists(read.await)? {
                self.lookups.invalidate(&key).await;
            }
        }
        let adapters = &self.watched;
        for key in stale_keys(registry, adapters) {
            let (tenant_id, adapter) = &key;
            let read = async {
                let catalog = self.catalog_by_id(quota, tenant_id).await?;
                for model in catalog.names_for(adapter).await? {
                    exists(catalog.lookup(&model).await)?;
                }
                let tag = Subject::Adapter(adapter).cache_tag(&catalog.tenant);
                Ok(((), vec![tag]))
            };
            if !exists(registry.refresh(adapters, key.clone(), read).await)? {
                adapters.invalidate(&key).await;
            }
        }
        Ok(())
    }

    async fn catalog_by_id(
        self: &Arc<Self>,
        quota: &Quota,
        tenant_id: &str,
    ) -> Result<Catalog, ModelError> {
        let tenant = quota.registry().tenant_by_id(tenant_id).await?;
        let tenant = tenant.ok_or_else(|| Tenant::not_found(tenant_id))?;
        Ok(self.tenant_catalog(quota, tenant))
    }
}

fn stale_keys<K, T>(registry: &Registry, cache: &Cache<K, Arc<Cached<T>>>) -> Vec<K>
where
    K: Clone + Hash + Eq + Send + Sync + 'static,
    T: Send + Sync + 'static,
{
    let entries = cache.iter().filter(|(_, it)| !registry.is_current(it));
    entries.map(|(key, _)| K::clone(&key)).collect()
}

/// Whether the read found something. Only an outage is an error, which is worth a second try.
fn exists<T>(read: Result<T, ModelError>) -> Result<bool, ModelError> {
    match read {
        Err(error) if error.is_outage() => Err(error),
        read => Ok(read.is_ok()),
    }
}

impl Catalog {
    /// Each `model` that means a base model, or a version of `adapter` that is in service.
    async fn names_for(&self, adapter: &str) -> Result<Vec<String>, ModelError> {
        let mut names = vec![String::new()];
        names.extend(self.bases().iter().map(|base| base.name.clone()));
        if !adapter.is_empty() {
            let registry = self.quota.registry();
            let ids = registry.versions_in_service(&self.tenant, adapter).await?;
            let aliases = registry.alias_names(&self.tenant, adapter).await?;
            names.push(adapter.into());
            names.extend(aliases.iter().map(|alias| format!("{adapter}@{alias}")));
            names.extend(ids.iter().map(|id| format!("{adapter}/{}", id.version)));
        }
        Ok(names)
    }
}
