//! From a request's `model` to the tokeniser and weights that serve it, within the tenant's limits.
//!
//! [`Catalog::resolve`] finds what the name means, [`Catalog::admit`] checks the limits, and only then
//! does [`Catalog::run`] load anything. Once warm, all that costs a few cache lookups and no query.

mod admission;
mod deployments;
mod describe;
mod error;
mod list;
mod lookup;
mod merge;
mod prefetch;
mod preview;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use loraloom_chat::ChatProcessor;
use moka::future::Cache;

pub(crate) use admission::{Admission, ReadyRequest};
pub(crate) use deployments::{DeploymentError, DeploymentSettings};
pub(crate) use describe::ServedVersion;
pub(crate) use error::ModelError;
pub(crate) use list::ListedModel;
use lookup::{Lookup, Variant};
pub(crate) use preview::{Preview, PreviewError, PreviewRequest};

use super::adapters::{AdapterLoader, WeightsRecipe};
use super::bases::{Base, Bases};
use super::context::RequestContext;
use super::metering::Metering;
use super::quota::Quota;
use crate::stores::lru;
use crate::stores::names::AdapterRef;
use crate::stores::registry::{Cached, Scope, Tenant};

/// A lookup holds two profiles for each version, so the cache is bounded by bytes.
const LOOKUP_CACHE_BYTES: u64 = 32 << 20;
const CACHED_LISTED_MODELS: u64 = 100_000;

/// What all callers' [`Catalog`]s share. It also answers what a version, a profile or a deployment
/// would serve, in `describe`, `preview` and `deployments`.
pub(crate) struct ModelResolver {
    bases: Arc<Bases>,
    loader: Arc<AdapterLoader>,
    metering: Arc<Metering>,
    lookups: Cache<LookupKey, Arc<Cached<Lookup>>>,
    /// The last list of models at each URL, which is used only during an outage.
    lists: Cache<LookupKey, Arc<[ListedModel]>>,
    /// The adapters whose every version and alias is kept in `lookups`, by tenant id and name. An
    /// entry is stale if that adapter's names must be read again.
    watched: Cache<(String, String), Arc<Cached<()>>>,
    has_newly_watched: AtomicBool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct LookupKey {
    tenant_id: String,
    deployment: Option<String>,
    model: String,
}

impl ModelResolver {
    pub(crate) fn new(
        bases: Arc<Bases>,
        loader: Arc<AdapterLoader>,
        metering: Arc<Metering>,
    ) -> Self {
        let lookups = lru::with_capacity(LOOKUP_CACHE_BYTES)
            .weigher(|_, lookup: &Arc<Cached<Lookup>>| lookup.value.bytes());
        let lists = lru::with_capacity(CACHED_LISTED_MODELS)
            .weigher(|_, list: &Arc<[ListedModel]>| list.len() as u32);
        Self {
            bases,
            loader,
            metering,
            lookups: lookups.build(),
            lists: lists.build(),
            watched: lru::with_capacity(prefetch::WATCHED_ADAPTERS).build(),
            has_newly_watched: false.into(),
        }
    }

    /// `deployment` is the one in the request's URL, or `None` under `/v1`.
    pub(crate) fn catalog(
        self: &Arc<Self>,
        RequestContext { caller, quota, .. }: RequestContext,
        deployment: Option<String>,
    ) -> Result<Catalog, ModelError> {
        // Under `/v1`, which base model's deployment serves is known only once `model` is.
        let mut implicit = self.bases.iter().map(|base| base.deployment_name());
        let in_scope = || implicit.find(|name| caller.scope.has_deployment(name));
        let name = deployment.as_deref().or_else(in_scope);
        (caller.scope).check_deployment(name.unwrap_or(self.bases.first().deployment_name()))?;
        Ok(Catalog {
            resolver: self.clone(),
            quota,
            tenant: caller.tenant,
            scope: caller.scope,
            deployment,
        })
    }

