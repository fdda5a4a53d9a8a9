//! Takes an adapter out of service and puts it back, with its versions kept.

use serde_json::json;
use sqlx::AnyConnection;

use super::{
    Editor, Event, Precondition, Registry, Subject, Tenant, Version, adapters, aliases, now,
    versions,
};
use crate::api::http::ApiError;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Switch {
    Load,
    Unload,
    /// As vLLM's route: it deletes what its own load made, and finds no adapter that is unloaded.
    UnloadAndDeleteCopies,
}

impl Version {
    pub(crate) fn unloaded_message(&self) -> String {
        let name = &self.name;
        format!("`{name}` is unloaded; `loraloom adapter load {name}` puts it back in service")
    }

    /// For a change that would send traffic to it, or bring it into memory.
    pub(crate) fn require_loaded(&self) -> Result<(), ApiError> {
        match self.unloaded {
            true => Err(ApiError::conflict(self.unloaded_message())),
            false => Ok(()),
        }
    }
}

impl Registry {
    pub(crate) async fn switch_adapter(
        &self,
        editor: &Editor,
        name: &str,
        switch: Switch,
        precondition: &Precondition,
    ) -> Result<(), ApiError> {
        let mut change = self.begin(editor).await?;
        let newest = adapters::head(&mut change, editor, name, None).await?;
        let newest = newest.ok_or_else(|| Version::not_found(name))?;
        precondition.check(&format!("`{name}`"), Some(newest.version))?;
        match (switch, newest.unloaded) {
            (Switch::Load, false) | (Switch::Unload, true) => return Ok(()),
            (Switch::UnloadAndDeleteCopies, true) => {
                return Err(ApiError::not_found(newest.unloaded_message()));
            }
            (Switch::Load, true) => {
                mark(&mut change, editor, name, None).await?;
                let event = Event::new("adapter.load", Subject::Adapter(name));
                return change.commit(event).await;
            }
            (_, false) => {}
        }
        refuse_if_used(&mut change, editor, name).await?;
        mark(&mut change, editor, name, Some(now())).await?;
        let mut copies = Vec::new();
        if switch == Switch::UnloadAndDeleteCopies {
            let query = sqlx::query_scalar(
                "SELECT version FROM versions
                 WHERE tenant_id = $1 AND adapter = $2 AND is_copy = 1 ORDER BY version",
            );
            let query = query.bind(&editor.id).bind(name);
            copies = query.fetch_all(&mut *change).await?;
        }
        for &number in &copies {
            versions::remove(&mut change, editor, name, Some(number)).await?;
        }
        let event = Event::new("adapter.unload", Subject::Adapter(name));
        change
            .commit(event.details(json!({"deleted_versions": copies})))
            .await
    }

    /// The versions of `adapter` that a request can name.
    pub(crate) async fn loaded_versions(
        &self,
        tenant: &Tenant,
        adapter: &str,
    ) -> Result<Vec<i64>, ApiError> {
        let query = sqlx::query_scalar(
            "SELECT v.version
             FROM adapters a JOIN versions v ON v.tenant_id = a.tenant_id AND v.adapter = a.name
             WHERE a.tenant_id = $1 AND a.name = $2 AND a.unloaded_at IS NULL",
        );
        let query = query.bind(&tenant.id).bind(adapter);
        Ok(query.fetch_all(&mut *self.connection().await?).await?)
    }
}

pub(super) async fn mark(
    change: &mut AnyConnection,
    tenant: &Tenant,
    name: &str,
    unloaded_at: Option<i64>,
) -> sqlx::Result<()> {
    sqlx::query("UPDATE adapters SET unloaded_at = $3 WHERE tenant_id = $1 AND name = $2")
        .bind(&tenant.id)
        .bind(name)
        .bind(unloaded_at)
        .execute(change)
        .await?;
    Ok(())
}

async fn refuse_if_used(
    change: &mut AnyConnection,
    tenant: &Tenant,
    name: &str,
) -> Result<(), ApiError> {
    if let Some(alias) = aliases::all(change, tenant, name).await?.first() {
        return Err(ApiError::conflict(format!(
            "the alias `{name}@{}` points to `{name}`; delete it first",
            alias.name
        )));
    }
    let query = sqlx::query_scalar::<_, String>(
        "SELECT name FROM deployments WHERE tenant_id = $1 AND adapter = $2 ORDER BY name LIMIT 1",
    );
    let query = query.bind(&tenant.id).bind(name);
    match query.fetch_optional(change).await? {
        Some(user) => Err(ApiError::conflict(format!(
            "`{name}` is the default adapter of deployment `{user}`; change or delete that \
             deployment first"
        ))),
        None => Ok(()),
    }
}
