//! Adds and deletes versions.

use serde_json::json;

use super::{
    Change, Editor, Event, FolderImport, Lease, Precondition, Registry, Subject, Tenant, Version,
    adapters, aliases, blobs, deployments, imports, now, quota, to_column, unloading,
};
use crate::api::http::{ApiError, Presence};
use crate::stores::digest::Manifest;
use crate::stores::names::{AdapterRef, Selector};

/// What is to become a version.
pub(crate) struct Draft<'a> {
    /// Its number and its time are still to be set.
    pub(crate) version: Version,
    pub(crate) files: &'a Manifest,
    /// The version that was the newest when this was worked out.
    pub(crate) follows: Option<i64>,
    /// `None` if the files are those of the version that it follows or restores.
    pub(crate) lease: Option<&'a Lease>,
    pub(crate) import: Option<&'a FolderImport>,
    /// The version is not made if this has left.
    pub(crate) client: Presence,
}

impl Registry {
    /// `None` means that another change came first, so the draft must be worked out again.
    pub(crate) async fn add_version(
        &self,
        editor: &Editor,
        draft: Draft<'_>,
    ) -> Result<Option<Version>, ApiError> {
        let (mut version, mut change) = (draft.version, self.begin(editor).await?);
        let name = &version.name.clone();
        let newest = adapters::head(&mut change, editor, name, None).await?;
        let restored = adapters::head(&mut change, editor, name, version.restores).await?;
        if newest.as_ref().map(|newest| newest.version) != draft.follows
            || (version.restores.is_some() && restored.is_none())
        {
            return Ok(None);
        }
        if let Some(import) = draft.import
            && newest.is_some()
            && imports::is_recorded(&mut change, editor, name, import).await?
        {
            // Another replica has started with the same folder.
            return Ok(newest);
        }
        if let Some(lease) = draft.lease {
            // The operator's own folders must not keep a server from starting.
            if draft.import.is_none() {
                quota::check(&mut change, editor, lease).await?;
            }
            blobs::redeem(&mut change, editor, lease).await?;
        }
        version.created_at = now();
        version.version = sqlx::query_scalar(
            "INSERT INTO adapters (tenant_id, name, last_version) VALUES ($1, $2, 1)
             ON CONFLICT (tenant_id, name) DO UPDATE SET last_version = adapters.last_version + 1
             RETURNING last_version",
        )
        .bind(&editor.id)
        .bind(name)
        .fetch_one(&mut *change)
        .await?;
        insert(&mut change, editor, &version, draft.files).await?;
        // New files put an adapter back in service. A new profile or a rollback does not.
        version.unloaded = newest.is_some_and(|newest| newest.unloaded);
        if draft.lease.is_some() {
            unloading::mark(&mut change, editor, name, None).await?;
            version.unloaded = false;
        }
        match draft.import {
            Some(import) => imports::record(&mut change, editor, name, import).await?,
            None => deployments::check_users(&mut change, editor, name, &Selector::Newest).await?,
        }
        let action = match (version.restores, draft.lease) {
            (Some(_), _) => "adapter.rollback",
            (None, Some(_)) => "version.create",
            (None, None) => "adapter.patch",
        };
        let mut details = json!({"version": version.version, "digest": version.digest});
        if let Some(restores) = version.restores {
            details["restores"] = restores.into();
        }
        let event = Event::new(action, Subject::Adapter(name)).details(details);
        draft.client.check()?;
        change.commit(event).await?;
        Ok(Some(version))
    }

    /// Deletes one version or, if `reference` names none, all of them.
    pub(crate) async fn delete_versions(
        &self,
        editor: &Editor,
        reference: &AdapterRef,
        precondition: &Precondition,
    ) -> Result<(), ApiError> {
        let not_found = || Version::not_found(&reference.to_string());
        let (name, number) = match reference.selector {
            Selector::Newest => (&reference.name, None),
            Selector::Number(number) => (&reference.name, Some(number)),
            Selector::Alias(_) => return Err(not_found()),
        };
        let mut change = self.begin(editor).await?;
        let found = adapters::head(&mut change, editor, name, number).await?;
        found.ok_or_else(not_found)?;
        let newest = adapters::head(&mut change, editor, name, None).await?;
        precondition.check(&format!("`{name}`"), newest.map(|newest| newest.version))?;
        for alias in aliases::all(&mut change, editor, name).await? {
            let mut used = alias.split.iter().map(|portion| portion.version);
            if used.any(|used| number.is_none_or(|number| number == used)) {
                return Err(ApiError::conflict(format!(
                    "the alias `{name}@{}` points to `{reference}`; move or delete it first",
                    alias.name
                )));
            }
        }
        remove(&mut change, editor, name, number).await?;
        deployments::check_users(&mut change, editor, name, &Selector::Newest).await?;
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
    blobs::release(change, tenant, name, number).await?;
    sqlx::query(
        "DELETE FROM versions
         WHERE tenant_id = $1 AND adapter = $2 AND version = COALESCE($3, version)",
    )
    .bind(&tenant.id)
    .bind(name)
    .bind(number)
    .execute(&mut **change)
    .await?;
    sqlx::query(
        "UPDATE adapters SET pinned_at = NULL, unloaded_at = NULL WHERE tenant_id = $1 AND name = $2
         AND NOT EXISTS (SELECT 1 FROM versions WHERE tenant_id = $1 AND adapter = $2)",
    )
    .bind(&tenant.id)
    .bind(name)
    .execute(&mut **change)
    .await?;
    Ok(())
}

async fn insert(
    change: &mut Change<'_>,
    tenant: &Tenant,
    version: &Version,
    files: &Manifest,
) -> sqlx::Result<()> {
    sqlx::query(
        "INSERT INTO versions (tenant_id, adapter, version, base_model, base_digest, digest,
                               lora_rank, vocab_size, profile, warnings, source, restores,
                               created_at, inherited, replaced, is_copy)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)",
    )
    .bind(&tenant.id)
    .bind(&version.name)
    .bind(version.version)
    .bind(&version.base_model)
    .bind(&version.base_digest)
    .bind(&version.digest)
    .bind(version.rank)
    .bind(version.vocab_size)
    .bind(to_column(&version.profile)?)
    .bind(to_column(&version.warnings)?)
    .bind(version.source.clone())
    .bind(version.restores)
    .bind(version.created_at)
    .bind(to_column(&version.inherited)?)
    .bind(to_column(&version.replaced)?)
    .bind(i64::from(version.is_copy))
    .execute(&mut **change)
    .await?;
    for (name, digest) in &files.0 {
        sqlx::query(
            "INSERT INTO version_files (tenant_id, adapter, version, name, digest)
             VALUES ($1, $2, $3, $4, $5)",
        )
        .bind(&tenant.id)
        .bind(&version.name)
        .bind(version.version)
        .bind(name)
        .bind(digest)
        .execute(&mut **change)
        .await?;
    }
    Ok(())
}
