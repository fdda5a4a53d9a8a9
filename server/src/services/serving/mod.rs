//! From a caller, a URL and a `model` to the weights and chat processor that serve the request.
//!
//! Once warm, a request costs a few cache lookups and no query.

mod ahead;
mod merged;
mod models;
mod selection;

use std::sync::Arc;

use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode};
use loraloom_chat::ChatProcessor;
use loraloom_engine::Adapter;
use moka::future::Cache;

use ahead::Watched;
pub(crate) use ahead::start_reading_ahead;
pub(crate) use models::ListedModel;
use selection::{Arm, Selection};

use crate::api::app::App;
use crate::api::http::ApiError;
use crate::services::auth::Caller;
use crate::services::bases::Base;
use crate::services::metering::Meter;
use crate::stores::lru;
use crate::stores::names::AdapterRef;
use crate::stores::registry::{Cached, Deployment, Scope, Tenant};

const ADAPTER_HEADER: HeaderName = HeaderName::from_static("x-loraloom-adapter");

/// A selection holds two profiles, so the cache is bounded by their bytes.
const SELECTION_CACHE_BYTES: u64 = 32 << 20;
const LISTED_MODELS_KEPT: u64 = 100_000;

/// A caller at a deployment.
pub(crate) struct Endpoint {
    app: App,
    tenant: Arc<Tenant>,
    scope: Arc<Scope>,
    /// `None` under `/v1`.
    deployment: Option<String>,
}

/// What serves one request. It keeps its version alive, whatever is uploaded or deleted meanwhile.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) base: Base,
    pub(crate) meter: Meter,
    pub(crate) adapter: Option<Adapter>,
    pub(crate) processor: ChatProcessor,
    /// The reply's `model`.
    pub(crate) model: String,
    /// Names the version, if an adapter serves.
    pub(crate) headers: HeaderMap,
}

impl Target {
    /// The most tokens in a prompt plus its reply.
    pub(crate) fn context(&self) -> usize {
        self.base.engine.info().max_model_len
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct SelectionKey {
    tenant_id: String,
    deployment: Option<String>,
    model: String,
}

pub(crate) struct Selections {
    by_model: Cache<SelectionKey, Arc<Cached<Selection>>>,
    /// The last list of models at each endpoint, which is used only during an outage.
    lists: Cache<SelectionKey, Arc<[ListedModel]>>,
    watched: Watched,
}

impl Selections {
    pub(crate) fn new() -> Self {
        let by_model = lru::with_capacity(SELECTION_CACHE_BYTES).weigher(
            |_, selection: &Arc<Cached<Selection>>| {
                let bytes = (selection.value.arms.iter()).map(|arm| 2048 + arm.processor.bytes());
                u32::try_from(bytes.sum::<usize>()).unwrap_or(u32::MAX)
            },
        );
        let lists = lru::with_capacity(LISTED_MODELS_KEPT)
            .weigher(|_, list: &Arc<[ListedModel]>| list.len() as u32);
        Self {
            by_model: by_model.build(),
            lists: lists.build(),
            watched: Watched::new(),
        }
    }
}

impl FromRequestParts<App> for Endpoint {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, ApiError> {
        let caller = Caller::from_request_parts(parts, app).await?;
        let params = RawPathParams::from_request_parts(parts, app).await;
        let params = params.map_err(|refusal| ApiError::bad_request(refusal.body_text()))?;
        let param = |name| params.iter().find(|&(key, _)| key == name);
        let deployment = param("deployment").map(|(_, value)| value.to_owned());
        if param("tenant").is_some_and(|(_, tenant)| tenant != caller.tenant.name) {
            return Err(Deployment::not_found(&deployment.unwrap_or_default()).into());
        }
        // Under `/v1`, which base model's deployment serves is known only once `model` is.
        let mut implicit = app.bases.iter().map(|base| base.deployment_name());
        let reachable = || implicit.find(|name| caller.scope.has_deployment(name));
        let name = deployment.as_deref().or_else(reachable);
        (caller.scope).check_deployment(name.unwrap_or(app.bases.first().deployment_name()))?;
        Ok(Self {
            app: app.clone(),
            tenant: caller.tenant,
            scope: caller.scope,
            deployment,
        })
    }
}

impl Endpoint {
    /// `tenant` under `/v1`.
    pub(crate) fn of(app: &App, tenant: Tenant) -> Self {
        Self {
            app: app.clone(),
            tenant: Arc::new(tenant),
            scope: Arc::default(),
            deployment: None,
        }
    }

    pub(crate) fn app(&self) -> &App {
        &self.app
    }

    pub(crate) fn is_deployment_url(&self) -> bool {
        self.deployment.is_some()
    }

    pub(crate) async fn resolve(&self, model: Option<&str>) -> Result<Target, ApiError> {
        let model = model.unwrap_or_default();
        let mut selection = self.selection(model).await?;
        loop {
            let arm = self.draw(&selection.value)?;
            let failure = match self.load(&selection.value.model, arm).await {
                Ok(target) => return Ok(target),
                Err(failure) => failure,
            };
            // A delete may have taken the version's blobs since it was selected.
            let (registry, selections) = (&self.app.registry, &self.app.selections.by_model);
            let current = registry
                .refresh(selections, self.key(model), self.read(model))
                .await?;
            if (current.value.arms.iter()).any(|now| now.version == arm.version) {
                return Err(failure);
            }
            selection = current;
        }
    }

    /// The base model that serves where a request names no model.
    pub(crate) async fn base(&self) -> Result<Base, ApiError> {
        let selection = self.selection("").await?;
        let arm = &selection.value.arms[0];
        self.scope.check_deployment(&arm.deployment)?;
        Ok(arm.base.clone())
    }

    pub(crate) async fn has_model(&self, model: &str) -> Result<bool, ApiError> {
        match self.selection(model).await {
            Err(refusal) if refusal.status() == StatusCode::NOT_FOUND => Ok(false),
            found => found.map(|_| true),
        }
    }

    async fn selection(&self, model: &str) -> Result<Arc<Cached<Selection>>, ApiError> {
        // Before any lookup, so that the refusal does not tell whether the adapter exists.
        if !self.scope.is_whole_tenant()
            && self.app.bases.named(model).is_none()
            && let Some(reference) = AdapterRef::of_model(model)
        {
            self.scope.check_adapter(&reference.name)?;
        }
        let (registry, selections) = (&self.app.registry, &self.app.selections.by_model);
        registry
            .get_or_read(selections, self.key(model), self.read(model))
            .await
    }

    fn draw<'a>(&self, selection: &'a Selection) -> Result<&'a Arm, ApiError> {
        let arm = selection.draw();
        self.scope.check_deployment(&arm.deployment)?;
        if let Some((adapter, _)) = &arm.version {
            self.scope.check_adapter(adapter)?;
        }
        Ok(arm)
    }

