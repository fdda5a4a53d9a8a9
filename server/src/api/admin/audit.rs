//! `/audit` and `/tenants/{tenant}/audit`.

use serde::Deserialize;
use utoipa::IntoParams;

use super::Managed;
use crate::api::error::ApiError;
use crate::api::http::Query;
use crate::services::context::RequestContext;
use crate::stores::registry::{AuditEntry, Order, Page, PageRequest, Registry, Tenant};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(super) struct AuditQuery {
    #[param(minimum = 1, maximum = 1000, default = 100, nullable = false)]
    limit: Option<i64>,
    /// The `next` of the page before, or an entry's id.
    #[param(nullable = false)]
    after: Option<String>,
    #[param(inline)]
    #[serde(default)]
    order: Order,
}

type Entries = Result<axum::Json<Page<AuditEntry>>, ApiError>;

/// Read all tenants' audit log
#[utoipa::path(
    get, path = "/audit", operation_id = "list_all_audit_entries", tag = "Records",
    params(AuditQuery),
    responses((status = 200, description = "A page", body = Page<AuditEntry>)),
)]
pub(super) async fn list_all(context: RequestContext, Query(query): Query<AuditQuery>) -> Entries {
    entries(context.quota.registry(), None, query).await
}

/// Read a tenant's audit log
#[utoipa::path(
    get, path = "/audit", operation_id = "list_audit_entries", tag = "Records",
    params(AuditQuery),
    responses((status = 200, description = "A page", body = Page<AuditEntry>)),
)]
pub(super) async fn list(tenant: Managed, Query(query): Query<AuditQuery>) -> Entries {
    entries(tenant.registry(), Some(&tenant), query).await
}

async fn entries(registry: &Registry, tenant: Option<&Tenant>, query: AuditQuery) -> Entries {
    let page = PageRequest::new(query.limit, query.after);
    let entries = registry.audit_entries(tenant, query.order, &page);
    Ok(entries.await?.into())
}
