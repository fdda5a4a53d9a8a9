//! The services that routes call. A service holds what it uses, and never this.

use std::sync::Arc;

use utoipa_axum::router::OpenApiRouter;

use crate::services::adapters::AdapterLoader;
use crate::services::auth::Authenticator;
use crate::services::bases::Bases;
use crate::services::metering::Metering;
use crate::services::models::ModelResolver;
use crate::services::pins::Pins;
use crate::services::publishing::Publisher;
use crate::services::quota::Quota;
use crate::stores::storage::{Blobs, DataDir};

pub(crate) type App = Arc<AppState>;

/// Routes, together with their description.
pub(crate) type Routes = OpenApiRouter<App>;

pub(crate) struct AppState {
    pub(crate) authenticator: Authenticator,
    pub(crate) bases: Arc<Bases>,
    pub(crate) blobs: Arc<Blobs>,
    pub(crate) data_dir: Arc<DataDir>,
    pub(crate) loader: Arc<AdapterLoader>,
    pub(crate) metering: Arc<Metering>,
    pub(crate) models: Arc<ModelResolver>,
    pub(crate) pins: Pins,
    pub(crate) publisher: Publisher,
    /// For work that has no caller: start-up, prefetching and the probes. A request uses its own.
    pub(crate) server_quota: Quota,
}
