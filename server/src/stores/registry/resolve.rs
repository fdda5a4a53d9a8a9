//! Finds the versions that `name`, `name/3` or `name@alias` stands for.

use sqlx::AnyConnection;

use super::query::fetch_all;
use super::{Alias, Registry, Result, Tenant, Version, aliases};
use crate::stores::digest::Manifest;
use crate::stores::names::{AdapterRef, Selector};

/// Each version's weight in the split of the traffic, the version, and its files.
type Split = Vec<(u32, Version, Manifest)>;

impl Registry {
    /// For an alias that splits its traffic, the version that gets the most.
    pub(crate) async fn version(
        &self,
        tenant: &Tenant,
        reference: &AdapterRef,
    ) -> Result<Option<(Version, Manifest)>> {
        let split = self.weighted_versions(tenant, reference).await?;
        let most = split.into_iter().max_by_key(|&(weight, ..)| weight);
        Ok(most.map(|(_, version, files)| (version, files)))
    }

    /// As [`Self::version`], for one that must exist.
    pub(crate) async fn require_version(
        &self,
        tenant: &Tenant,
        reference: &AdapterRef,
    ) -> Result<(Version, Manifest)> {
        let found = self.version(tenant, reference).await?;
        found.ok_or_else(|| Version::not_found(&reference.to_string()))
    }

    /// The versions that get traffic through `reference`. Empty if it names nothing.
    pub(crate) async fn weighted_versions(
        &self,
        tenant: &Tenant,
        reference: &AdapterRef,
    ) -> Result<Split> {
        let name = &reference.name;
        let number = match &reference.selector {
            Selector::Newest => None,
            Selector::Number(number) => Some(*number),
            Selector::Alias(alias) => return self.resolve_alias(tenant, name, alias).await,
        };
        let found = self.numbered_version(&tenant.id, name, number).await?;
        let found = found.map(|(version, files)| (1, version, files));
        Ok(Vec::from_iter(found))
    }

    /// As [`Self::weighted_versions`], among the versions for the base models `bases`.
    ///
    /// Replicas and deployments may serve different base models, and a version for one must not take
    /// a name out of service on the others. So the name falls back to the last version that it had
    /// for `bases`. If there never was one, this gives the versions for other base models, so that
    /// the error can name theirs.
    pub(crate) async fn weighted_versions_on(
        &self,
        tenant: &Tenant,
        reference: &AdapterRef,
        bases: &[&str],
    ) -> Result<Split> {
        let split = self.weighted_versions(tenant, reference).await?;
        let (served, others): (Split, Split) =
            (split.into_iter()).partition(|(_, version, _)| bases.contains(&&*version.base_model));
        if !served.is_empty() || others.is_empty() {
            return Ok(served);
        }
        let name = &reference.name;
        let newest = newest_by_base(&mut *self.connection().await?, tenant, name).await?;
        let newest = (newest.into_iter()).filter(|(base, _)| bases.contains(&base.as_str()));
        let earlier = match (newest.map(|(_, number)| number).max(), &reference.selector) {
            (None, _) | (_, Selector::Number(_)) => Split::new(),
            (Some(number), Selector::Newest) => {
                let reference = AdapterRef::numbered(name, number);
                self.weighted_versions(tenant, &reference).await?
            }
            (_, Selector::Alias(alias)) => self.last_split_on(tenant, name, alias, bases).await?,
        };
        Ok(if earlier.is_empty() { others } else { earlier })
    }

    async fn resolve_alias(&self, tenant: &Tenant, name: &str, alias: &str) -> Result<Split> {
        let mut tried = None;
        while let Some(alias) = self.alias(tenant, name, alias).await?
            && tried.replace(alias.revision) != Some(alias.revision)
        {
            let mut split = self.existing_versions(tenant, name, &alias).await?;
            // Otherwise the alias has moved since it was read, and its old version was deleted.
            if split.len() == alias.split.len() {
                split.retain(|&(weight, ..)| weight > 0);
                return Ok(split);
            }
        }
        Ok(Split::new())
    }

    /// Walks back through the alias's history as rollbacks would, and so skips the revisions that
    /// were rolled back.
    async fn last_split_on(
        &self,
        tenant: &Tenant,
        name: &str,
        alias: &str,
        bases: &[&str],
    ) -> Result<Split> {
        let mut revision = self.alias(tenant, name, alias).await?;
        while let Some(alias) = revision {
            let mut split = self.existing_versions(tenant, name, &alias).await?;
            split.retain(|(weight, it, _)| *weight > 0 && bases.contains(&&*it.base_model));
            if !split.is_empty() {
                return Ok(split);
            }
            let mut connection = self.connection().await?;
            revision = aliases::rollback_target(&mut connection, tenant, name, &alias).await?;
        }
        Ok(Split::new())
    }

    async fn existing_versions(&self, tenant: &Tenant, name: &str, alias: &Alias) -> Result<Split> {
        let mut split = Split::new();
        for portion in &alias.split {
            let found = self.numbered_version(&tenant.id, name, Some(portion.version));
            if let Some((version, files)) = found.await? {
                split.push((portion.weight, version, files));
            }
        }
        Ok(split)
    }
}

/// Each base model for which `adapter` has versions, with the newest of them.
pub(super) async fn newest_by_base(
    connection: &mut AnyConnection,
    tenant: &Tenant,
    adapter: &str,
) -> sqlx::Result<Vec<(String, i64)>> {
    let sql = "SELECT base_model, MAX(version) FROM versions WHERE tenant_id = $1 AND adapter = $2
        GROUP BY base_model";
    fetch_all(connection, sql, &[&tenant.id, &adapter]).await
}
