//! `/tenants/{tenant}/pins`, `…/adapters/{name}/pin`, and `…/versions/{version}/preload`.

use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::adapters::AdapterPath;
use super::{Managed, ManagedTenant};
use crate::api::app::App;
use crate::api::error::ApiError;
use crate::api::http::{Path, Query};
use crate::stores::registry::{Page, PageRequest, RegistryError, VersionId};

#[derive(Serialize, ToSchema)]
pub(super) struct Pin {
    adapter: String,
    pinned_at: i64,
    versions: Vec<i64>,
    /// Those that the replica which answers holds.
    in_memory: Vec<i64>,
}

/// List the pins
#[utoipa::path(
    get, path = "/pins", operation_id = "list_pins", tag = "Releases",
    params(PageRequest),
    responses((status = 200, description = "A page, by adapter", body = Page<Pin>)),
)]
pub(super) async fn list(
    State(app): State<App>,
    tenant: Managed,
    Query(page): Query<PageRequest>,
) -> Result<axum::Json<Page<Pin>>, ApiError> {
    let (app, tenant) = (&app, &tenant);
    let names = page.filtered(
        |page| async move { tenant.registry().pinned_adapters(tenant, &page).await },
        |name| tenant.scope.has_adapter(name).then_some(name),
    );
    let Page { data: names, next } = names.await?;
    let mut data = Vec::new();
    for name in names {
        match find(app, tenant, &name).await {
            // It was deleted just now.
            Err(RegistryError::NotFound { .. }) => {}
            pin => data.extend(pin?),
        }
    }
    Ok(Page { data, next }.into())
}

/// Read an adapter's pin
#[utoipa::path(
    get, path = "/adapters/{name}/pin", operation_id = "get_pin", tag = "Releases",
    responses((status = 200, description = "The pin", body = Pin)),
)]
pub(super) async fn read(
    State(app): State<App>,
    tenant: Managed,
    Path(path): Path<AdapterPath>,
) -> Result<axum::Json<Pin>, ApiError> {
    Ok(describe(&app, &tenant, &path.name).await?.into())
}

/// Keep an adapter in memory
///
/// Every replica keeps its newest version, and each that an alias points to.
#[utoipa::path(
    put, path = "/adapters/{name}/pin", operation_id = "put_pin", tag = "Releases",
    responses(
        (status = 200, description = "The pin", body = Pin),
        (status = 409, description = "It is unloaded, or does not fit in the memory for pins"),
        (status = 422, description = "A version cannot be loaded"),
    ),
)]
pub(super) async fn put(
    State(app): State<App>,
    tenant: Managed,
    Path(path): Path<AdapterPath>,
) -> Result<axum::Json<Pin>, ApiError> {
    app.pins.pin(&tenant.quota, &tenant, &path.name).await?;
    Ok(describe(&app, &tenant, &path.name).await?.into())
}

/// Unpin an adapter
#[utoipa::path(
    delete, path = "/adapters/{name}/pin", operation_id = "delete_pin", tag = "Releases",
    responses((status = 204, description = "Done")),
)]
pub(super) async fn delete(
    tenant: Managed,
    Path(path): Path<AdapterPath>,
) -> Result<StatusCode, ApiError> {
    let registry = tenant.registry();
    registry.set_pinned(&tenant, &path.name, false).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Load a version into memory
///
/// It answers once this replica has loaded the version. The others follow.
#[utoipa::path(
    post, path = "/adapters/{name}/versions/{version}/preload",
    operation_id = "preload_version", tag = "Releases",
    responses(
        (status = 204, description = "Done"),
        (status = 409, description = "The adapter is unloaded"),
        (status = 422, description = "It cannot be loaded"),
    ),
)]
pub(super) async fn preload(
    State(app): State<App>,
    tenant: Managed,
    Path(path): Path<AdapterPath>,
) -> Result<StatusCode, ApiError> {
    let (version, _) = tenant.version(&path.reference()?).await?;
    let (name, number) = (&version.name, version.version);
    let (registry, id) = (tenant.registry(), VersionId::new(&tenant, name, number));
    app.pins.preload(&tenant.quota, &id).await?;
    registry.request_preload(&tenant, name, number).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn describe(app: &App, tenant: &ManagedTenant, name: &str) -> Result<Pin, ApiError> {
    let pin = find(app, tenant, name).await?;
    pin.ok_or_else(|| ApiError::not_found(format!("`{name}` is not pinned")))
}

async fn find(app: &App, tenant: &ManagedTenant, name: &str) -> Result<Option<Pin>, RegistryError> {
    let ids = tenant.registry().versions_in_service(tenant, name).await?;
    let Some(pinned_at) = tenant.registry().pinned_at(tenant, name).await? else {
        return Ok(None);
    };
    Ok(Some(Pin {
        adapter: name.into(),
        pinned_at,
        versions: ids.iter().map(|id| id.version).collect(),
        in_memory: app.pins.in_memory(&ids).await?,
    }))
}
