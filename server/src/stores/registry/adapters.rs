//! Reads adapters and their immutable versions.

use loraloom_chat::Profile;
use serde::Serialize;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use utoipa::ToSchema;

use super::query::{FromRow, Params, fetch_optional};
use super::{Page, PageRequest, Registry, RegistryError, Result, Tenant, from_column};
use crate::stores::digest::Manifest;
use crate::stores::names::is_name;

/// `$rest` must call the table `v`.
macro_rules! select_versions {
    ($rest:literal) => {
        concat!(
            "SELECT v.tenant_id, v.adapter, v.version, v.base_model, v.base_digest, v.digest,
                    v.lora_rank, v.vocab_size, v.profile, v.inherited, v.replaced, v.warnings,
                    v.source, v.is_copy, v.restores, v.created_at,
                    (SELECT a.unloaded_at FROM adapters a
                     WHERE a.tenant_id = v.tenant_id AND a.name = v.adapter) AS unloaded_at ",
            $rest
        )
    };
}

/// Files and a profile, which never change.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub(crate) struct Version {
    #[serde(skip)]
    pub(crate) tenant_id: String,
    pub(crate) name: String,
    pub(crate) version: i64,
    pub(crate) base_model: String,
    /// Of the base model's weights when its files came.
    pub(crate) base_digest: String,
    /// The SHA-256 of what `sha256sum` prints for its files, in order of name.
    pub(crate) digest: String,
    pub(crate) rank: i64,
    /// Stored so that its template and stops can be resolved without loading its weights.
    #[serde(skip)]
    pub(crate) vocab_size: i64,
    pub(crate) profile: Profile,
    /// The fields of the previous version's profile that its upload kept.
    pub(crate) inherited: Vec<String>,
    /// Those that its upload changed or dropped.
    pub(crate) replaced: Vec<String>,
    /// Where its files were imported from.
    pub(crate) source: Option<String>,
    /// `/v1/load_lora_adapter` made it, so `/v1/unload_lora_adapter` may delete it.
    #[serde(skip)]
    pub(crate) is_copy: bool,
    /// The version of which a rollback made this copy.
    pub(crate) restores: Option<i64>,
    pub(crate) created_at: i64,
    /// Whether the adapter is out of service, with all of its versions.
    pub(crate) unloaded: bool,
    /// Only those about the weights. Those about the template and stops depend on the deployment.
    #[serde(skip)]
    pub(crate) warnings: Vec<String>,
}

impl FromRow for Version {
    fn from_row(row: AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            tenant_id: row.try_get("tenant_id")?,
            name: row.try_get("adapter")?,
            version: row.try_get("version")?,
            base_model: row.try_get("base_model")?,
            base_digest: row.try_get("base_digest")?,
            digest: row.try_get("digest")?,
            rank: row.try_get("lora_rank")?,
            vocab_size: row.try_get("vocab_size")?,
            profile: from_column(row.try_get("profile")?)?,
            inherited: from_column(row.try_get("inherited")?)?,
            replaced: from_column(row.try_get("replaced")?)?,
            source: row.try_get("source")?,
            is_copy: row.try_get::<i64, _>("is_copy")? != 0,
            restores: row.try_get("restores")?,
            created_at: row.try_get("created_at")?,
            unloaded: row.try_get::<Option<i64>, _>("unloaded_at")?.is_some(),
            warnings: from_column(row.try_get("warnings")?)?,
        })
    }
}

impl Version {
    pub(crate) fn not_found(reference: &str) -> RegistryError {
        RegistryError::not_found("adapter", reference)
    }

    /// A copy to base a rollback or a new profile on, without the fields that say how this one came
    /// to be.
    pub(crate) fn derived(&self) -> Self {
        Self {
            inherited: Vec::new(),
            replaced: Vec::new(),
            is_copy: false,
            restores: None,
            ..self.clone()
        }
    }
}

