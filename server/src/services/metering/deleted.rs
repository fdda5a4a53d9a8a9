//! Keeps deleted tenants and adapters out of the metrics, whichever replica deleted them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use moka::future::Cache;
use tokio::time::{Instant, timeout_at};

use super::Metering;
use super::series::{ModelLabel, OTHER, Series};
use crate::stores::names::AdapterRef;
use crate::stores::registry::{Cached, Registry, RegistryError, Subject};

/// A scrape must work when the database is slow. What is not known by then counts as existing.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// More than the tenants and adapters that can have labels of their own.
pub(super) const CACHED_ANSWERS: u64 = 2000;

/// By a tenant's id and an adapter's name, which is empty for the tenant itself.
pub(super) type ExistenceCache = Cache<(String, String), Arc<Cached<bool>>>;

impl Metering {
    /// It costs a query only after a change to that tenant or adapter.
    async fn exists(
        &self,
        registry: &Registry,
        tenant_id: &str,
        adapter: &str,
    ) -> Result<bool, RegistryError> {
        let read = async {
            let Some(tenant) = registry.tenant_by_id(tenant_id).await? else {
                return Ok::<_, RegistryError>((false, Vec::new()));
            };
            let tags = [Subject::Tenant, Subject::Adapter(adapter)].map(|it| it.cache_tag(&tenant));
            let newest = AdapterRef::newest(adapter);
            let exists = matches!(adapter, "" | OTHER)
                || registry.version(&tenant, &newest).await?.is_some();
            Ok((exists, tags.into()))
        };
        let key = (tenant_id.into(), adapter.into());
        Ok(registry
            .get_or_read(&self.existence, key, read)
            .await?
            .value)
    }

    /// By the tenant's name and the model. It frees the labels of those that have been deleted.
    pub(super) async fn existing_series(
        &self,
        registry: &Registry,
    ) -> BTreeMap<(String, ModelLabel), Arc<Series>> {
        let deadline = Instant::now() + LOOKUP_TIMEOUT;
        // Of two tenants with one name, the newer has the greater id, so it is inserted last.
        let mut existing = BTreeMap::new();
        for (tenant, model, series) in self.series.all() {
            let lookup = self.exists(registry, &tenant.id, &model.adapter);
            let exists = timeout_at(deadline, lookup).await;
            if tenant.name != OTHER && matches!(exists, Ok(Ok(false))) {
                drop(series);
                self.series.forget(&tenant, &model);
            } else {
                existing.insert((tenant.name, model), series);
            }
        }
        existing
    }
}
