//! Adds and deletes versions.

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::query::{Params, execute, fetch_one};
use super::{
    Change, Conflict, Editor, Event, FolderImport, Lease, Precondition, Registry, RegistryError,
    Result, Subject, Tenant, Version, adapters, aliases, blob_gc, blob_leases, deployments,
    imports, now, storage_limit, to_column, unloading,
};
use crate::stores::digest::Manifest;
use crate::stores::names::{AdapterRef, Selector};

pub(crate) struct NewVersion<'a> {
    /// [`Registry::add_version`] sets its `version` and `created_at`.
    pub(crate) version: Version,
    pub(crate) files: &'a Manifest,
    /// The newest version when this one was prepared. It is added only if that is still the newest.
    pub(crate) follows: Option<i64>,
    /// `None` if the files are those of the version that it follows or restores.
    pub(crate) lease: Option<&'a Lease>,
    /// Set if the files come from a folder that the operator named at start-up.
    pub(crate) import: Option<&'a FolderImport>,
    /// Checked just before the commit.
    pub(crate) cancellation: CancellationToken,
}

impl Registry {
    /// `None` means that another change came first, so `new` must be prepared again.
    pub(crate) async fn add_version(
        &self,
        editor: &Editor,
        new: NewVersion<'_>,
    ) -> Result<Option<Version>> {
        let (mut version, mut change) = (new.version, self.begin(editor).await?);
        let name = &version.name.clone();
        let newest = adapters::find(&mut change, editor, name, None).await?;
        let restored = adapters::find(&mut change, editor, name, version.restores).await?;
        if newest.as_ref().map(|newest| newest.version) != new.follows
            || (version.restores.is_some() && restored.is_none())
        {
            return Ok(None);
        }
        if let Some(import) = new.import
            && newest.is_some()
            && imports::is_recorded(&mut change, editor, name, import).await?
        {
            // Another replica has started with the same folder.
            return Ok(newest);
        }
        if let Some(lease) = new.lease {
            // The operator's own folders must not keep a server from starting.
            if new.import.is_none() {
                storage_limit::check(&mut change, editor, lease).await?;
            }
            blob_leases::settle(&mut change, editor, lease).await?;
        }
        version.created_at = now();
        let sql = "INSERT INTO adapters (tenant_id, name, last_version) VALUES ($1, $2, 1)
            ON CONFLICT (tenant_id, name) DO UPDATE SET last_version = adapters.last_version + 1
            RETURNING last_version";
        version.version = fetch_one(&mut change, sql, &[&editor.id, &name]).await?;
        insert(&mut change, editor, &version, new.files).await?;
        // New files put an adapter back in service. A new profile or a rollback does not.
        version.unloaded = newest.is_some_and(|newest| newest.unloaded);
        if new.lease.is_some() {
            unloading::set_unloaded_at(&mut change, editor, name, None).await?;
            version.unloaded = false;
        }
        match new.import {
            Some(import) => imports::record(&mut change, editor, name, import).await?,
            None => {
                deployments::check_default_adapters(&mut change, editor, name, &Selector::Newest)
                    .await?
            }
        }
        let action = match (version.restores, new.lease) {
            (Some(_), _) => "adapter.rollback",
            (None, Some(_)) => "version.create",
            (None, None) => "adapter.patch",
        };
        let mut details = json!({"version": version.version, "digest": version.digest});
        if let Some(restores) = version.restores {
            details["restores"] = restores.into();
        }
        let event = Event::new(action, Subject::Adapter(name)).details(details);
        if new.cancellation.is_cancelled() {
            return Err(RegistryError::Cancelled);
        }
        change.commit(event).await?;
        Ok(Some(version))
    }

    /// Deletes one version or, if `reference` names none, all of them.
    pub(crate) async fn delete_versions(
        &self,
        editor: &Editor,
        reference: &AdapterRef,
        precondition: &Precondition,
    ) -> Result<()> {
        let (name, number) = match reference.selector {
            Selector::Newest => (&reference.name, None),
            Selector::Number(number) => (&reference.name, Some(number)),
            Selector::Alias(_) => return Err(Version::not_found(&reference.to_string())),
        };
        let mut change = self.begin(editor).await?;
        adapters::require(&mut change, editor, name, number).await?;
        let newest = adapters::find(&mut change, editor, name, None).await?;
        precondition.check_adapter(name, newest.as_ref())?;
        for alias in aliases::all(&mut change, editor, name).await? {
            let mut used = alias.split.iter().map(|portion| portion.version);
            if used.any(|used| number.is_none_or(|number| number == used)) {
                let (alias, target) = (format!("{name}@{}", alias.name), reference.clone());
                return Err(Conflict::DeleteOfAliased { alias, target }.into());
            }
        }
        remove(&mut change, editor, name, number).await?;
        deployments::check_default_adapters(&mut change, editor, name, &Selector::Newest).await?;
        let event = match number {
            Some(number) => Event::new("version.delete", Subject::Adapter(name))
                .details(json!({"version": number})),
            None => Event::new("adapter.delete", Subject::Adapter(name)),
        };
        change.commit(event).await
    }
}

/// With no `number`, every version.
pub(super) async fn remove(
    change: &mut Change<'_>,
    tenant: &Tenant,
    name: &str,
    number: Option<i64>,
) -> sqlx::Result<()> {
    blob_gc::free_files(change, tenant, name, number).await?;
    let sql = "DELETE FROM versions
        WHERE tenant_id = $1 AND adapter = $2 AND version = COALESCE($3, version)";
    execute(change, sql, &[&tenant.id, &name, &number]).await?;
    let sql = "UPDATE adapters SET pinned_at = NULL, unloaded_at = NULL
        WHERE tenant_id = $1 AND name = $2
        AND NOT EXISTS (SELECT 1 FROM versions WHERE tenant_id = $1 AND adapter = $2)";
    execute(change, sql, &[&tenant.id, &name]).await?;
    Ok(())
}

async fn insert(
    change: &mut Change<'_>,
    tenant: &Tenant,
    version: &Version,
    files: &Manifest,
) -> sqlx::Result<()> {
    let sql = "INSERT INTO versions (tenant_id, adapter, version, base_model, base_digest, digest,
                              lora_rank, vocab_size, profile, warnings, source, restores,
                              created_at, inherited, replaced, is_copy)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)";
    let params: Params = &[
        &tenant.id,
        &version.name,
        &version.version,
        &version.base_model,
        &version.base_digest,
        &version.digest,
        &version.rank,
        &version.vocab_size,
        &to_column(&version.profile)?,
        &to_column(&version.warnings)?,
        &version.source,
        &version.restores,
        &version.created_at,
        &to_column(&version.inherited)?,
        &to_column(&version.replaced)?,
        &i64::from(version.is_copy),
    ];
    execute(change, sql, params).await?;
    for (name, digest) in &files.0 {
        let sql = "INSERT INTO version_files (tenant_id, adapter, version, name, digest)
            VALUES ($1, $2, $3, $4, $5)";
        let params: Params = &[&tenant.id, &version.name, &version.version, &name, &digest];
        execute(change, sql, params).await?;
    }
    Ok(())
}
