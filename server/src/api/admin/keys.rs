//! `/tenants/{tenant}/keys`, the admin key, and `/whoami`.

use axum::extract::State;
use axum::http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::Managed;
use crate::api::app::App;
use crate::api::http::{ApiError, Json, Path, Query};
use crate::services::auth::{self, Access, Caller};
use crate::stores::digest;
use crate::stores::registry::{
    Editor, Grant, Key, Limits, Names, Page, PageRequest, Role, Scope, now,
};

const MAX_NAME_CHARS: usize = 128;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"name": "Help desk", "role": "infer", "adapters": ["support"]}))]
pub(super) struct NewKey {
    /// Says what it is for. Keys may share a name.
    #[schema(min_length = 1, max_length = 128)]
    name: Option<String>,
    role: Role,
    #[schema(value_type = Option<Expiry>, inline)]
    expires_at: Option<Value>,
    /// The only adapters that it may touch. By default, those of the key that creates it.
    #[schema(value_type = Option<Vec<String>>, max_items = 1000)]
    adapters: Names,
    /// The only deployments that it may touch. By default, those of the key that creates it.
    #[schema(value_type = Option<Vec<String>>, max_items = 1000)]
    deployments: Names,
}

/// Unix seconds, or an RFC 3339 time.
#[derive(ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it describes what `parse_expiry` reads")]
enum Expiry {
    Seconds(f64),
    Time(String),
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
    State(app): State<App>,
    caller: Caller,
    tenant: Managed,
    Json(body): Json<NewKey>,
) -> Result<(StatusCode, axum::Json<CreatedKey>), ApiError> {
    let name = body.name.as_deref().map(parse_name).transpose()?;
    let scope = Scope::new(body.adapters, body.deployments)?;
    let expires_at = body.expires_at.as_ref().map(parse_expiry).transpose()?;
    if let Some((asked, own)) = expires_at.zip(caller.expires_at)
        && asked > own
    {
        let own = Timestamp::from_second(own).map_err(ApiError::internal)?;
        let message = format!("a new key cannot outlast this one, which expires at {own}");
        return Err(ApiError::forbidden(message).param("expires_at"));
    }
    let grant = Grant {
        role: body.role,
        expires_at: expires_at.or(caller.expires_at),
        scope: caller.scope.narrowed_to(scope)?,
    };
    caller.scope.check_grant(&grant)?;
    let key = auth::new_key();
    let record = app.registry.create_key(&tenant, name, grant, &key).await?;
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
fn parse_expiry(value: &Value) -> Result<i64, ApiError> {
    let time = match value {
        Value::String(text) => text.parse().ok(),
        value => (value.as_f64()).and_then(|seconds| Timestamp::from_second(seconds as i64).ok()),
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
    State(app): State<App>,
    tenant: Managed,
    Query(page): Query<PageRequest>,
) -> Result<axum::Json<Page<Key>>, ApiError> {
    let (app, tenant) = (&app, &tenant);
    let keys = page.filtered(
        |page| async move { app.registry.keys(tenant, &page).await },
        |key| {
            tenant
                .scope
                .check_grant(&key.grant)
                .is_ok()
                .then_some(&key.id)
        },
    );
    Ok(keys.await?.into())
}

/// Read a key, without its secret
#[utoipa::path(
    get, path = "/keys/{id}", operation_id = "get_key", tag = "Keys",
    responses((status = 200, description = "The key", body = Key)),
)]
pub(super) async fn read(
    State(app): State<App>,
    tenant: Managed,
    Path(KeyPath { id }): Path<KeyPath>,
) -> Result<axum::Json<Key>, ApiError> {
    Ok(find(&app, &tenant, &id).await?.into())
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
    let key = find(&app, &tenant, &id).await?;
    app.registry.delete_key(&tenant, &key.id).await?;
    app.blobs.store_revocations().await;
    Ok(StatusCode::NO_CONTENT)
}

async fn find(app: &App, tenant: &Editor, id: &str) -> Result<Key, ApiError> {
    let key = app.registry.key(tenant, id).await?;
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
    caller: Caller,
) -> Result<axum::Json<AdminKey>, ApiError> {
    if app.keys.admin_key_is_given() {
        return Err(ApiError::conflict(
            "this server's admin key comes from --admin-key; change it there and restart",
        ));
    }
    let key = auth::new_key();
    let (editor, digest) = (caller.editor(), digest::of_bytes(&key));
    app.registry.replace_admin_key(&editor, &digest).await?;
    app.blobs.store_revocations().await;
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
pub(super) async fn whoami(caller: Caller) -> axum::Json<Identity> {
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
