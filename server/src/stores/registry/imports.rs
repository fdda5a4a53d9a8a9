//! What the folders on the command line held when they were last imported.

use std::collections::HashMap;

use sqlx::AnyConnection;

use super::query::{Params, execute, exists};
use super::{Registry, Result, Tenant};

#[derive(Debug)]
pub(crate) struct FolderImport {
    pub(crate) base_model: String,
    /// A digest of the files' sizes and times.
    pub(crate) stamp: String,
    /// A digest of the files' bytes.
    pub(crate) contents: String,
}

from_row! { FolderImport: base_model, stamp, contents }

impl Registry {
    pub(crate) async fn last_import(
        &self,
        tenant: &Tenant,
        adapter: &str,
    ) -> Result<Option<FolderImport>> {
        let sql = "SELECT base_model, stamp, contents FROM folder_imports
            WHERE tenant_id = $1 AND adapter = $2";
        self.fetch_optional(sql, &[&tenant.id, &adapter]).await
    }

    /// Each stamp by its adapter's name, for the adapters that were imported for `base_model` and
    /// are still in service.
    pub(crate) async fn import_stamps(
        &self,
        tenant: &Tenant,
        base_model: &str,
    ) -> Result<HashMap<String, String>> {
        let sql = "SELECT adapter, stamp FROM folder_imports AS imports
            WHERE tenant_id = $1 AND base_model = $2 AND EXISTS (
                SELECT 1 FROM versions WHERE tenant_id = $1 AND adapter = imports.adapter)
            AND EXISTS (SELECT 1 FROM adapters
                WHERE tenant_id = $1 AND name = imports.adapter AND unloaded_at IS NULL)";
        let stamps = self.fetch_all(sql, &[&tenant.id, &base_model]).await?;
        Ok(stamps.into_iter().collect())
    }

    /// Records a new stamp for unchanged contents, unless another import has come meanwhile.
    pub(crate) async fn restamp_import(
        &self,
        tenant: &Tenant,
        adapter: &str,
        import: &FolderImport,
    ) -> Result<()> {
        let sql = "UPDATE folder_imports SET stamp = $3
            WHERE tenant_id = $1 AND adapter = $2 AND contents = $4";
        let params: Params = &[&tenant.id, &adapter, &import.stamp, &import.contents];
        self.write(sql, params).await
    }
}

pub(super) async fn is_recorded(
    change: &mut AnyConnection,
    tenant: &Tenant,
    adapter: &str,
    import: &FolderImport,
) -> sqlx::Result<bool> {
    let sql = "SELECT stamp FROM folder_imports
        WHERE tenant_id = $1 AND adapter = $2 AND base_model = $3 AND contents = $4";
    let params: Params = &[&tenant.id, &adapter, &import.base_model, &import.contents];
    exists(change, sql, params).await
}

pub(super) async fn record(
    change: &mut AnyConnection,
    tenant: &Tenant,
    adapter: &str,
    import: &FolderImport,
) -> sqlx::Result<()> {
    let sql = "INSERT INTO folder_imports (tenant_id, adapter, base_model, stamp, contents)
        VALUES ($1, $2, $3, $4, $5)
        ON CONFLICT (tenant_id, adapter) DO UPDATE SET base_model = $3, stamp = $4, contents = $5";
    let params: Params = &[
        &tenant.id,
        &adapter,
        &import.base_model,
        &import.stamp,
        &import.contents,
    ];
    execute(change, sql, params).await.map(drop)
}
