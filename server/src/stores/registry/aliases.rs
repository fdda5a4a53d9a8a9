//! Reads aliases, each with the history of its moves.

use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use utoipa::ToSchema;

use super::query::{FromRow, Params, fetch_all, fetch_optional};
use super::{Page, PageRequest, Registry, RegistryError, Result, Tenant, adapters, from_column};
use crate::stores::names::is_name;

macro_rules! select_aliases {
    ($rest:literal) => {
        concat!(
            "SELECT alias, revision, split, previous, created_at FROM alias_moves
             WHERE tenant_id = $1 AND adapter = $2 AND ",
            $rest
        )
    };
}

/// Where one move left an alias.
#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Alias {
    pub(crate) name: String,
    /// Null while it splits its traffic.
    version: Option<i64>,
    pub(crate) split: Vec<Portion>,
    /// Counts the moves of all the adapter's aliases.
    pub(crate) revision: i64,
    /// The revision to which a rollback returns.
    #[serde(skip)]
    pub(super) previous: Option<i64>,
    moved_at: i64,
}

/// Where an alias is now.
#[derive(Serialize, ToSchema)]
pub(crate) struct CurrentAlias {
    #[serde(flatten)]
    pub(crate) alias: Alias,
    /// Whether it has an earlier place, whose versions all exist.
    can_roll_back: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Portion {
    pub(crate) version: i64,
    #[schema(maximum = 1000000)]
    pub(crate) weight: u32,
}

impl FromRow for Alias {
    fn from_row(row: AnyRow) -> sqlx::Result<Self> {
        let split: Vec<Portion> = from_column(row.try_get("split")?)?;
        Ok(Self {
            name: row.try_get("alias")?,
            version: (split.len() == 1).then(|| split[0].version),
            split,
            revision: row.try_get("revision")?,
            previous: row.try_get("previous")?,
            moved_at: row.try_get("created_at")?,
        })
    }
}

impl Alias {
    pub(crate) fn not_found(adapter: &str, alias: &str) -> RegistryError {
        RegistryError::not_found("alias", &format!("{adapter}@{alias}"))
    }
}

impl Registry {
    pub(crate) async fn alias(
        &self,
        tenant: &Tenant,
        adapter: &str,
        alias: &str,
    ) -> Result<Option<Alias>> {
        let mut connection = self.connection().await?;
        Ok(find(&mut connection, tenant, adapter, alias, None).await?)
    }

    pub(crate) async fn describe_alias(
        &self,
        tenant: &Tenant,
        adapter: &str,
        alias: Alias,
    ) -> Result<CurrentAlias> {
        let mut connection = self.connection().await?;
        let earlier = rollback_target(&mut connection, tenant, adapter, &alias).await?;
        let mut can_roll_back = earlier.is_some();
        for portion in earlier.into_iter().flat_map(|earlier| earlier.split) {
            let found = adapters::find(&mut connection, tenant, adapter, Some(portion.version));
            can_roll_back &= found.await?.is_some();
        }
        Ok(CurrentAlias {
            alias,
            can_roll_back,
        })
    }

    pub(crate) async fn aliases(
        &self,
        tenant: &Tenant,
        adapter: &str,
        page: &PageRequest,
    ) -> Result<Page<CurrentAlias>> {
        let (after, rows) = (page.after()?, page.rows()?);
        let all = all(&mut *self.connection().await?, tenant, adapter).await?;
        let later = all.into_iter().filter(|alias| alias.name.as_str() > after);
        let mut described = Vec::new();
        for alias in later.take(rows as usize) {
            described.push(self.describe_alias(tenant, adapter, alias).await?);
        }
        Ok(page.page(described, |current| current.alias.name.clone()))
    }

    pub(crate) async fn alias_names(&self, tenant: &Tenant, adapter: &str) -> Result<Vec<String>> {
        let all = all(&mut *self.connection().await?, tenant, adapter).await?;
        Ok(all.into_iter().map(|alias| alias.name).collect())
    }

    /// Oldest first.
    pub(crate) async fn alias_history(
        &self,
        tenant: &Tenant,
        adapter: &str,
        alias: &str,
        page: &PageRequest,
    ) -> Result<Page<Alias>> {
        let sql = select_aliases!("alias = $3 AND revision > $4 ORDER BY revision LIMIT $5");
        let (after, limit) = (page.after_number()?, page.rows()?);
        let params: Params = &[&tenant.id, &adapter, &alias, &after, &limit];
        let rows = self.fetch_all(sql, params).await?;
        Ok(page.page(rows, |row: &Alias| row.revision.to_string()))
    }
}

/// The alias at `revision`, or else as it is now.
pub(super) async fn find(
    connection: &mut AnyConnection,
    tenant: &Tenant,
    adapter: &str,
    alias: &str,
    revision: Option<i64>,
) -> sqlx::Result<Option<Alias>> {
    if !is_name(adapter) || !is_name(alias) {
        return Ok(None);
    }
    let sql = select_aliases!(
        "alias = $3 AND revision = COALESCE($4, revision) ORDER BY revision DESC LIMIT 1"
    );
    fetch_optional(connection, sql, &[&tenant.id, &adapter, &alias, &revision]).await
}

/// The revision of `alias` to which a rollback would return.
pub(super) async fn rollback_target(
    connection: &mut AnyConnection,
    tenant: &Tenant,
    adapter: &str,
    alias: &Alias,
) -> sqlx::Result<Option<Alias>> {
    match alias.previous {
        None => Ok(None),
        revision => find(connection, tenant, adapter, &alias.name, revision).await,
    }
}

/// The newest revision of each of the adapter's aliases, sorted by name.
pub(super) async fn all(
    connection: &mut AnyConnection,
    tenant: &Tenant,
    adapter: &str,
) -> sqlx::Result<Vec<Alias>> {
    let sql = select_aliases!(
        "revision IN (
             SELECT MAX(revision) FROM alias_moves WHERE tenant_id = $1 AND adapter = $2
             GROUP BY alias)"
    );
    let mut aliases: Vec<Alias> = fetch_all(connection, sql, &[&tenant.id, &adapter]).await?;
    aliases.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(aliases)
}