    fn key(&self, model: &str) -> SelectionKey {
        SelectionKey {
            tenant_id: self.tenant.id.clone(),
            deployment: self.deployment.clone(),
            model: model.into(),
        }
    }

    /// The name that `model` selects, and whether it can chat. This loads no weights.
    pub(crate) async fn preview(&self, model: Option<&str>) -> Result<(String, bool), ApiError> {
        let selection = self.select(model.unwrap_or_default()).await?;
        let processor = self
            .app
            .stored_processor(&selection.draw().processor)
            .await?;
        let can_chat = processor.is_ok_and(|processor| processor.has_template());
        Ok((selection.model.clone(), can_chat))
    }

    async fn load(&self, model: &str, arm: &Arm) -> Result<Target, ApiError> {
        let processor = self.processor(model, arm).await?;
        let adapter = match &arm.weights {
            Some(files) => Some(self.app.weights(files).await?),
            None => None,
        };
        Ok(self.target(model, arm, processor, adapter))
    }

    async fn processor(&self, model: &str, arm: &Arm) -> Result<ChatProcessor, ApiError> {
        self.app
            .stored_processor(&arm.processor)
            .await?
            .map_err(|cause| {
                let message = format!("`{model}` cannot be served on this deployment: {cause}");
                ApiError::bad_request(message).param("model")
            })
    }

    fn meter(&self, arm: &Arm) -> Meter {
        let name = arm.version.as_ref().map(|(name, _)| name.as_str());
        self.app.metering.meter(&self.tenant, &arm.base.name, name)
    }

    fn target(
        &self,
        model: &str,
        arm: &Arm,
        processor: ChatProcessor,
        adapter: Option<Adapter>,
    ) -> Target {
        Target {
            base: arm.base.clone(),
            meter: self.meter(arm),
            adapter,
            processor,
            model: model.into(),
            headers: arm.headers.clone(),
        }
    }
}