impl Registry {
    /// A version with its files. With no `number`, the newest.
    pub(super) async fn numbered_version(
        &self,
        tenant_id: &str,
        name: &str,
        number: Option<i64>,
    ) -> Result<Option<(Version, Manifest)>> {
        if !is_name(name) {
            return Ok(None);
        }
        // One statement, so that a concurrent delete cannot leave a version without its files.
        let sql = select_versions!(
            ", f.name AS file_name, f.digest AS file_digest
             FROM versions v JOIN version_files f USING (tenant_id, adapter, version)
             WHERE v.tenant_id = $1 AND v.adapter = $2 AND v.version = COALESCE($3,
                 (SELECT MAX(version) FROM versions WHERE tenant_id = $1 AND adapter = $2))"
        );
        let rows: Vec<AnyRow> = self.fetch_all(sql, &[&tenant_id, &name, &number]).await?;
        let file = |row: &AnyRow| Ok((row.try_get("file_name")?, row.try_get("file_digest")?));
        let files = Manifest(rows.iter().map(file).collect::<sqlx::Result<_>>()?);
        let version = rows.into_iter().next().map(Version::from_row).transpose()?;
        Ok(version.map(|version| (version, files)))
    }

    pub(crate) async fn version_before(
        &self,
        tenant: &Tenant,
        name: &str,
        number: i64,
    ) -> Result<Option<i64>> {
        let sql =
            "SELECT version FROM versions WHERE tenant_id = $1 AND adapter = $2 AND version < $3
            ORDER BY version DESC LIMIT 1";
        let params: Params = &[&tenant.id, &name, &number];
        self.fetch_optional(sql, params).await
    }

    /// The newest version of each adapter.
    pub(crate) async fn adapters(
        &self,
        tenant: &Tenant,
        page: &PageRequest,
    ) -> Result<Page<Version>> {
        let sql = select_versions!(
            "FROM versions v WHERE tenant_id = $1 AND adapter > $2 AND version =
                 (SELECT MAX(version) FROM versions WHERE tenant_id = $1 AND adapter = v.adapter)
             ORDER BY adapter LIMIT $3"
        );
        let params: Params = &[&tenant.id, &page.after()?, &page.rows()?];
        let rows = self.fetch_all(sql, params).await?;
        Ok(page.page(rows, |newest: &Version| newest.name.clone()))
    }

    /// For each loaded adapter that has versions for `base_model`: its name, and the number and
    /// creation time of the newest such version.
    pub(crate) async fn adapter_names(
        &self,
        tenant: &Tenant,
        base_model: &str,
    ) -> Result<Vec<(String, i64, i64)>> {
        let sql = "SELECT v.adapter, v.version, v.created_at
            FROM adapters a JOIN versions v ON v.tenant_id = a.tenant_id AND v.adapter = a.name
            WHERE a.tenant_id = $1 AND a.unloaded_at IS NULL AND v.version =
                (SELECT MAX(version) FROM versions
                 WHERE tenant_id = $1 AND adapter = a.name AND base_model = $2)";
        self.fetch_all(sql, &[&tenant.id, &base_model]).await
    }

    /// Oldest first.
    pub(crate) async fn versions(
        &self,
        tenant: &Tenant,
        name: &str,
        page: &PageRequest,
    ) -> Result<Page<Version>> {
        let sql = select_versions!(
            "FROM versions v WHERE tenant_id = $1 AND adapter = $2 AND version > $3
             ORDER BY version LIMIT $4"
        );
        let params: Params = &[&tenant.id, &name, &page.after_number()?, &page.rows()?];
        let rows = self.fetch_all(sql, params).await?;
        Ok(page.page(rows, |row: &Version| row.version.to_string()))
    }
}

/// A version without its files. With no `number`, the newest.
pub(super) async fn find(
    connection: &mut AnyConnection,
    tenant: &Tenant,
    name: &str,
    number: Option<i64>,
) -> sqlx::Result<Option<Version>> {
    if !is_name(name) {
        return Ok(None);
    }
    let sql = select_versions!(
        "FROM versions v WHERE tenant_id = $1 AND adapter = $2 AND version = COALESCE($3,
             (SELECT MAX(version) FROM versions WHERE tenant_id = $1 AND adapter = $2))"
    );
    fetch_optional(connection, sql, &[&tenant.id, &name, &number]).await
}

/// As [`find`], for a version that must exist.
pub(super) async fn require(
    connection: &mut AnyConnection,
    tenant: &Tenant,
    name: &str,
    number: Option<i64>,
) -> Result<Version> {
    let found = find(connection, tenant, name, number).await?;
    found.ok_or_else(|| match number {
        Some(number) => Version::not_found(&format!("{name}/{number}")),
        None => Version::not_found(name),
    })
}
