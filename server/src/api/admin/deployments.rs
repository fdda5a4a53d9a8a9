//! `/tenants/{tenant}/deployments`.

use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;

use super::Managed;
use super::tagged::Tagged;
use crate::api::app::App;
use crate::api::error::ApiError;
use crate::api::http::{Json, Path, Query};
use crate::services::models::DeploymentSettings;
use crate::stores::registry::{Deployment, Page, PageRequest, Precondition};

#[derive(Deserialize)]
pub(super) struct DeploymentPath {
    name: String,
}

/// List deployments
///
/// The base models' own come first, then the others by name.
#[utoipa::path(
    get, path = "/deployments", operation_id = "list_deployments", tag = "Deployments",
    params(PageRequest),
    responses((status = 200, description = "A page", body = Page<Deployment>)),
)]
pub(super) async fn list(
    State(app): State<App>,
    tenant: Managed,
    Query(page): Query<PageRequest>,
) -> Result<axum::Json<Page<Deployment>>, ApiError> {
    let (app, tenant) = (&app, &tenant);
    let deployments = page.filtered(
        |page| async move {
            let bases = app.bases.iter();
            let implicit = bases.map(|base| base.implicit_deployment(tenant)).collect();
            tenant.registry().deployments(tenant, &page, implicit).await
        },
        |deployment| Some(&deployment.name).filter(|name| tenant.scope.has_deployment(name)),
    );
    Ok(deployments.await?.into())
}

/// Read a deployment
#[utoipa::path(
    get, path = "/deployments/{name}", operation_id = "get_deployment", tag = "Deployments",
    responses(
        (status = 200, description = "The deployment", body = Deployment,
         headers(("ETag" = String))),
    ),
)]
pub(super) async fn read(
    State(app): State<App>,
    tenant: Managed,
    Path(DeploymentPath { name }): Path<DeploymentPath>,
) -> Result<Tagged<Deployment>, ApiError> {
    let registry = tenant.registry();
    let deployment = app.bases.deployment(registry, &tenant, &name).await?;
    Ok(Tagged(deployment.tag(), deployment))
}

/// Create or replace a deployment
#[utoipa::path(
    put, path = "/deployments/{name}", operation_id = "put_deployment", tag = "Deployments",
    params(Precondition),
    responses(
        (status = 200, description = "Replaced", body = Deployment, headers(("ETag" = String))),
        (status = 201, description = "Created", body = Deployment, headers(("ETag" = String))),
        (status = 409, description = "The adapter is unloaded"),
        (status = 422, description = "The template cannot render, or a stop is only spaces"),
    ),
)]
pub(super) async fn put(
    State(app): State<App>,
    tenant: Managed,
    Path(DeploymentPath { name }): Path<DeploymentPath>,
    precondition: Precondition,
    Json(body): Json<DeploymentSettings>,
) -> Result<(StatusCode, Tagged<Deployment>), ApiError> {
    let (models, quota) = (&app.models, &tenant.quota);
    let stored = models.put_deployment(quota, &tenant, name, body, &precondition);
    let (deployment, is_new) = stored.await?;
    let status = match is_new {
        true => StatusCode::CREATED,
        false => StatusCode::OK,
    };
    Ok((status, Tagged(deployment.tag(), deployment)))
}

/// Delete a deployment
///
/// A base model's own cannot go, so deleting it clears what was put.
#[utoipa::path(
    delete, path = "/deployments/{name}", operation_id = "delete_deployment", tag = "Deployments",
    params(Precondition),
    responses((status = 204, description = "Done")),
)]
pub(super) async fn delete(
    State(app): State<App>,
    tenant: Managed,
    Path(DeploymentPath { name }): Path<DeploymentPath>,
    precondition: Precondition,
) -> Result<StatusCode, ApiError> {
    let own_base = app.bases.deployed_as(&name);
    let implicit = own_base.map(|base| base.implicit_deployment(&tenant));
    tenant
        .registry()
        .delete_deployment(&tenant, &name, implicit, &precondition)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
