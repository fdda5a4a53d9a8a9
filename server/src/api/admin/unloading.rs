//! `/tenants/{tenant}/adapters/{name}/unload` and `…/load`.

use axum::extract::State;

use super::adapters::AdapterPath;
use super::tagged::Tagged;
use super::{Managed, ManagedTenant};
use crate::api::app::App;
use crate::api::error::ApiError;
use crate::api::http::Path;
use crate::services::models::ServedVersion;
use crate::stores::names::AdapterRef;
use crate::stores::registry::{LoadAction, Precondition};

/// Take an adapter out of service
///
/// Its names answer 404 and its memory is freed. All of its versions stay.
#[utoipa::path(
    post, path = "/adapters/{name}/unload", operation_id = "unload_adapter", tag = "Adapters",
    params(Precondition),
    responses(
        (status = 200, description = "The newest version", body = ServedVersion,
         headers(("ETag" = String))),
        (status = 409, description = "An alias or a deployment uses it"),
    ),
)]
pub(super) async fn unload(
    State(app): State<App>,
    tenant: Managed,
    Path(path): Path<AdapterPath>,
    precondition: Precondition,
) -> Result<Tagged<ServedVersion>, ApiError> {
    set_loaded(&app, &tenant, &path.name, LoadAction::Unload, &precondition).await
}

/// Put an unloaded adapter back in service
#[utoipa::path(
    post, path = "/adapters/{name}/load", operation_id = "load_adapter", tag = "Adapters",
    params(Precondition),
    responses(
        (status = 200, description = "The newest version", body = ServedVersion,
         headers(("ETag" = String))),
    ),
)]
pub(super) async fn load(
    State(app): State<App>,
    tenant: Managed,
    Path(path): Path<AdapterPath>,
    precondition: Precondition,
) -> Result<Tagged<ServedVersion>, ApiError> {
    set_loaded(&app, &tenant, &path.name, LoadAction::Load, &precondition).await
}

async fn set_loaded(
    app: &App,
    tenant: &ManagedTenant,
    name: &str,
    action: LoadAction,
    precondition: &Precondition,
) -> Result<Tagged<ServedVersion>, ApiError> {
    let (publisher, quota) = (&app.publisher, &tenant.quota);
    (publisher.set_loaded(quota, tenant, name, action, precondition)).await?;
    let newest = tenant.version(&AdapterRef::newest(name)).await?;
    Ok(app.models.describe(quota, tenant, newest).await?.into())
}
