//! Which versions every replica should have in memory.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::json;
use sqlx::Row;
use sqlx::any::AnyRow;

use super::query::{FromRow, Params, execute};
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

from_row! { VersionId: tenant_id, adapter, version }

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
        let sql = "SELECT v.tenant_id, v.adapter, v.version, m.split
            FROM adapters a JOIN versions v
                ON v.tenant_id = a.tenant_id AND v.adapter = a.name AND v.version =
                    (SELECT MAX(version) FROM versions WHERE tenant_id = v.tenant_id
                     AND adapter = v.adapter AND base_model = v.base_model)
            LEFT JOIN alias_moves m
                ON m.tenant_id = a.tenant_id AND m.adapter = a.name AND m.revision =
                    (SELECT MAX(revision) FROM alias_moves
                     WHERE tenant_id = m.tenant_id AND adapter = m.adapter AND alias = m.alias)
            WHERE a.pinned_at IS NOT NULL AND a.unloaded_at IS NULL
            ORDER BY a.pinned_at, a.tenant_id, a.name, v.version DESC, m.alias";
        let mut ids = Vec::new();
        for row in self.fetch_all::<AnyRow>(sql, &[]).await? {
            let split: Option<&str> = row.try_get("split")?;
            let split: Vec<Portion> = from_column(split.unwrap_or("[]"))?;
            let newest = VersionId::from_row(row)?;
            ids.extend(split.iter().map(|portion| VersionId {
                version: portion.version,
                ..newest.clone()
            }));
            ids.push(newest);
        }
        Ok(ids)
    }

    pub(crate) async fn pinned_adapters(
        &self,
        tenant: &Tenant,
        page: &PageRequest,
    ) -> Result<Page<String>> {
        let sql = "SELECT name FROM adapters
            WHERE tenant_id = $1 AND name > $2 AND pinned_at IS NOT NULL ORDER BY name LIMIT $3";
        let params: Params = &[&tenant.id, &page.after()?, &page.rows()?];
        let names = self.fetch_all(sql, params).await?;
        Ok(page.page(names, String::clone))
    }

    pub(crate) async fn pinned_at(&self, tenant: &Tenant, adapter: &str) -> Result<Option<i64>> {
        let sql = "SELECT pinned_at FROM adapters
            WHERE tenant_id = $1 AND name = $2 AND pinned_at IS NOT NULL";
        self.fetch_optional(sql, &[&tenant.id, &adapter]).await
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
        let sql = "UPDATE adapters SET pinned_at = $3
            WHERE tenant_id = $1 AND name = $2 AND (pinned_at IS NULL) <> ($3 IS NULL)";
        let params: Params = &[&editor.id, &adapter, &is_pinned.then(now)];
        if execute(&mut change, sql, params).await? == 0 {
            return Ok(());
        }
        let action = if is_pinned { "pin.put" } else { "pin.delete" };
        let event = Event::new(action, Subject::Adapter(adapter));
        change.commit(event).await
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
        let sql =
            "INSERT INTO preloads (tenant_id, adapter, version, expires_at) VALUES ($1, $2, $3, $4)
            ON CONFLICT (tenant_id, adapter, version) DO UPDATE SET expires_at = $4";
        let params: Params = &[&editor.id, &adapter, &version, &(now() + PRELOAD_SECONDS)];
        execute(&mut change, sql, params).await?;
        let event = Event::new("version.preload", Subject::Adapter(adapter));
        let details = json!({"version": version});
        change.commit(event.details(details)).await
    }

    /// The requests to preload, each with its expiry, which tells a repeated request from the one
    /// before.
    pub(crate) async fn preloads(&self) -> Result<Vec<(VersionId, i64)>> {
        let sql =
            "SELECT tenant_id, adapter, version, expires_at FROM preloads WHERE expires_at > $1
            ORDER BY expires_at";
        let mut preloads = Vec::new();
        for row in self.fetch_all::<AnyRow>(sql, &[&now()]).await? {
            let expires_at = row.try_get("expires_at")?;
            preloads.push((VersionId::from_row(row)?, expires_at));
        }
        Ok(preloads)
    }
}