    /// All that `tenant` can name under `/v1`.
    pub(crate) fn tenant_catalog(self: &Arc<Self>, quota: &Quota, tenant: Tenant) -> Catalog {
        Catalog {
            resolver: self.clone(),
            quota: quota.clone(),
            tenant: Arc::new(tenant),
            scope: Arc::default(),
            deployment: None,
        }
    }
}

/// The models that one caller can name at one URL.
pub(crate) struct Catalog {
    resolver: Arc<ModelResolver>,
    quota: Quota,
    tenant: Arc<Tenant>,
    scope: Arc<Scope>,
    /// `None` under `/v1`.
    deployment: Option<String>,
}

/// What a `model` means for one request. Nothing has been loaded for it.
pub(crate) struct ResolvedModel {
    /// As the request gave it. `None` for a merge.
    requested: Option<String>,
    /// The reply's `model`.
    name: String,
    /// For a merge, its first adapter.
    variant: Arc<Variant>,
    /// `None` for a base model.
    weights: Option<WeightsRecipe>,
    adapter_versions: Vec<String>,
}

impl ResolvedModel {
    fn new(name: &str, variant: Arc<Variant>) -> Self {
        let version = variant.version.as_ref();
        Self {
            requested: None,
            name: name.into(),
            weights: version.map(|version| WeightsRecipe::Version(version.weights.clone())),
            adapter_versions: version.iter().map(ToString::to_string).collect(),
            variant,
        }
    }

    pub(crate) fn base(&self) -> &Base {
        &self.variant.base
    }
}

/// A model whose tokeniser and template are in memory.
#[derive(Clone)]
pub(crate) struct ServedModel {
    pub(crate) base: Base,
    /// The reply's `model`.
    pub(crate) name: String,
    pub(crate) processor: ChatProcessor,
    /// As in `support/3`: none for a base model, and several for a merge.
    pub(crate) adapter_versions: Vec<String>,
}

impl ServedModel {
    /// The most tokens in a prompt plus its reply.
    pub(crate) fn max_model_len(&self) -> usize {
        self.base.engine.info().max_model_len
    }
}

impl Catalog {
    pub(crate) fn bases(&self) -> &Bases {
        &self.resolver.bases
    }

    pub(crate) fn is_deployment_url(&self) -> bool {
        self.deployment.is_some()
    }

    /// With no `model`, the deployment's default adapter serves, or else its base model.
    pub(crate) async fn resolve(&self, model: Option<&str>) -> Result<ResolvedModel, ModelError> {
        let model = model.unwrap_or_default();
        let lookup = self.lookup(model).await?;
        Ok(ResolvedModel {
            requested: Some(model.into()),
            ..ResolvedModel::new(&lookup.value.name, self.pick_variant(&lookup.value)?)
        })
    }

    /// The base model that serves where a request names no model.
    pub(crate) async fn base(&self) -> Result<Base, ModelError> {
        let lookup = self.lookup("").await?;
        let variant = &lookup.value.variants[0];
        self.scope.check_deployment(&variant.deployment)?;
        Ok(variant.base.clone())
    }

    pub(crate) async fn has_model(&self, model: &str) -> Result<bool, ModelError> {
        match self.lookup(model).await {
            Err(error) if error.is_not_found() => Ok(false),
            found => found.map(|_| true),
        }
    }

    async fn lookup(&self, model: &str) -> Result<Arc<Cached<Lookup>>, ModelError> {
        // Before any query, so that the refusal does not tell whether the adapter exists.
        if !self.scope.is_whole_tenant()
            && self.bases().named(model).is_none()
            && let Some(reference) = AdapterRef::of_model(model)
        {
            self.scope.check_adapter(&reference.name)?;
        }
        let (registry, cache) = (self.quota.registry(), &self.resolver.lookups);
        registry
            .get_or_read(cache, self.key(model), self.read(model))
            .await
    }

    fn pick_variant(&self, lookup: &Lookup) -> Result<Arc<Variant>, ModelError> {
        let variant = lookup.pick_variant();
        self.scope.check_deployment(&variant.deployment)?;
        if let Some(adapter) = variant.adapter_name() {
            self.scope.check_adapter(adapter)?;
        }
        Ok(variant.clone())
    }

    fn key(&self, model: &str) -> LookupKey {
        LookupKey {
            tenant_id: self.tenant.id.clone(),
            deployment: self.deployment.clone(),
            model: model.into(),
        }
    }
}
