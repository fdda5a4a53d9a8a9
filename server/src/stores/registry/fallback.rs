//! What a name stands for where only some of its base models are served.
//!
//! Replicas and deployments may serve different base models. A version for one of them must not
//! take an adapter's name, or an alias, out of service on the others.

use sqlx::AnyConnection;

use super::{Registry, Tenant, Version, aliases};
use crate::api::http::ApiError;
use crate::stores::digest::Manifest;
use crate::stores::names::{AdapterRef, Selector};

type Split = Vec<(u32, Version, Manifest)>;

impl Registry {
    /// As [`Self::split`], among the versions for `bases`. If there are none, now or earlier, this
    /// gives the others, so that a refusal can name their base model.
    pub(crate) async fn split_on(
        &self,
        tenant: &Tenant,
        reference: &AdapterRef,
        bases: &[&str],
    ) -> Result<Split, ApiError> {
        let split = self.split(tenant, reference).await?;
        let (here, elsewhere): (Split, Split) =
            (split.into_iter()).partition(|(_, version, _)| bases.contains(&&*version.base_model));
        if !here.is_empty() || elsewhere.is_empty() {
            return Ok(here);
        }
        let name = &reference.name;
        let newest = newest_by_base(&mut *self.connection().await?, tenant, name).await?;
        let newest = (newest.into_iter()).filter(|(base, _)| bases.contains(&base.as_str()));
        let earlier = match (newest.map(|(_, number)| number).max(), &reference.selector) {
            (None, _) | (_, Selector::Number(_)) => Split::new(),
            (Some(number), Selector::Newest) => {
                let reference = AdapterRef::numbered(name, number);
                self.split(tenant, &reference).await?
            }
            (_, Selector::Alias(alias)) => self.earlier_place(tenant, name, alias, bases).await?,
        };
        Ok(if earlier.is_empty() {
            elsewhere
        } else {
            earlier
        })
    }

    /// It goes back as rollbacks would, so a place that was rolled back does not return.
    async fn earlier_place(
        &self,
        tenant: &Tenant,
        name: &str,
        alias: &str,
        bases: &[&str],
    ) -> Result<Split, ApiError> {
        let (mut place, mut split) = (self.alias(tenant, name, alias).await?, Split::new());
        while let Some(current) = place.filter(|_| split.is_empty()) {
            for portion in current.split.iter().filter(|portion| portion.weight > 0) {
                let found = self.numbered_version(&tenant.id, name, Some(portion.version));
                let found = found.await?;
                let found = found.filter(|(version, _)| bases.contains(&&*version.base_model));
                split.extend(found.map(|(version, files)| (portion.weight, version, files)));
            }
            place = aliases::before(&mut *self.connection().await?, tenant, name, &current).await?;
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
    sqlx::query_as(
        "SELECT base_model, MAX(version) FROM versions WHERE tenant_id = $1 AND adapter = $2
         GROUP BY base_model",
    )
    .bind(&tenant.id)
    .bind(adapter)
    .fetch_all(connection)
    .await
}
