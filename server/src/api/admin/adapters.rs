//! `/tenants/{tenant}/adapters`, apart from uploads.

use axum::body::Bytes;
use axum::extract::State;
use axum::extract::rejection::BytesRejection;
use axum::http::StatusCode;
use loraloom_chat::Profile;
use serde::Deserialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::Managed;
use super::tagged::Tagged;
use crate::api::app::App;
use crate::api::error::ApiError;
use crate::api::http::{Json, Path, Query};
use crate::services::json;
use crate::services::models::ServedVersion;
use crate::services::publishing::profile_fields;
use crate::stores::names::{AdapterRef, parse_version};
use crate::stores::registry::{Page, PageRequest, Precondition, Version};

impl From<ServedVersion> for Tagged<ServedVersion> {
    fn from(served: ServedVersion) -> Self {
        Self(served.version.version.to_string(), served)
    }
}

#[derive(Deserialize)]
pub(super) struct AdapterPath {
    pub(super) name: String,
    version: Option<String>,
}

impl AdapterPath {
    pub(super) fn reference(self) -> Result<AdapterRef, ApiError> {
        let (name, Some(text)) = (&self.name, &self.version) else {
            return Ok(AdapterRef::newest(&self.name));
        };
        let number =
            parse_version(text).ok_or_else(|| Version::not_found(&format!("{name}/{text}")))?;
        Ok(AdapterRef::numbered(name, number))
    }
}

/// List adapters
#[utoipa::path(
    get, path = "/adapters", operation_id = "list_adapters", tag = "Adapters",
    params(PageRequest),
    responses((status = 200, description = "Each adapter's newest version", body = Page<Version>)),
)]
pub(super) async fn list(
    tenant: Managed,
    Query(page): Query<PageRequest>,
) -> Result<axum::Json<Page<Version>>, ApiError> {
    let (registry, tenant) = (tenant.registry(), &tenant);
    let adapters = page.filtered(
        |page| async move { registry.adapters(tenant, &page).await },
        |newest| Some(&newest.name).filter(|name| tenant.scope.has_adapter(name)),
    );
    Ok(adapters.await?.into())
}

/// List an adapter's versions
#[utoipa::path(
    get, path = "/adapters/{name}/versions", operation_id = "list_versions", tag = "Adapters",
    params(PageRequest),
    responses((status = 200, description = "A page, oldest first", body = Page<Version>)),
)]
pub(super) async fn list_versions(
    tenant: Managed,
    Path(path): Path<AdapterPath>,
    Query(page): Query<PageRequest>,
) -> Result<axum::Json<Page<Version>>, ApiError> {
    let (newest, _) = tenant.version(&path.reference()?).await?;
    let versions = tenant.registry().versions(&tenant, &newest.name, &page);
    Ok(versions.await?.into())
}

/// Read an adapter's newest version
#[utoipa::path(
    get, path = "/adapters/{name}", operation_id = "get_adapter", tag = "Adapters",
    responses(
        (status = 200, description = "The version", body = ServedVersion, headers(("ETag" = String))),
    ),
)]
pub(super) async fn read(
    State(app): State<App>,
    tenant: Managed,
    Path(path): Path<AdapterPath>,
) -> Result<Tagged<ServedVersion>, ApiError> {
    let found = tenant.version(&path.reference()?).await?;
    Ok(app
        .models
        .describe(&tenant.quota, &tenant, found)
        .await?
        .into())
}

/// Read a version
///
/// Its `ETag` is the adapter's: the newest version's number.
#[utoipa::path(
    get, path = "/adapters/{name}/versions/{version}",
    operation_id = "get_version", tag = "Adapters",
    responses(
        (status = 200, description = "The version", body = ServedVersion, headers(("ETag" = String))),
    ),
)]
pub(super) async fn read_version(
    State(app): State<App>,
    tenant: Managed,
    Path(path): Path<AdapterPath>,
) -> Result<Tagged<ServedVersion>, ApiError> {
    let found = tenant.version(&path.reference()?).await?;
    let (newest, _) = tenant.version(&AdapterRef::newest(&found.0.name)).await?;
    let body = app.models.describe(&tenant.quota, &tenant, found).await?;
    Ok(Tagged(newest.version.to_string(), body))
}

