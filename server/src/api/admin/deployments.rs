//! `/tenants/{tenant}/deployments`.

use axum::extract::State;
use axum::http::StatusCode;
use loraloom_chat::{Profile, only_object};
use serde::Deserialize;
use utoipa::ToSchema;

use super::Managed;
use super::tagged::Tagged;
use crate::api::app::App;
use crate::api::error::ApiError;
use crate::api::http::{Json, Path, Query};
use crate::services::deployments::NewDeployment;
use crate::stores::registry::{Deployment, Page, PageRequest, Precondition};

#[derive(Deserialize)]
pub(super) struct DeploymentPath {
    name: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = DeploymentSettings)]
#[schema(example = json!({"adapter": "support", "profile": {"stop": ["END"]}}))]
pub(super) struct DeploymentBody {
    /// By default, the server's first.
    base_model: Option<String>,
    /// `NAME`, `NAME/VERSION` or `NAME@ALIAS`. It serves the requests that name no model.
    adapter: Option<String>,
    #[serde(default, deserialize_with = "only_object")]
    profile: Option<Profile>,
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
            let implicit = app
                .bases
                .iter()
                .map(|base| base.implicit_deployment(tenant));
            let implicit = implicit.collect();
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
    let deployment = app
        .bases
        .deployment(tenant.registry(), &tenant, &name)
        .await?;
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
    Json(body): Json<DeploymentBody>,
) -> Result<(StatusCode, Tagged<Deployment>), ApiError> {
    let new = NewDeployment {
        name,
        base_model: body.base_model,
        adapter: body.adapter,
        profile: body.profile.unwrap_or_default(),
    };
    let stored = new.store(
        &app.bases,
        &app.loader,
        &tenant.quota,
        &tenant,
        &precondition,
    );
    let (deployment, is_new) = stored.await?;
    let status = if is_new {
        StatusCode::CREATED
    } else {
        StatusCode::OK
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
