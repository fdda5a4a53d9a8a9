//! Moves and deletes aliases.

use serde_json::json;

use super::aliases::{all, find, rollback_target};
use super::query::{Params, execute, fetch_one};
use super::{
    Alias, Change, Conflict, Editor, Event, Portion, Precondition, Registry, RegistryError, Result,
    Subject, Tenant, adapters, deployments, now, to_column,
};
use crate::stores::names::Selector;

pub(super) const MAX_ALIASES: usize = 100;
/// The length of each alias's history.
const KEPT_MOVES: i64 = 100;

pub(crate) enum AliasMove {
    To(Vec<Portion>),
    Back,
}

impl Registry {
    /// Makes the alias if need be. A move to where it is already changes nothing, so that a
    /// retried call does not spoil the next rollback.
    pub(crate) async fn move_alias(
        &self,
        editor: &Editor,
        (adapter, alias): (&str, &str),
        movement: AliasMove,
        precondition: &Precondition,
    ) -> Result<Alias> {
        let reference = format!("{adapter}@{alias}");
        let mut change = self.begin(editor).await?;
        let current = find(&mut change, editor, adapter, alias, None).await?;
        let revision = current.as_ref().map(|current| current.revision);
        let is_back = matches!(movement, AliasMove::Back);
        // A rollback of a missing alias is "not found", whatever the precondition.
        if !is_back || current.is_some() {
            precondition.check(&format!("`{reference}`"), revision)?;
        }
        let (split, previous) = match (movement, current) {
            (AliasMove::To(split), Some(current)) if split == current.split => return Ok(current),
            (AliasMove::To(split), _) => (split, revision),
            (AliasMove::Back, None) => return Err(Alias::not_found(adapter, alias)),
            (AliasMove::Back, Some(current)) => {
                let earlier = rollback_target(&mut change, editor, adapter, &current).await?;
                let alias = reference.clone();
                let earlier = earlier.ok_or(Conflict::NothingToRollBack { alias })?;
                (earlier.split, earlier.previous)
            }
        };
        for &Portion { version, .. } in &split {
            match adapters::require(&mut change, editor, adapter, Some(version)).await {
                Err(RegistryError::NotFound { .. }) if is_back => {
                    let alias = reference;
                    return Err(Conflict::RollbackToDeleted { alias, version }.into());
                }
                found => found?.require_loaded()?,
            }
        }
        if revision.is_none() && all(&mut change, editor, adapter).await?.len() >= MAX_ALIASES {
            return Err(Conflict::TooManyAliases.into());
        }
        let moved = insert(&mut change, editor, (adapter, alias), &split, previous).await?;
        let selector = Selector::Alias(alias.into());
        deployments::check_default_adapters(&mut change, editor, adapter, &selector).await?;
        let action = if is_back {
            "alias.rollback"
        } else {
            "alias.put"
        };
        let details = json!({"alias": alias, "split": split, "revision": moved.revision});
        let event = Event::new(action, Subject::Adapter(adapter)).details(details);
        change.commit(event).await?;
        Ok(moved)
    }

    /// Deletes the alias and its history.
    pub(crate) async fn delete_alias(
        &self,
        editor: &Editor,
        (adapter, alias): (&str, &str),
        precondition: &Precondition,
    ) -> Result<()> {
        let mut change = self.begin(editor).await?;
        let current = find(&mut change, editor, adapter, alias, None).await?;
        let current = current.ok_or_else(|| Alias::not_found(adapter, alias))?;
        precondition.check(&format!("`{adapter}@{alias}`"), Some(current.revision))?;
        let sql = "DELETE FROM alias_moves WHERE tenant_id = $1 AND adapter = $2 AND alias = $3";
        execute(&mut change, sql, &[&editor.id, &adapter, &alias]).await?;
        let selector = Selector::Alias(alias.into());
        deployments::check_default_adapters(&mut change, editor, adapter, &selector).await?;
        let event = Event::new("alias.delete", Subject::Adapter(adapter));
        change.commit(event.details(json!({"alias": alias}))).await
    }
}

async fn insert(
    change: &mut Change<'_>,
    tenant: &Tenant,
    (adapter, alias): (&str, &str),
    split: &[Portion],
    previous: Option<i64>,
) -> sqlx::Result<Alias> {
    let sql = "UPDATE adapters SET last_move = last_move + 1 WHERE tenant_id = $1 AND name = $2
        RETURNING last_move";
    let revision: i64 = fetch_one(change, sql, &[&tenant.id, &adapter]).await?;
    let sql =
        "INSERT INTO alias_moves (tenant_id, adapter, alias, revision, split, previous, created_at)
        VALUES ($1, $2, $3, $4, $5, $6, $7)
        RETURNING alias, revision, split, previous, created_at";
    let (split, now) = (to_column(&split)?, now());
    let params: Params = &[
        &tenant.id, &adapter, &alias, &revision, &split, &previous, &now,
    ];
    let moved = fetch_one(change, sql, params).await?;
    let sql = "DELETE FROM alias_moves
        WHERE tenant_id = $1 AND adapter = $2 AND alias = $3 AND revision NOT IN (
            SELECT revision FROM alias_moves WHERE tenant_id = $1 AND adapter = $2 AND alias = $3
            ORDER BY revision DESC LIMIT $4)";
    execute(change, sql, &[&tenant.id, &adapter, &alias, &KEPT_MOVES]).await?;
    Ok(moved)
}
