//! Deployments.

use loraloom_chat::Profile;
use serde::Serialize;
use serde_json::json;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use utoipa::ToSchema;

use super::query::{FromRow, Params, execute, fetch_all, fetch_optional};
use super::{
    Conflict, Editor, Event, Page, PageRequest, Precondition, Registry, RegistryError, Result,
    Subject, Tenant, Version, adapters, aliases, from_column, to_column,
};
use crate::stores::digest;
use crate::stores::names::{AdapterRef, Selector, is_name};

macro_rules! select_deployments {
    ($rest:literal) => {
        concat!(
            "SELECT name, base_model, adapter, adapter_version, adapter_alias, profile, created_at
             FROM deployments ",
            $rest
        )
    };
}

/// A tenant's named endpoint.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub(crate) struct Deployment {
    pub(crate) name: String,
    pub(crate) base_model: String,
    /// Serves the requests that name no model.
    #[schema(value_type = Option<String>)]
    pub(crate) adapter: Option<AdapterRef>,
    pub(crate) profile: Profile,
    pub(crate) created_at: i64,
}

impl FromRow for Deployment {
    fn from_row(row: AnyRow) -> sqlx::Result<Self> {
        let adapter: Option<String> = row.try_get("adapter")?;
        let selector = match (
            row.try_get("adapter_version")?,
            row.try_get("adapter_alias")?,
        ) {
            (Some(number), _) => Selector::Number(number),
            (None, Some(alias)) => Selector::Alias(alias),
            (None, None) => Selector::Newest,
        };
        Ok(Self {
            name: row.try_get("name")?,
            base_model: row.try_get("base_model")?,
            adapter: adapter.map(|name| AdapterRef { name, selector }),
            profile: from_column(row.try_get("profile")?)?,
            created_at: row.try_get("created_at")?,
        })
    }
}

impl Deployment {
    pub(crate) fn not_found(name: &str) -> RegistryError {
        RegistryError::not_found("deployment", name)
    }

    /// Its ETag: a hash of its fields.
    pub(crate) fn tag(&self) -> String {
        let digest = digest::of_bytes(json!(self).to_string());
        digest::hex_part(&digest)[..16].into()
    }

    /// Says why it cannot serve `version`, if that is so.
    pub(crate) fn mismatch(&self, version: &Version) -> Option<String> {
        (version.base_model != self.base_model).then(|| {
            format!(
                "`{}/{}` is for base model `{}`, but deployment `{}` is for `{}`",
                version.name, version.version, version.base_model, self.name, self.base_model
            )
        })
    }
}

/// Every tenant has an `implicit` deployment for each base model, with no row. A stored deployment
/// of the same name overrides it, unless that was stored for another base model.
impl Registry {
    pub(crate) async fn deployment(
        &self,
        tenant: &Tenant,
        name: &str,
        implicit: Option<Deployment>,
    ) -> Result<Deployment> {
        let found = find(&mut *self.connection().await?, tenant, name, implicit).await?;
        found.ok_or_else(|| Deployment::not_found(name))
    }

    /// The implicit deployments first, then the others by name.
    pub(crate) async fn deployments(
        &self,
        tenant: &Tenant,
        page: &PageRequest,
        implicit: Vec<Deployment>,
    ) -> Result<Page<Deployment>> {
        let position = |name: &str| implicit.iter().position(|one| one.name == name);
        let (listed, after) = match page.after()? {
            "" => (0, ""),
            after => position(after).map_or((implicit.len(), after), |position| (position + 1, "")),
        };
        let mut rows = Vec::new();
        for one in &implicit[listed..] {
            let found = self.deployment(tenant, &one.name, Some(one.clone()));
            rows.push(found.await?);
        }
        let sql = select_deployments!("WHERE tenant_id = $1 AND name > $2 ORDER BY name LIMIT $3");
        let params: Params = &[&tenant.id, &after, &(page.rows()? + implicit.len() as i64)];
        let stored: Vec<Deployment> = self.fetch_all(sql, params).await?;
        rows.extend(stored.into_iter().filter(|it| position(&it.name).is_none()));
        Ok(page.page(rows, |deployment| deployment.name.clone()))
    }

