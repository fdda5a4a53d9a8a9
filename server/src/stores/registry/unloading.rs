//! Takes an adapter out of service and puts it back, with its versions kept.

use serde_json::json;
use sqlx::AnyConnection;

use super::query::{execute, fetch_all, fetch_optional};
use super::{
    Conflict, Editor, Event, Precondition, Registry, RegistryError, Result, Subject, Tenant,
    Unloaded, Version, adapters, aliases, now, versions,
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LoadAction {
    Load,
    Unload,
    /// For vLLM's route. It deletes the versions that vLLM's load made, and an adapter that is
    /// already unloaded is an error.
    UnloadAndDeleteCopies,
}

impl Version {
    pub(crate) fn require_loaded(&self) -> Result<(), Unloaded> {
        match self.unloaded {
            true => Err(Unloaded(self.name.clone())),
            false => Ok(()),
        }
    }
}

impl Registry {
    pub(crate) async fn set_loaded(
        &self,
        editor: &Editor,
        name: &str,
        action: LoadAction,
        precondition: &Precondition,
    ) -> Result<()> {
        let mut change = self.begin(editor).await?;
        let newest = adapters::require(&mut change, editor, name, None).await?;
        precondition.check_adapter(name, Some(&newest))?;
        match (action, newest.unloaded) {
            (LoadAction::Load, false) | (LoadAction::Unload, true) => return Ok(()),
            (LoadAction::UnloadAndDeleteCopies, true) => {
                return Err(RegistryError::AlreadyUnloaded(Unloaded(newest.name)));
            }
            (LoadAction::Load, true) => {
                set_unloaded_at(&mut change, editor, name, None).await?;
                let event = Event::new("adapter.load", Subject::Adapter(name));
                return change.commit(event).await;
            }
            (_, false) => {}
        }
        refuse_if_used(&mut change, editor, name).await?;
        set_unloaded_at(&mut change, editor, name, Some(now())).await?;
        let mut copies = Vec::new();
        if action == LoadAction::UnloadAndDeleteCopies {
            let sql = "SELECT version FROM versions
                WHERE tenant_id = $1 AND adapter = $2 AND is_copy = 1 ORDER BY version";
            copies = fetch_all(&mut change, sql, &[&editor.id, &name]).await?;
        }
        for &number in &copies {
            versions::remove(&mut change, editor, name, Some(number)).await?;
        }
        let event = Event::new("adapter.unload", Subject::Adapter(name));
        let details = json!({"deleted_versions": copies});
        change.commit(event.details(details)).await
    }

    /// The versions of `adapter` that a request can name.
    pub(crate) async fn loaded_versions(&self, tenant: &Tenant, adapter: &str) -> Result<Vec<i64>> {
        let sql = "SELECT v.version
            FROM adapters a JOIN versions v ON v.tenant_id = a.tenant_id AND v.adapter = a.name
            WHERE a.tenant_id = $1 AND a.name = $2 AND a.unloaded_at IS NULL";
        self.fetch_all(sql, &[&tenant.id, &adapter]).await
    }
}

pub(super) async fn set_unloaded_at(
    change: &mut AnyConnection,
    tenant: &Tenant,
    name: &str,
    unloaded_at: Option<i64>,
) -> sqlx::Result<()> {
    let sql = "UPDATE adapters SET unloaded_at = $3 WHERE tenant_id = $1 AND name = $2";
    execute(change, sql, &[&tenant.id, &name, &unloaded_at]).await?;
    Ok(())
}

async fn refuse_if_used(change: &mut AnyConnection, tenant: &Tenant, name: &str) -> Result<()> {
    if let Some(alias) = aliases::all(change, tenant, name).await?.first() {
        let (alias, adapter) = (format!("{name}@{}", alias.name), name.into());
        return Err(Conflict::UnloadOfAliased { alias, adapter }.into());
    }
    let sql =
        "SELECT name FROM deployments WHERE tenant_id = $1 AND adapter = $2 ORDER BY name LIMIT 1";
    match fetch_optional(change, sql, &[&tenant.id, &name]).await? {
        Some(deployment) => Err(RegistryError::Conflict(Conflict::DefaultAdapter {
            adapter: name.into(),
            deployment,
            mismatch: None,
        })),
        None => Ok(()),
    }
}
