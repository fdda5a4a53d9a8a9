//! Which versions every replica should have in memory.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::json;

use super::{
    Editor, Event, Page, PageRequest, Portion, Registry, Result, Subject, Tenant, Version,
    adapters, aliases, from_column, now, resolve,
};
use crate::stores::digest::Manifest;

/// How long a request to preload lasts, so that a replica that starts meanwhile loads the version
/// too.
const PRELOAD_SECONDS: i64 = 600;

/// Identifies a version across tenants.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct VersionId {
    pub(crate) tenant_id: String,
    pub(crate) adapter: String,
    pub(crate) version: i64,
}

impl VersionId {
    pub(crate) fn new(tenant: &Tenant, adapter: &str, version: i64) -> Self {
        Self {
            tenant_id: tenant.id.clone(),
            adapter: adapter.into(),
            version,
        }
    }
}

impl Version {
    pub(crate) fn id(&self) -> VersionId {
        VersionId {
            tenant_id: self.tenant_id.clone(),
            adapter: self.name.clone(),
            version: self.version,
        }
    }
}

impl fmt::Display for VersionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{} of {}", self.adapter, self.version, self.tenant_id)
    }
}

impl Registry {
    pub(crate) async fn version_by_id(
        &self,
        id: &VersionId,
    ) -> Result<Option<(Version, Manifest)>> {
        self.numbered_version(&id.tenant_id, &id.adapter, Some(id.version))
            .await
    }

    /// What a pin on `adapter` covers: its newest version for each base model, and those to which
    /// its aliases point.
    pub(crate) async fn versions_in_service(
        &self,
        tenant: &Tenant,
        adapter: &str,
    ) -> Result<Vec<VersionId>> {
        let mut connection = self.connection().await?;
        adapters::require(&mut connection, tenant, adapter, None).await?;
        let newest = resolve::newest_by_base(&mut connection, tenant, adapter).await?;
        let aliases = aliases::all(&mut connection, tenant, adapter).await?;
        let portions = aliases.iter().flat_map(|alias| &alias.split);
        let numbers = portions
            .map(|portion| portion.version)
            .chain(newest.into_iter().map(|(_, number)| number));
        let id = |version| VersionId::new(tenant, adapter, version);
        Ok(BTreeSet::from_iter(numbers).into_iter().map(id).collect())
    }

    /// [`Self::versions_in_service`] of every pinned adapter that is loaded, the earliest pin
    /// first. A version may come twice.
    pub(crate) async fn pinned_versions(&self) -> Result<Vec<VersionId>> {
        let rows: Vec<(String, String, i64, Option<String>)> = sqlx::query_as(
            "SELECT a.tenant_id, a.name, v.version, m.split
             FROM adapters a JOIN versions v
                 ON v.tenant_id = a.tenant_id AND v.adapter = a.name AND v.version =
                     (SELECT MAX(version) FROM versions WHERE tenant_id = v.tenant_id
                      AND adapter = v.adapter AND base_model = v.base_model)
             LEFT JOIN alias_moves m
                 ON m.tenant_id = a.tenant_id AND m.adapter = a.name AND m.revision =
                     (SELECT MAX(revision) FROM alias_moves
                      WHERE tenant_id = m.tenant_id AND adapter = m.adapter AND alias = m.alias)
             WHERE a.pinned_at IS NOT NULL AND a.unloaded_at IS NULL
             ORDER BY a.pinned_at, a.tenant_id, a.name, v.version DESC, m.alias",
        )
        .fetch_all(&mut *self.connection().await?)
        .await?;
        let mut ids = Vec::new();
        for (tenant_id, adapter, newest, split) in rows {
            let split: Vec<Portion> = from_column(split.as_deref().unwrap_or("[]"))?;
            let numbers = split.iter().map(|portion| portion.version).chain([newest]);
            ids.extend(numbers.map(|version| VersionId {
                tenant_id: tenant_id.clone(),
                adapter: adapter.clone(),
                version,
            }));
        }
        Ok(ids)
    }

    pub(crate) async fn pinned_adapters(
        &self,
        tenant: &Tenant,
        page: &PageRequest,
    ) -> Result<Page<String>> {
        let names = sqlx::query_scalar(
            "SELECT name FROM adapters
             WHERE tenant_id = $1 AND name > $2 AND pinned_at IS NOT NULL ORDER BY name LIMIT $3",
        )
        .bind(&tenant.id)
        .bind(page.after()?)
        .bind(page.rows()?)
        .fetch_all(&mut *self.connection().await?)
        .await?;
        Ok(page.page(names, String::clone))
    }

    pub(crate) async fn pinned_at(&self, tenant: &Tenant, adapter: &str) -> Result<Option<i64>> {
        let query = sqlx::query_scalar(
            "SELECT pinned_at FROM adapters
             WHERE tenant_id = $1 AND name = $2 AND pinned_at IS NOT NULL",
        );
        let query = query.bind(&tenant.id).bind(adapter);
        Ok(query.fetch_optional(&mut *self.connection().await?).await?)
    }

    pub(crate) async fn set_pinned(
        &self,
        editor: &Editor,
        adapter: &str,
        is_pinned: bool,
    ) -> Result<()> {
        let mut change = self.begin(editor).await?;
        let newest = adapters::require(&mut change, editor, adapter, None).await?;
        if is_pinned {
            newest.require_loaded()?;
        }
        let changed = sqlx::query(
            "UPDATE adapters SET pinned_at = $3
             WHERE tenant_id = $1 AND name = $2 AND (pinned_at IS NULL) <> ($3 IS NULL)",
        )
        .bind(&editor.id)
        .bind(adapter)
        .bind(is_pinned.then(now))
        .execute(&mut *change)
        .await?;
        if changed.rows_affected() == 0 {
            return Ok(());
        }
        let action = if is_pinned { "pin.put" } else { "pin.delete" };
        change
            .commit(Event::new(action, Subject::Adapter(adapter)))
            .await
    }

    pub(crate) async fn request_preload(
        &self,
        editor: &Editor,
        adapter: &str,
        version: i64,
    ) -> Result<()> {
        let mut change = self.begin(editor).await?;
        let found = adapters::require(&mut change, editor, adapter, Some(version)).await?;
        found.require_loaded()?;
        sqlx::query(
            "INSERT INTO preloads (tenant_id, adapter, version, expires_at) VALUES ($1, $2, $3, $4)
             ON CONFLICT (tenant_id, adapter, version) DO UPDATE SET expires_at = $4",
        )
        .bind(&editor.id)
        .bind(adapter)
        .bind(version)
        .bind(now() + PRELOAD_SECONDS)
        .execute(&mut *change)
        .await?;
        let event = Event::new("version.preload", Subject::Adapter(adapter));
        change
            .commit(event.details(json!({"version": version})))
            .await
    }

    /// The requests to preload, each with its expiry, which tells a repeated request from the one
    /// before.
    pub(crate) async fn preloads(&self) -> Result<Vec<(VersionId, i64)>> {
        let query = sqlx::query_as(
            "SELECT tenant_id, adapter, version, expires_at FROM preloads WHERE expires_at > $1
             ORDER BY expires_at",
        );
        let rows: Vec<(String, String, i64, i64)> = query
            .bind(now())
            .fetch_all(&mut *self.connection().await?)
            .await?;
        let request = |(tenant_id, adapter, version, expires_at)| {
            let id = VersionId {
                tenant_id,
                adapter,
                version,
            };
            (id, expires_at)
        };
        Ok(rows.into_iter().map(request).collect())
    }
}
