//! `/tenants/{tenant}/keys`, the admin key, and `/whoami`.

use axum::extract::State;
use axum::http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{Managed, ManagedTenant};
use crate::api::app::App;
use crate::api::error::ApiError;
use crate::api::http::{Json, Path, Query};
use crate::services::auth::{self, Access};
use crate::services::context::RequestContext;
use crate::stores::registry::{Grant, Key, Limits, Names, Page, PageRequest, Role, Scope, now};

const MAX_NAME_CHARS: usize = 128;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"name": "Help desk", "role": "infer", "adapters": ["support"]}))]
pub(super) struct NewKey {
    /// Says what it is for. Keys may share a name.
    #[schema(min_length = 1, max_length = 128)]
    name: Option<String>,
    role: Role,
    #[schema(inline)]
    expires_at: Option<Expiry>,
    /// The only adapters that it may touch. By default, those of the key that creates it.
    #[schema(value_type = Option<Vec<String>>, max_items = 1000)]
    adapters: Names,
    /// The only deployments that it may touch. By default, those of the key that creates it.
    #[schema(value_type = Option<Vec<String>>, max_items = 1000)]
    deployments: Names,
}

/// Unix seconds, or an RFC 3339 time.
#[derive(Deserialize, ToSchema)]
#[serde(untagged, from = "Value")]
enum Expiry {
    Seconds(f64),
    Time(String),
}

/// Any other type becomes text that is no time, so its error names both forms.
impl From<Value> for Expiry {
    fn from(value: Value) -> Self {
        let text = || Self::Time(value.as_str().unwrap_or_default().into());
        value.as_f64().map_or_else(text, Self::Seconds)
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct CreatedKey {
    #[serde(flatten)]
    record: Key,
    /// Shown only here.
    key: String,
}

#[derive(Serialize, ToSchema)]
pub(super) struct AdminKey {
    /// Shown only here.
    key: String,
}

#[derive(Deserialize)]
pub(super) struct KeyPath {
    id: String,
}

/// Create a key
///
/// The new key can do nothing that the caller cannot, and for no longer.
#[utoipa::path(
    post, path = "/keys", operation_id = "create_key", tag = "Keys",
    responses((status = 201, description = "The key", body = CreatedKey)),
)]
pub(super) async fn create(
    RequestContext { caller, .. }: RequestContext,
    tenant: Managed,
    Json(body): Json<NewKey>,
) -> Result<(StatusCode, axum::Json<CreatedKey>), ApiError> {
    let name = body.name.as_deref().map(parse_name).transpose()?;
    let scope = Scope::new(body.adapters, body.deployments)?;
    let expires_at = body.expires_at.map(parse_expiry).transpose()?;
    let grant = caller.delegate(Grant {
        role: body.role,
        expires_at,
        scope,
    })?;
    let (registry, key) = (tenant.registry(), auth::new_key());
    let record = registry.create_key(&tenant, name, grant, &key).await?;
    Ok((StatusCode::CREATED, CreatedKey { record, key }.into()))
}

fn parse_name(text: &str) -> Result<String, ApiError> {
    let name = text.trim();
    if (1..=MAX_NAME_CHARS).contains(&name.chars().count()) && !name.contains(char::is_control) {
        return Ok(name.into());
    }
    let message = format!("`name` must be one line of 1 to {MAX_NAME_CHARS} characters, or null");
    Err(ApiError::bad_request(message).param("name"))
}

/// A time in milliseconds lies past the last year that a timestamp holds, so it is refused too.
fn parse_expiry(expiry: Expiry) -> Result<i64, ApiError> {
    let time = match expiry {
        Expiry::Seconds(seconds) => Timestamp::from_second(seconds as i64).ok(),
        Expiry::Time(text) => text.parse().ok(),
    };
    let message = match time {
        Some(time) if time.as_second() > now() => return Ok(time.as_second()),
        Some(time) => format!(
            "`expires_at` is in the past: {time:.0}, and it is now {:.0}",
            Timestamp::now()
        ),
        None => "`expires_at` must be Unix seconds, or a time like `2030-01-31T12:00:00Z`".into(),
    };
    Err(ApiError::bad_request(message).param("expires_at"))
}

