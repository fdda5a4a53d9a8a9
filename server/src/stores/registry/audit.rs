//! Reading the audit log. [`super::change`] writes it.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row};
use utoipa::ToSchema;

use super::query::FromRow;
use super::{Page, PageRequest, Registry, RegistryError, Result, Tenant, from_column};

#[derive(Serialize, ToSchema)]
pub(crate) struct AuditEntry {
    id: i64,
    created_at: i64,
    tenant: Option<String>,
    /// `admin`, a key's id, `jwt:SUB`, `command_line` or `restore`.
    actor: String,
    request_id: Option<String>,
    #[schema(example = "version.create")]
    action: String,
    target: String,
    details: Value,
}

impl FromRow for AuditEntry {
    fn from_row(row: AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            id: row.try_get("id")?,
            created_at: row.try_get("created_at")?,
            tenant: row.try_get("tenant_name")?,
            actor: row.try_get("actor")?,
            request_id: row.try_get("request_id")?,
            action: row.try_get("action")?,
            target: row.try_get("target")?,
            details: from_column(row.try_get("details")?)?,
        })
    }
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Order {
    #[default]
    Asc,
    Desc,
}

impl Registry {
    pub(super) async fn last_audit_id(&self) -> Result<i64> {
        self.fetch_one("SELECT last_id FROM audit_clock", &[]).await
    }

    /// Every tenant's entries, or those of `tenant` alone: not those of a purged tenant of the same
    /// name.
    pub(crate) async fn audit_entries(
        &self,
        tenant: Option<&Tenant>,
        order: Order,
        page: &PageRequest,
    ) -> Result<Page<AuditEntry>> {
        let (start, beyond, direction) = match order {
            Order::Asc => (0, ">", "ASC"),
            Order::Desc => (i64::MAX, "<", "DESC"),
        };
        let after = match page.after()? {
            "" => start,
            after => after.parse().map_err(|_| RegistryError::BadCursor)?,
        };
        let owned = tenant.map_or("", |_| "AND tenant_id = $3");
        let sql = AssertSqlSafe(format!(
            "SELECT id, created_at, tenant_name, actor, request_id, action, target, details
             FROM audit_log WHERE id {beyond} $1 {owned} ORDER BY id {direction} LIMIT $2"
        ));
        let rows = match (tenant, page.rows()?) {
            (Some(tenant), limit) => self.fetch_all(sql, &[&after, &limit, &tenant.id]).await?,
            (None, limit) => self.fetch_all(sql, &[&after, &limit]).await?,
        };
        Ok(page.page(rows, |entry: &AuditEntry| entry.id.to_string()))
    }
}
