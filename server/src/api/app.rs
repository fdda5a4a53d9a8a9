//! The state that every route shares.

use std::sync::Arc;

use utoipa_axum::router::OpenApiRouter;

use crate::api::http::ApiError;
use crate::services::adapters::{Loaded, Pins, Sources};
use crate::services::auth::Keys;
use crate::services::bases::{BaseModel, Bases};
use crate::services::metering::Metering;
use crate::services::serving::Selections;
use crate::stores::registry::{Deployment, Registry, Tenant};
use crate::stores::storage::{Blobs, DataDir};

pub(crate) type App = Arc<State>;

/// Routes, together with their description.
pub(crate) type Routes = OpenApiRouter<App>;

pub(crate) struct State {
    pub(crate) bases: Bases,
    pub(crate) registry: Registry,
    pub(crate) blobs: Blobs,
    pub(crate) data_dir: DataDir,
    pub(crate) keys: Keys,
    pub(crate) loaded: Loaded,
    pub(crate) pins: Pins,
    pub(crate) sources: Sources,
    pub(crate) selections: Selections,
    pub(crate) metering: Metering,
}

impl State {
    pub(crate) async fn deployment(
        &self,
        tenant: &Tenant,
        name: &str,
    ) -> Result<Deployment, ApiError> {
        let base = self.bases.deployed_as(name);
        let implicit = base.map(|base| base.implicit_deployment(tenant));
        Ok(self.registry.deployment(tenant, name, implicit).await?)
    }

    /// The deployment through which `/v1` serves `base` and its adapters.
    pub(crate) async fn base_deployment(
        &self,
        tenant: &Tenant,
        base: &BaseModel,
    ) -> Result<Deployment, ApiError> {
        self.deployment(tenant, base.deployment_name()).await
    }
}