/// List keys
///
/// A scoped caller sees only the keys that are no wider than itself.
#[utoipa::path(
    get, path = "/keys", operation_id = "list_keys", tag = "Keys",
    params(PageRequest),
    responses((status = 200, description = "A page, oldest first", body = Page<Key>)),
)]
pub(super) async fn list(
    tenant: Managed,
    Query(page): Query<PageRequest>,
) -> Result<axum::Json<Page<Key>>, ApiError> {
    let tenant = &tenant;
    let keys = page.filtered(
        |page| async move { tenant.registry().keys(tenant, &page).await },
        |key| Some(&key.id).filter(|_| tenant.scope.check_grant(&key.grant).is_ok()),
    );
    Ok(keys.await?.into())
}

/// Read a key, without its secret
#[utoipa::path(
    get, path = "/keys/{id}", operation_id = "get_key", tag = "Keys",
    responses((status = 200, description = "The key", body = Key)),
)]
pub(super) async fn read(
    tenant: Managed,
    Path(KeyPath { id }): Path<KeyPath>,
) -> Result<axum::Json<Key>, ApiError> {
    Ok(find(&tenant, &id).await?.into())
}

/// Revoke a key
#[utoipa::path(
    delete, path = "/keys/{id}", operation_id = "delete_key", tag = "Keys",
    responses((status = 204, description = "Done")),
)]
pub(super) async fn delete(
    State(app): State<App>,
    tenant: Managed,
    Path(KeyPath { id }): Path<KeyPath>,
) -> Result<StatusCode, ApiError> {
    let key = find(&tenant, &id).await?;
    tenant.registry().delete_key(&tenant, &key.id).await?;
    app.blobs.store_revocations(tenant.registry()).await;
    Ok(StatusCode::NO_CONTENT)
}

async fn find(tenant: &ManagedTenant, id: &str) -> Result<Key, ApiError> {
    let key = tenant.registry().key(tenant, id).await?;
    let visible = key.filter(|key| tenant.scope.check_grant(&key.grant).is_ok());
    Ok(visible.ok_or_else(|| Key::not_found(id))?)
}

/// Replace the admin key
///
/// The old one stops working.
#[utoipa::path(
    post, path = "/admin-key/rotate", operation_id = "rotate_admin_key", tag = "Keys",
    responses(
        (status = 200, description = "The new key", body = AdminKey),
        (status = 409, description = "The key comes from `--admin-key`"),
    ),
)]
pub(super) async fn rotate_admin_key(
    State(app): State<App>,
    RequestContext { caller, quota, .. }: RequestContext,
) -> Result<axum::Json<AdminKey>, ApiError> {
    let editor = caller.editor();
    let key = app.authenticator.rotate_admin_key(&quota, &editor).await?;
    app.blobs.store_revocations(quota.registry()).await;
    Ok(AdminKey { key }.into())
}

#[derive(Serialize, ToSchema)]
pub(super) struct Identity {
    id: String,
    tenant: String,
    /// `admin`, `manage` or `infer`.
    role: &'static str,
    expires_at: Option<i64>,
    #[serde(flatten)]
    scope: Scope,
    limits: Limits,
}

/// Describe the caller's own key
///
/// Any key may call this.
#[utoipa::path(
    get, path = "/whoami", operation_id = "whoami", tag = "Keys",
    responses((status = 200, description = "The caller", body = Identity)),
)]
pub(super) async fn whoami(RequestContext { caller, .. }: RequestContext) -> axum::Json<Identity> {
    axum::Json(Identity {
        id: caller.actor.name.to_string(),
        tenant: caller.tenant.name.clone(),
        role: match caller.access {
            Access::Admin => "admin",
            Access::Tenant(role) => role.as_str(),
        },
        expires_at: caller.expires_at,
        scope: Scope::clone(&caller.scope),
        limits: caller.tenant.limits,
    })
}
