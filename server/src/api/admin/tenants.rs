//! `/tenants`.

use axum::extract::State;
use axum::http::StatusCode;
use loraloom_chat::only_object;
use serde::{Deserialize, Deserializer};
use utoipa::ToSchema;

use crate::api::app::App;
use crate::api::error::ApiError;
use crate::api::http::{Json, Path, Query};
use crate::services::context::RequestContext;
use crate::services::quota::Quota;
use crate::stores::names::check_name;
use crate::stores::registry::{DEFAULT_TENANT, Limits, LimitsPatch, Page, PageRequest, Tenant};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"name": "acme", "limits": {"requests_per_minute": 600}}))]
pub(super) struct NewTenant {
    #[schema(pattern = "^[A-Za-z0-9._-]{1,128}$")]
    name: String,
    #[serde(default, deserialize_with = "only_object")]
    limits: Option<LimitsPatch>,
    /// True gives it the JWTs and the import folders of a purged tenant that had its name.
    trust_name: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"limits": {"tokens_per_minute": 200000, "weight": 2}}))]
pub(super) struct TenantPatch {
    /// Null lifts every limit.
    #[schema(value_type = Option<LimitsPatch>)]
    #[serde(default, deserialize_with = "nullable_object")]
    limits: Option<Option<LimitsPatch>>,
    /// Refuses all of the tenant's keys, and keeps its data.
    suspended: Option<bool>,
    /// Whether the JWTs and the import folders that bear its name are its own.
    trust_name: Option<bool>,
}

/// Tells null, which is `Some(None)`, from a field that is absent.
fn nullable_object<'de, D: Deserializer<'de>>(
    field: D,
) -> Result<Option<Option<LimitsPatch>>, D::Error> {
    only_object(field).map(Some)
}

/// Create a tenant
#[utoipa::path(
    post, path = "/tenants", operation_id = "create_tenant", tag = "Tenants",
    responses(
        (status = 201, description = "The tenant", body = Tenant),
        (status = 409, description = "The name is taken"),
    ),
)]
pub(super) async fn create(
    RequestContext { caller, quota, .. }: RequestContext,
    Json(body): Json<NewTenant>,
) -> Result<(StatusCode, axum::Json<Tenant>), ApiError> {
    let (registry, name) = (quota.registry(), &body.name);
    check_name("tenant", name).map_err(|refusal| ApiError::from(refusal).param("name"))?;
    let limits = body.limits.unwrap_or_default().over(Limits::default())?;
    let creating = registry.create_tenant(name, limits, body.trust_name, caller.actor);
    let taken = || ApiError::conflict(format!("tenant `{name}` already exists"));
    let tenant = creating.await?.ok_or_else(taken)?;
    Ok((StatusCode::CREATED, tenant.into()))
}

/// List tenants
#[utoipa::path(
    get, path = "/tenants", operation_id = "list_tenants", tag = "Tenants",
    params(PageRequest),
    responses((status = 200, description = "A page, by name", body = Page<Tenant>)),
)]
pub(super) async fn list(
    RequestContext { quota, .. }: RequestContext,
    Query(page): Query<PageRequest>,
) -> Result<axum::Json<Page<Tenant>>, ApiError> {
    Ok(quota.registry().tenants(&page).await?.into())
}

/// Read a tenant
#[utoipa::path(
    get, path = "/tenants/{tenant}", operation_id = "get_tenant", tag = "Tenants",
    responses((status = 200, description = "The tenant", body = Tenant)),
)]
pub(super) async fn read(
    RequestContext { quota, .. }: RequestContext,
    Path(name): Path<String>,
) -> Result<axum::Json<Tenant>, ApiError> {
    Ok(find(&quota, &name).await?.into())
}

/// Change a tenant's limits, or suspend it
#[utoipa::path(
    patch, path = "/tenants/{tenant}", operation_id = "update_tenant", tag = "Tenants",
    responses(
        (status = 200, description = "The tenant", body = Tenant),
        (status = 409, description = "Tenant `default` cannot be suspended"),
    ),
)]
pub(super) async fn patch(
    State(app): State<App>,
    RequestContext { caller, quota, .. }: RequestContext,
    Path(name): Path<String>,
    Json(body): Json<TenantPatch>,
) -> Result<axum::Json<Tenant>, ApiError> {
    if body.suspended == Some(true) {
        refuse_for_default(&name, "suspended")?;
    }
    let editor = caller.editor_of(find(&quota, &name).await?);
    let updating = quota.registry().update_tenant(&editor, |tenant| {
        tenant.suspended = body.suspended.unwrap_or(tenant.suspended);
        tenant.trust_name = body.trust_name.unwrap_or(tenant.trust_name);
        tenant.limits = match &body.limits {
            Some(Some(patch)) => patch.over(tenant.limits)?,
            Some(None) => Limits::default(),
            None => tenant.limits,
        };
        Ok(())
    });
    let tenant = updating.await?;
    app.blobs.store_revocations(quota.registry()).await;
    Ok(tenant.into())
}

/// Delete a tenant and all that it owns
#[utoipa::path(
    delete, path = "/tenants/{tenant}", operation_id = "delete_tenant", tag = "Tenants",
    responses(
        (status = 204, description = "Done"),
        (status = 409, description = "Tenant `default` cannot be deleted"),
    ),
)]
pub(super) async fn delete(
    State(app): State<App>,
    RequestContext { caller, quota, .. }: RequestContext,
    Path(name): Path<String>,
) -> Result<StatusCode, ApiError> {
    refuse_for_default(&name, "deleted")?;
    let editor = caller.editor_of(find(&quota, &name).await?);
    quota.registry().delete_tenant(&editor).await?;
    app.blobs.store_revocations(quota.registry()).await;
    app.blobs.collect_purged(quota.registry()).await;
    Ok(StatusCode::NO_CONTENT)
}

fn refuse_for_default(name: &str, action: &str) -> Result<(), ApiError> {
    if name == DEFAULT_TENANT {
        let message =
            format!("tenant `default` cannot be {action}, since the admin key acts as it");
        return Err(ApiError::conflict(message));
    }
    Ok(())
}

async fn find(quota: &Quota, name: &str) -> Result<Tenant, ApiError> {
    let tenant = quota.registry().tenant(name).await?;
    Ok(tenant.ok_or_else(|| Tenant::not_found(name))?)
}
