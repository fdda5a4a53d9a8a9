//! Reads selections before any request needs them, since none can be read during an outage.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::http::StatusCode;
use moka::future::Cache;

use super::{Endpoint, SelectionKey, Selections};
use crate::api::app::{App, State};
use crate::api::http::ApiError;
use crate::stores::lru;
use crate::stores::registry::{Cached, Subject, Tenant};

const GLANCE: Duration = Duration::from_millis(250);
/// With a few names each, their selections fit in the cache.
const WATCHED_ADAPTERS: u64 = 4000;

/// The adapters whose every name is kept ready.
pub(super) struct Watched {
    /// By tenant's id and adapter's name. An entry holds until that adapter changes.
    adapters: Cache<(String, String), Arc<Cached<()>>>,
    has_news: AtomicBool,
}

impl Watched {
    pub(super) fn new() -> Self {
        let adapters = lru::with_capacity(WATCHED_ADAPTERS);
        Self {
            adapters: adapters.build(),
            has_news: AtomicBool::new(false),
        }
    }
}

impl Selections {
    /// Notes that this replica has loaded or served `adapter`, which is empty for a base model.
    pub(crate) async fn watch(&self, tenant_id: &str, adapter: &str) {
        let key = (tenant_id.into(), adapter.into());
        let entry = self.watched.adapters.entry(key);
        if entry.or_insert(Cached::stale().into()).await.is_fresh() {
            self.watched.has_news.store(true, SeqCst);
        }
    }
}

/// The task ends with the server. It makes one query at a time.
pub(crate) fn start_reading_ahead(app: &App) {
    tokio::spawn(keep_reading(Arc::downgrade(app)));
}

async fn keep_reading(app: Weak<State>) {
    let mut seen = None;
    while let Some(app) = app.upgrade() {
        let epoch = Some(app.registry.change_count());
        let has_news = app.selections.watched.has_news.swap(false, SeqCst);
        if has_news || epoch != seen {
            let read = app.registry.unless_down(read_what_changed(&app)).await;
            seen = read.ok().and(epoch);
        }
        drop(app);
        tokio::time::sleep(GLANCE).await;
    }
}

async fn read_what_changed(app: &App) -> Result<(), ApiError> {
    let (registry, selections) = (&app.registry, &app.selections);
    for key in outdated(app, &selections.by_model) {
        if !unless_refused(read_again(app, &key).await)? {
            selections.by_model.invalidate(&key).await;
        }
    }
    let adapters = &selections.watched.adapters;
    for key in outdated(app, adapters) {
        let (tenant_id, adapter) = &key;
        let read = async {
            let endpoint = Endpoint::of(app, tenant(app, tenant_id).await?);
            for model in endpoint.names_for(adapter).await? {
                unless_refused(endpoint.selection(&model).await)?;
            }
            Ok::<_, ApiError>((
                (),
                vec![Subject::Adapter(adapter).cache_tag(&endpoint.tenant)],
            ))
        };
        if !unless_refused(registry.refresh(adapters, key.clone(), read).await)? {
            adapters.invalidate(&key).await;
        }
    }
    Ok(())
}

fn outdated<K, T>(app: &App, cache: &Cache<K, Arc<Cached<T>>>) -> Vec<K>
where
    K: Clone + std::hash::Hash + Eq + Send + Sync + 'static,
    T: Send + Sync + 'static,
{
    let entries = cache
        .iter()
        .filter(|(_, kept)| !app.registry.is_current(kept));
    entries.map(|(key, _)| K::clone(&key)).collect()
}

async fn read_again(app: &App, key: &SelectionKey) -> Result<(), ApiError> {
    let endpoint = Endpoint {
        deployment: key.deployment.clone(),
        ..Endpoint::of(app, tenant(app, &key.tenant_id).await?)
    };
    endpoint.selection(&key.model).await.map(drop)
}

async fn tenant(app: &App, id: &str) -> Result<Tenant, ApiError> {
    let found = app.registry.tenant_by_id(id).await?;
    Ok(found.ok_or_else(|| Tenant::not_found(id))?)
}

/// Says whether there was an answer. Only an outage is worth a second try.
fn unless_refused<T>(read: Result<T, ApiError>) -> Result<bool, ApiError> {
    match read {
        Err(cause) if cause.status() == StatusCode::SERVICE_UNAVAILABLE => Err(cause),
        read => Ok(read.is_ok()),
    }
}

impl Endpoint {
    /// Each `model` that selects a base model, or a version of `adapter` that is in service.
    async fn names_for(&self, adapter: &str) -> Result<Vec<String>, ApiError> {
        let mut names = vec![String::new()];
        names.extend(self.app.bases.iter().map(|base| base.name.clone()));
        if !adapter.is_empty() {
            let registry = &self.app.registry;
            let versions = registry.versions_in_service(&self.tenant, adapter).await?;
            let aliases = registry.alias_names(&self.tenant, adapter).await?;
            names.push(adapter.into());
            names.extend(aliases.iter().map(|alias| format!("{adapter}@{alias}")));
            names.extend(
                versions
                    .iter()
                    .map(|id| format!("{adapter}/{}", id.version)),
            );
        }
        Ok(names)
    }
}