/// Change an adapter's profile
///
/// Each field replaces that field, and null clears it. The result is a new version that shares the
/// stored files, unless nothing changed.
#[utoipa::path(
    patch, path = "/adapters/{name}", operation_id = "update_adapter", tag = "Adapters",
    params(Precondition),
    request_body(content = Profile, example = json!({"stop": ["END"]})),
    responses(
        (status = 200, description = "The newest version", body = ServedVersion,
         headers(("ETag" = String))),
        (status = 409, description = "This server lacks its base model"),
        (status = 422, description = "The template cannot render, or a stop is only spaces"),
    ),
)]
pub(super) async fn patch(
    State(app): State<App>,
    tenant: Managed,
    Path(path): Path<AdapterPath>,
    precondition: Precondition,
    Json(body): Json<Box<RawValue>>,
) -> Result<Tagged<ServedVersion>, ApiError> {
    let fields = profile_fields("the body", body.get().as_bytes())?;
    let (quota, name) = (&tenant.quota, &path.name);
    let patching = (app.publisher).patch_profile(quota, &tenant, name, &fields, &precondition);
    let (version, processor) = patching.await?;
    Ok(ServedVersion::new(version, &processor).into())
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"version": 1}))]
struct Rollback {
    /// By default, the one before the newest.
    version: Option<i64>,
}

/// Make a copy of an earlier version the newest
///
/// A second rollback goes one step further back.
#[utoipa::path(
    post, path = "/adapters/{name}/rollback", operation_id = "roll_back_adapter", tag = "Adapters",
    params(Precondition),
    request_body = Option<Rollback>,
    responses(
        (status = 200, description = "The newest version", body = ServedVersion,
         headers(("ETag" = String))),
        (status = 409, description = "There is no version to return to"),
    ),
)]
pub(super) async fn roll_back(
    State(app): State<App>,
    tenant: Managed,
    Path(path): Path<AdapterPath>,
    precondition: Precondition,
    body: Result<Bytes, BytesRejection>,
) -> Result<Tagged<ServedVersion>, ApiError> {
    let body = body.map_err(|it| ApiError::new(it.status(), it.body_text()))?;
    let Rollback { version } = match body.trim_ascii() {
        b"" => Rollback::default(),
        text => json::parse_object("the body", text)?,
    };
    let (quota, name) = (&tenant.quota, &path.name);
    let restored = (app.publisher).roll_back(quota, &tenant, name, version, &precondition);
    let served = app.models.describe(quota, &tenant, restored.await?);
    Ok(served.await?.into())
}

/// Delete an adapter, with all of its versions
#[utoipa::path(
    delete, path = "/adapters/{name}", operation_id = "delete_adapter", tag = "Adapters",
    params(Precondition),
    responses(
        (status = 204, description = "Done"),
        (status = 409, description = "An alias or a deployment uses it"),
    ),
)]
pub(super) async fn delete(
    State(app): State<App>,
    tenant: Managed,
    Path(path): Path<AdapterPath>,
    precondition: Precondition,
) -> Result<StatusCode, ApiError> {
    let (quota, reference) = (&tenant.quota, path.reference()?);
    (app.publisher
        .delete(quota, &tenant, &reference, &precondition))
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Delete a version
#[utoipa::path(
    delete, path = "/adapters/{name}/versions/{version}",
    operation_id = "delete_version", tag = "Adapters",
    params(Precondition),
    responses(
        (status = 204, description = "Done"),
        (status = 409, description = "An alias or a deployment uses it"),
    ),
)]
pub(super) async fn delete_version(
    app: State<App>,
    tenant: Managed,
    path: Path<AdapterPath>,
    precondition: Precondition,
) -> Result<StatusCode, ApiError> {
    delete(app, tenant, path, precondition).await
}