    /// Stores `deployment`, and says whether it is new. If not, it keeps its first `created_at`.
    pub(crate) async fn put_deployment(
        &self,
        editor: &Editor,
        deployment: &mut Deployment,
        implicit: Option<Deployment>,
        precondition: &Precondition,
    ) -> Result<bool> {
        let (name, mut change) = (&deployment.name, self.begin(editor).await?);
        let replaced = find(&mut change, editor, name, implicit).await?;
        let tag = replaced.as_ref().map(Deployment::tag);
        precondition.check(&format!("deployment `{name}`"), tag)?;
        if let Some(replaced) = &replaced {
            deployment.created_at = replaced.created_at;
        }
        let adapter = deployment.adapter.as_ref();
        if let Some(adapter) = adapter {
            let usable = match served_by(&mut change, editor, adapter).await?.first() {
                Some(version) => version.require_loaded().map_err(Into::into),
                None => Err(Version::not_found(&adapter.to_string())),
            };
            usable.map_err(|refusal| RegistryError::BadDefaultAdapter(Box::new(refusal)))?;
        }
        let (number, alias) = match adapter.map(|adapter| adapter.selector.clone()) {
            Some(Selector::Number(number)) => (Some(number), None),
            Some(Selector::Alias(alias)) => (None, Some(alias)),
            _ => (None, None),
        };
        let sql = "INSERT INTO deployments (tenant_id, name, base_model, adapter, adapter_version,
                                     adapter_alias, profile, created_at)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
            ON CONFLICT (tenant_id, name) DO UPDATE SET base_model = $3, adapter = $4,
                adapter_version = $5, adapter_alias = $6, profile = $7, created_at = $8";
        let params: Params = &[
            &editor.id,
            &name,
            &deployment.base_model,
            &adapter.map(|adapter| &adapter.name),
            &number,
            &alias,
            &to_column(&deployment.profile)?,
            &deployment.created_at,
        ];
        execute(&mut change, sql, params).await?;
        let details = json!({"base_model": deployment.base_model, "adapter": adapter});
        let event = Event::new("deployment.put", Subject::Deployment(name));
        change.commit(event.details(details)).await?;
        Ok(replaced.is_none())
    }

    pub(crate) async fn delete_deployment(
        &self,
        editor: &Editor,
        name: &str,
        implicit: Option<Deployment>,
        precondition: &Precondition,
    ) -> Result<()> {
        let mut change = self.begin(editor).await?;
        let found = find(&mut change, editor, name, implicit).await?;
        let found = found.ok_or_else(|| Deployment::not_found(name))?;
        precondition.check(&format!("deployment `{name}`"), Some(found.tag()))?;
        let sql = "DELETE FROM deployments WHERE tenant_id = $1 AND name = $2";
        execute(&mut change, sql, &[&editor.id, &name]).await?;
        let event = Event::new("deployment.delete", Subject::Deployment(name));
        change.commit(event).await
    }
}

async fn find(
    connection: &mut AnyConnection,
    tenant: &Tenant,
    name: &str,
    implicit: Option<Deployment>,
) -> sqlx::Result<Option<Deployment>> {
    if implicit.is_none() && !is_name(name) {
        return Ok(None);
    }
    let sql = select_deployments!("WHERE tenant_id = $1 AND name = $2");
    let stored: Option<Deployment> = fetch_optional(connection, sql, &[&tenant.id, &name]).await?;
    let overrides = |stored: &Deployment| {
        (implicit.as_ref()).is_none_or(|implicit| implicit.base_model == stored.base_model)
    };
    Ok(stored.filter(overrides).or(implicit))
}

/// The versions that `reference` would stand for if `change` were committed.
async fn served_by(
    change: &mut AnyConnection,
    tenant: &Tenant,
    reference: &AdapterRef,
) -> sqlx::Result<Vec<Version>> {
    let name = &reference.name;
    let numbers = match &reference.selector {
        Selector::Newest => vec![None],
        Selector::Number(number) => vec![Some(*number)],
        Selector::Alias(alias) => {
            let alias = aliases::find(change, tenant, name, alias, None).await?;
            let split = alias.into_iter().flat_map(|alias| alias.split);
            split.map(|portion| Some(portion.version)).collect()
        }
    };
    let mut versions = Vec::new();
    for number in numbers {
        versions.extend(adapters::find(change, tenant, name, number).await?);
    }
    Ok(versions)
}

/// Refuses a change to `adapter` that would leave a deployment without its default adapter. `moved`
/// is the alias that the change moves, or `Newest`: a deployment that follows it must stay on its
/// base model.
pub(super) async fn check_default_adapters(
    change: &mut AnyConnection,
    tenant: &Tenant,
    adapter: &str,
    moved: &Selector,
) -> Result<()> {
    let sql = select_deployments!("WHERE tenant_id = $1 AND adapter = $2 ORDER BY name");
    let deployments: Vec<Deployment> = fetch_all(change, sql, &[&tenant.id, &adapter]).await?;
    for deployment in &deployments {
        let Some(reference) = &deployment.adapter else {
            continue;
        };
        let versions = served_by(change, tenant, reference).await?;
        let mismatch = versions.iter().find_map(|it| deployment.mismatch(it));
        let mismatch = mismatch.filter(|_| reference.selector == *moved);
        if versions.is_empty() || mismatch.is_some() {
            return Err(RegistryError::Conflict(Conflict::DefaultAdapter {
                adapter: reference.to_string(),
                deployment: deployment.name.clone(),
                mismatch,
            }));
        }
    }
    Ok(())
}
