//! `/tenants/{tenant}/deployments`.

use axum::extract::State;
use axum::http::StatusCode;
use loraloom_chat::{Profile, only_object};
use serde::Deserialize;
use utoipa::ToSchema;

use super::Managed;
use super::tagged::Tagged;
use crate::api::app::App;
use crate::api::http::{ApiError, Json, Path, Query};
use crate::services::adapters::{ProcessorRecipe, profile_refusal};
use crate::services::bases::Base;
use crate::stores::names::{AdapterRef, Quoted, check_name};
use crate::stores::registry::{Deployment, Page, PageRequest, Precondition, Tenant, Version, now};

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
            app.registry.deployments(tenant, &page, implicit).await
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
    let deployment = app.deployment(&tenant, &name).await?;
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
    let requested = app.bases.requested(body.base_model.as_deref())?;
    let own_base = app.bases.deployed_as(&name);
    let implicit = own_base.map(|base| base.implicit_deployment(&tenant));
    let base = own_base.unwrap_or(requested);
    if implicit.is_none() {
        check_name("deployment", &name)?;
    } else if body.base_model.is_some() && requested.name != base.name {
        let message = format!(
            "deployment `{name}` always serves base model `{}`; choose another name",
            base.name
        );
        return Err(ApiError::bad_request(message).param("base_model"));
    }
    let mut deployment = Deployment {
        name,
        base_model: base.name.clone(),
        adapter: body.adapter.as_deref().map(parse_adapter).transpose()?,
        profile: body.profile.unwrap_or_default(),
        created_at: now(),
    };
    if let Some(adapter) = &deployment.adapter {
        let allowed = tenant.scope.check_adapter(&adapter.name);
        allowed.map_err(|refusal| ApiError::from(refusal).param("adapter"))?;
    }
    check_servable(&app, &tenant, base, &deployment).await?;
    let is_new = app
        .registry
        .put_deployment(&tenant, &mut deployment, implicit, &precondition)
        .await?;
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
    app.registry
        .delete_deployment(&tenant, &name, implicit, &precondition)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

fn parse_adapter(text: &str) -> Result<AdapterRef, ApiError> {
    AdapterRef::parse(text).ok_or_else(|| {
        let message = format!(
            "`adapter` must be NAME, NAME/VERSION or NAME@ALIAS, but is {}",
            Quoted(text)
        );
        ApiError::bad_request(message).param("adapter")
    })
}

/// The profile must work alone, since a request may name the base model, and with the adapter.
async fn check_servable(
    app: &App,
    tenant: &Tenant,
    base: &Base,
    deployment: &Deployment,
) -> Result<(), ApiError> {
    let alone = ProcessorRecipe::new(base, deployment.profile.clone(), None);
    let processor = app.processor(&alone).await?.map_err(profile_refusal)?;
    base.check_profile(&processor, deployment.profile.clone())
        .await?;
    let Some(reference) = &deployment.adapter else {
        return Ok(());
    };
    let split = app.registry.weighted_versions(tenant, reference).await?;
    if split.is_empty() {
        return Err(ApiError::from(Version::not_found(&reference.to_string())).param("adapter"));
    }
    for (_, version, files) in &split {
        if let Some(mismatch) = deployment.mismatch(version) {
            return Err(ApiError::bad_request(mismatch).param("adapter"));
        }
        let both = ProcessorRecipe::new(base, deployment.profile.clone(), Some((version, files)));
        app.processor(&both).await??;
    }
    Ok(())
}
