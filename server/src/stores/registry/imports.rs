//! What the folders on the command line held when they were last imported.

use std::collections::HashMap;

use sqlx::AnyConnection;

use super::{Registry, Result, Tenant};

#[derive(Debug)]
pub(crate) struct FolderImport {
    pub(crate) base_model: String,
    /// A digest of the files' sizes and times.
    pub(crate) stamp: String,
    /// A digest of the files' bytes.
    pub(crate) contents: String,
}

from_row!(FolderImport {
    base_model,
    stamp,
    contents
});

impl Registry {
    pub(crate) async fn last_import(
        &self,
        tenant: &Tenant,
        adapter: &str,
    ) -> Result<Option<FolderImport>> {
        let query = sqlx::query_as(
            "SELECT base_model, stamp, contents FROM folder_imports
             WHERE tenant_id = $1 AND adapter = $2",
        );
        let query = query.bind(&tenant.id).bind(adapter);
        Ok(query.fetch_optional(&mut *self.connection().await?).await?)
    }

    /// Each stamp by its adapter's name, for the adapters that were imported for `base_model` and
    /// are still in service.
    pub(crate) async fn import_stamps(
        &self,
        tenant: &Tenant,
        base_model: &str,
    ) -> Result<HashMap<String, String>> {
        let query = sqlx::query_as(
            "SELECT adapter, stamp FROM folder_imports AS imports
             WHERE tenant_id = $1 AND base_model = $2 AND EXISTS (
                 SELECT 1 FROM versions WHERE tenant_id = $1 AND adapter = imports.adapter)
             AND EXISTS (SELECT 1 FROM adapters
                 WHERE tenant_id = $1 AND name = imports.adapter AND unloaded_at IS NULL)",
        );
        let query = query.bind(&tenant.id).bind(base_model);
        let stamps = query.fetch_all(&mut *self.connection().await?).await?;
        Ok(stamps.into_iter().collect())
    }

    /// Records a new stamp for unchanged contents, unless another import has come meanwhile.
    pub(crate) async fn restamp_import(
        &self,
        tenant: &Tenant,
        adapter: &str,
        import: &FolderImport,
    ) -> Result<()> {
        let update = sqlx::query(
            "UPDATE folder_imports SET stamp = $3
             WHERE tenant_id = $1 AND adapter = $2 AND contents = $4",
        )
        .bind(&tenant.id)
        .bind(adapter)
        .bind(&import.stamp)
        .bind(&import.contents);
        self.write(update).await
    }
}

pub(super) async fn is_recorded(
    change: &mut AnyConnection,
    tenant: &Tenant,
    adapter: &str,
    import: &FolderImport,
) -> sqlx::Result<bool> {
    let found = sqlx::query(
        "SELECT stamp FROM folder_imports
         WHERE tenant_id = $1 AND adapter = $2 AND base_model = $3 AND contents = $4",
    )
    .bind(&tenant.id)
    .bind(adapter)
    .bind(&import.base_model)
    .bind(&import.contents)
    .fetch_optional(change)
    .await?;
    Ok(found.is_some())
}

pub(super) async fn record(
    change: &mut AnyConnection,
    tenant: &Tenant,
    adapter: &str,
    import: &FolderImport,
) -> sqlx::Result<()> {
    sqlx::query(
        "INSERT INTO folder_imports (tenant_id, adapter, base_model, stamp, contents)
         VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT (tenant_id, adapter) DO UPDATE SET base_model = $3, stamp = $4, contents = $5",
    )
    .bind(&tenant.id)
    .bind(adapter)
    .bind(&import.base_model)
    .bind(&import.stamp)
    .bind(&import.contents)
    .execute(change)
    .await?;
    Ok(())
}
