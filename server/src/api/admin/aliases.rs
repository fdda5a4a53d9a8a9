//! `/tenants/{tenant}/adapters/{name}/aliases`.

use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::ToSchema;

use super::adapters::AdapterPath;
use super::tagged::Tagged;
use super::{Managed, ManagedTenant};
use crate::api::app::App;
use crate::api::error::ApiError;
use crate::api::http::{Json, Path, Query};
use crate::stores::names::{AdapterRef, check_name};
use crate::stores::registry::{
    Alias, AliasMove, CurrentAlias, Page, PageRequest, Portion, Precondition, VersionId,
};

const MAX_PORTIONS: usize = 16;
const MAX_WEIGHT: u32 = 1_000_000;

type TaggedAlias = Result<Tagged<CurrentAlias>, ApiError>;

#[derive(Deserialize)]
pub(super) struct AliasPath {
    name: String,
    alias: String,
}

impl AliasPath {
    fn names(&self) -> (&str, &str) {
        (&self.name, &self.alias)
    }

    async fn find(&self, tenant: &ManagedTenant) -> Result<Alias, ApiError> {
        let (name, alias) = self.names();
        let found = tenant.registry().alias(tenant, name, alias).await?;
        Ok(found.ok_or_else(|| Alias::not_found(name, alias))?)
    }

    async fn tagged(&self, tenant: &ManagedTenant, alias: Alias) -> TaggedAlias {
        let registry = tenant.registry();
        let current = registry.describe_alias(tenant, &self.name, alias).await?;
        Ok(Tagged(current.alias.revision.to_string(), current))
    }
}

/// Either `version` or `split`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = AliasTarget, example = json!({"version": 1}))]
pub(super) struct AliasBody {
    version: Option<i64>,
    /// Each request draws one of these, by weight.
    #[schema(min_items = 1, max_items = 16)]
    split: Option<Vec<Portion>>,
}

impl AliasBody {
    /// In order of version.
    fn split(self) -> Result<Vec<Portion>, ApiError> {
        let mut split = match (self.version, self.split) {
            (Some(version), None) => return Ok(vec![Portion { version, weight: 1 }]),
            (None, Some(split)) => split,
            _ => return Err(ApiError::bad_request("give either `version` or `split`")),
        };
        split.sort_by_key(|portion| portion.version);
        let fault = if split.len() > MAX_PORTIONS {
            format!("may name at most {MAX_PORTIONS} versions")
        } else if split.windows(2).any(|it| it[0].version == it[1].version) {
            "names a version twice".into()
        } else if split.iter().any(|portion| portion.weight > MAX_WEIGHT) {
            format!("takes weights from 0 to {MAX_WEIGHT}")
        } else if split.iter().all(|portion| portion.weight == 0) {
            "needs a version with a weight above 0".into()
        } else {
            return Ok(split);
        };
        Err(ApiError::bad_request(format!("`split` {fault}")).param("split"))
    }
}

/// List an adapter's aliases
#[utoipa::path(
    get, path = "/adapters/{name}/aliases", operation_id = "list_aliases", tag = "Releases",
    params(PageRequest),
    responses((status = 200, description = "A page, by name", body = Page<CurrentAlias>)),
)]
pub(super) async fn list(
    tenant: Managed,
    Path(path): Path<AdapterPath>,
    Query(page): Query<PageRequest>,
) -> Result<axum::Json<Page<CurrentAlias>>, ApiError> {
    tenant.version(&AdapterRef::newest(&path.name)).await?;
    let aliases = tenant.registry().aliases(&tenant, &path.name, &page);
    Ok(aliases.await?.into())
}

/// Read an alias
#[utoipa::path(
    get, path = "/adapters/{name}/aliases/{alias}", operation_id = "get_alias", tag = "Releases",
    responses(
        (status = 200, description = "The alias", body = CurrentAlias, headers(("ETag" = String))),
    ),
)]
pub(super) async fn read(tenant: Managed, Path(path): Path<AliasPath>) -> TaggedAlias {
    let alias = path.find(&tenant).await?;
    path.tagged(&tenant, alias).await
}

/// List an alias's last 100 moves
#[utoipa::path(
    get, path = "/adapters/{name}/aliases/{alias}/history",
    operation_id = "list_alias_moves", tag = "Releases",
    params(PageRequest),
    responses((status = 200, description = "A page, oldest first", body = Page<Alias>)),
)]
pub(super) async fn history(
    tenant: Managed,
    Path(path): Path<AliasPath>,
    Query(page): Query<PageRequest>,
) -> Result<axum::Json<Page<Alias>>, ApiError> {
    path.find(&tenant).await?;
    let (name, alias) = path.names();
    let history = tenant.registry().alias_history(&tenant, name, alias, &page);
    Ok(history.await?.into())
}

/// Create or move an alias
///
/// It loads the versions first, so that traffic never moves to one that cannot be loaded.
#[utoipa::path(
    put, path = "/adapters/{name}/aliases/{alias}", operation_id = "put_alias", tag = "Releases",
    params(Precondition),
    responses(
        (status = 200, description = "The alias", body = CurrentAlias, headers(("ETag" = String))),
        (status = 409, description = "Too many aliases, it is unloaded, or it breaks a deployment"),
        (status = 422, description = "A version cannot be loaded"),
    ),
)]
pub(super) async fn put(
    State(app): State<App>,
    tenant: Managed,
    Path(path): Path<AliasPath>,
    precondition: Precondition,
    Json(body): Json<AliasBody>,
) -> TaggedAlias {
    check_name("alias", &path.alias)?;
    let split = body.split()?;
    for portion in split.iter().filter(|portion| portion.weight > 0) {
        let id = VersionId::new(&tenant, &path.name, portion.version);
        app.pins.preload(&tenant.quota, &id).await?;
    }
    let registry = tenant.registry();
    let moving = registry.move_alias(&tenant, path.names(), AliasMove::To(split), &precondition);
    path.tagged(&tenant, moving.await?).await
}

/// Undo an alias's last move
#[utoipa::path(
    post, path = "/adapters/{name}/aliases/{alias}/rollback",
    operation_id = "roll_back_alias", tag = "Releases",
    params(Precondition),
    responses(
        (status = 200, description = "The alias", body = CurrentAlias, headers(("ETag" = String))),
        (status = 409, description = "There is no place to return to"),
    ),
)]
pub(super) async fn roll_back(
    tenant: Managed,
    Path(path): Path<AliasPath>,
    precondition: Precondition,
) -> TaggedAlias {
    let registry = tenant.registry();
    let moving = registry.move_alias(&tenant, path.names(), AliasMove::Back, &precondition);
    path.tagged(&tenant, moving.await?).await
}

/// Delete an alias and its history
#[utoipa::path(
    delete, path = "/adapters/{name}/aliases/{alias}",
    operation_id = "delete_alias", tag = "Releases",
    params(Precondition),
    responses(
        (status = 204, description = "Done"),
        (status = 409, description = "A deployment uses it"),
    ),
)]
pub(super) async fn delete(
    tenant: Managed,
    Path(path): Path<AliasPath>,
    precondition: Precondition,
) -> Result<StatusCode, ApiError> {
    let (registry, names) = (tenant.registry(), path.names());
    registry.delete_alias(&tenant, names, &precondition).await?;
    Ok(StatusCode::NO_CONTENT)
}
