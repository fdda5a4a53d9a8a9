//! Keeps deleted tenants and adapters out of the metrics, whichever replica deleted them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use moka::future::Cache;
use tokio::time::{Instant, timeout_at};

use super::Metering;
use super::account::Model;
use super::series::{OTHER, Owner, Series};
use crate::api::http::ApiError;
use crate::stores::names::AdapterRef;
use crate::stores::registry::{Cached, Registry, Subject};

/// A scrape matters most when the database is slow. What is not settled by then counts as existing.
const PATIENCE: Duration = Duration::from_secs(2);
/// More than there are labels.
const CACHED_ANSWERS: u64 = 2000;

/// By a tenant's id and an adapter's name, which is empty for the tenant itself.
pub(super) struct Existing(Cache<(String, String), Arc<Cached<bool>>>);

impl Existing {
    pub(super) fn new() -> Self {
        Self(crate::stores::lru::with_capacity(CACHED_ANSWERS).build())
    }

    /// It costs a query only after a change to that tenant or adapter.
    async fn has(
        &self,
        registry: &Registry,
        owner: &Owner,
        adapter: &str,
    ) -> Result<bool, ApiError> {
        let read = async {
            let Some(tenant) = registry.tenant_by_id(&owner.id).await? else {
                return Ok((false, Vec::new()));
            };
            let topics =
                [Subject::Tenant, Subject::Adapter(adapter)].map(|it| it.cache_tag(&tenant));
            let exists = matches!(adapter, "" | OTHER)
                || (registry
                    .version(&tenant, &AdapterRef::newest(adapter))
                    .await?)
                    .is_some();
            Ok::<_, ApiError>((exists, topics.into()))
        };
        let key = (owner.id.clone(), adapter.into());
        Ok(registry.get_or_read(&self.0, key, read).await?.value)
    }
}

impl Metering {
    /// By the tenant's name and the model.
    pub(super) async fn existing_series(
        &self,
        registry: &Registry,
    ) -> Vec<(String, Model, Arc<Series>)> {
        let deadline = Instant::now() + PATIENCE;
        // Should two tenants of one name be left, the later has the greater id, and comes last.
        let mut kept = BTreeMap::new();
        for (owner, model, series) in self.series.all() {
            let asked = self.existing.has(registry, &owner, &model.adapter);
            let answer = timeout_at(deadline, asked).await;
            if owner.name != OTHER && matches!(answer, Ok(Ok(false))) {
                drop(series);
                self.series.forget(&owner, &model);
            } else {
                kept.insert((owner.name, model), series);
            }
        }
        let flat = |((tenant, model), series)| (tenant, model, series);
        kept.into_iter().map(flat).collect()
    }
}
