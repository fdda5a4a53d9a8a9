//! Tenants.

use std::sync::Arc;

use serde::Serialize;
use serde_json::json;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use utoipa::ToSchema;

use super::query::{FromRow, Params, execute, exists, fetch_optional};
use super::revocations::Revoked;
use super::{
    Actor, Editor, Event, LimitOutOfRange, Limits, Page, PageRequest, Registry, RegistryError,
    Result, Subject, new_id, now,
};
use crate::stores::names::is_name;

pub(crate) const DEFAULT_TENANT: &str = "default";

/// Never `*`: a prepared statement fails once a newer replica has added a column to its result.
macro_rules! select_tenants {
    ($rest:literal) => {
        concat!(
            "SELECT id, name, created_at, suspended, requests_per_minute, tokens_per_minute,
                    concurrent_requests, storage_bytes, weight, trust_name
             FROM tenants WHERE purged_at IS NULL AND ",
            $rest
        )
    };
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub(crate) struct Tenant {
    #[serde(skip)]
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) created_at: i64,
    pub(crate) suspended: bool,
    /// Whether the JWTs and the import folders that bear its name are its own. It starts as false
    /// only if a purged tenant had the name.
    pub(crate) trust_name: bool,
    pub(crate) limits: Limits,
}

impl FromRow for Tenant {
    fn from_row(row: AnyRow) -> sqlx::Result<Self> {
        let limit = |name: &str| -> sqlx::Result<_> {
            Ok(row.try_get::<Option<i64>, _>(name)?.map(i64::cast_unsigned))
        };
        Ok(Self {
            id: row.try_get("id")?,
            name: row.try_get("name")?,
            created_at: row.try_get("created_at")?,
            suspended: row.try_get::<i64, _>("suspended")? != 0,
            trust_name: row.try_get::<i64, _>("trust_name")? != 0,
            limits: Limits {
                requests_per_minute: limit("requests_per_minute")?,
                tokens_per_minute: limit("tokens_per_minute")?,
                concurrent_requests: limit("concurrent_requests")?,
                storage_bytes: limit("storage_bytes")?,
                weight: limit("weight")?.map(|weight| weight as u32),
            },
        })
    }
}

impl Tenant {
    pub(crate) fn not_found(name: &str) -> RegistryError {
        RegistryError::not_found("tenant", name)
    }
}

impl Registry {
    /// Creates it on first use.
    pub(crate) async fn default_tenant(&self) -> Result<Tenant> {
        loop {
            if let Some(tenant) = self.tenant(DEFAULT_TENANT).await? {
                return Ok(tenant);
            }
            // If another replica creates it first, the next round finds that one.
            let (limits, actor) = (Limits::default(), Actor::command_line());
            (self.create_tenant(DEFAULT_TENANT, limits, None, actor)).await?;
        }
    }

    /// `None` means that the name is taken.
    pub(crate) async fn create_tenant(
        &self,
        name: &str,
        limits: Limits,
        trust_name: Option<bool>,
        actor: Actor,
    ) -> Result<Option<Tenant>> {
        let editor = Editor {
            tenant: Tenant {
                id: new_id("tenant"),
                name: name.into(),
                created_at: now(),
                suspended: false,
                trust_name: false,
                limits,
            },
            actor,
            scope: Arc::default(),
        };
        let mut change = self.begin_unlocked(&editor).await?;
        let sql = "INSERT INTO tenants (id, name, revision, created_at) VALUES ($1, $2, 0, $3)
            ON CONFLICT (name) DO NOTHING";
        if execute(&mut change, sql, &[&editor.id, &name, &editor.created_at]).await? == 0 {
            return Ok(None);
        }
        // This is read after the insert, because the insert waits for any purge of this name to
        // commit.
        let sql = "SELECT name FROM purged_names WHERE name = $1";
        let is_unused = !exists(&mut change, sql, &[&name]).await?;
        let tenant = Tenant {
            trust_name: trust_name.unwrap_or(is_unused),
            ..editor.tenant.clone()
        };
        store_settings(&mut change, &tenant).await?;
        let event = Event::new("tenant.create", Subject::Tenant);
        let details = json!({"limits": limits, "trust_name": tenant.trust_name});
        change.commit(event.details(details)).await?;
        Ok(Some(tenant))
    }

    pub(crate) async fn tenant(&self, name: &str) -> Result<Option<Tenant>> {
        if !is_name(name) {
            return Ok(None);
        }
        let sql = select_tenants!("name = $1");
        self.fetch_optional(sql, &[&name]).await
    }

    pub(crate) async fn tenant_by_id(&self, id: &str) -> Result<Option<Tenant>> {
        Ok(by_id(&mut *self.connection().await?, id).await?)
    }

    pub(crate) async fn tenants(&self, page: &PageRequest) -> Result<Page<Tenant>> {
        let sql = select_tenants!("name > $1 ORDER BY name LIMIT $2");
        let params: Params = &[&page.after()?, &page.rows()?];
        let rows = self.fetch_all(sql, params).await?;
        Ok(page.page(rows, |tenant: &Tenant| tenant.name.clone()))
    }

    /// `edit` sees the tenant under its lock, so concurrent updates of different limits all last.
    pub(crate) async fn update_tenant(
        &self,
        editor: &Editor,
        edit: impl FnOnce(&mut Tenant) -> Result<(), LimitOutOfRange>,
    ) -> Result<Tenant> {
        let mut change = self.begin(editor).await?;
        let tenant = by_id(&mut change, &editor.id).await?;
        let mut tenant = tenant.ok_or_else(|| Tenant::not_found(&editor.name))?;
        let was_suspended = tenant.suspended;
        edit(&mut tenant)?;
        let id = tenant.id.clone();
        match (was_suspended, tenant.suspended) {
            (false, true) => change.revoke(Revoked::Suspension(id)).await?,
            (true, false) => change.revoke(Revoked::Resumption(id)).await?,
            _ => {}
        }
        store_settings(&mut change, &tenant).await?;
        let details = json!({"limits": tenant.limits, "suspended": tenant.suspended,
                             "trust_name": tenant.trust_name});
        let event = Event::new("tenant.update", Subject::Tenant);
        change.commit(event.details(details)).await?;
        Ok(tenant)
    }
}

pub(super) async fn by_id(
    connection: &mut AnyConnection,
    id: &str,
) -> sqlx::Result<Option<Tenant>> {
    fetch_optional(connection, select_tenants!("id = $1"), &[&id]).await
}

async fn store_settings(connection: &mut AnyConnection, tenant: &Tenant) -> sqlx::Result<()> {
    let limits = tenant.limits;
    let sql = "UPDATE tenants SET suspended = $2, requests_per_minute = $3, tokens_per_minute = $4,
            concurrent_requests = $5, storage_bytes = $6, weight = $7, trust_name = $8
        WHERE id = $1";
    let params: Params = &[
        &tenant.id,
        &i64::from(tenant.suspended),
        &limits.requests_per_minute.map(u64::cast_signed),
        &limits.tokens_per_minute.map(u64::cast_signed),
        &limits.concurrent_requests.map(u64::cast_signed),
        &limits.storage_bytes.map(u64::cast_signed),
        &limits.weight.map(i64::from),
        &i64::from(tenant.trust_name),
    ];
    execute(connection, sql, params).await.map(drop)
}
