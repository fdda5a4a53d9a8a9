//! Deleting a tenant: one short change makes it unreachable, and its rows then go in small steps.

use sqlx::{AnyConnection, AssertSqlSafe};

use super::query::{execute, fetch_all};
use super::revocations::Revoked;
use super::{Editor, Event, Registry, Result, Subject, blob_gc, now};

/// A step holds SQLite's write lock, for which other tenants' changes wait.
const ROWS_PER_STEP: u64 = 64;

/// The tables in which a tenant may have many rows, with their keys. The rest go by cascade.
const OWNED: [(&str, &[&str]); 6] = [
    ("versions", &["adapter", "version"]),
    ("alias_moves", &["adapter", "alias", "revision"]),
    ("adapters", &["name"]),
    ("deployments", &["name"]),
    ("api_keys", &["id"]),
    ("usage", &["day", "base_model", "adapter"]),
];

pub(super) const RECORD_PURGED_NAME: &str =
    "INSERT INTO purged_names (name) VALUES ($1) ON CONFLICT (name) DO NOTHING";

impl Registry {
    /// Makes the tenant unreachable and frees its name. [`Self::continue_purge`] then deletes all
    /// that it owns, apart from its entries in the audit log.
    pub(crate) async fn delete_tenant(&self, editor: &Editor) -> Result<()> {
        let mut change = self.begin(editor).await?;
        // No valid name holds a `~`. The suspension is for replicas of 0.1.0, which do not read
        // `purged_at`.
        let sql =
            "UPDATE tenants SET name = '~' || id, suspended = 1, purged_at = $2 WHERE id = $1";
        execute(&mut change, sql, &[&editor.id, &now()]).await?;
        for statement in [
            "UPDATE adapters SET pinned_at = NULL WHERE tenant_id = $1 AND pinned_at IS NOT NULL",
            "DELETE FROM preloads WHERE tenant_id = $1",
        ] {
            execute(&mut change, statement, &[&editor.id]).await?;
        }
        execute(&mut change, RECORD_PURGED_NAME, &[&editor.name]).await?;
        let (tenant_id, name) = (editor.id.clone(), editor.name.clone());
        change.revoke(Revoked::Purge { tenant_id, name }).await?;
        let event = Event::new("tenant.delete", Subject::Tenant);
        change.commit(event).await
    }

    /// Deletes some of what the last tenant to be purged still owns. Says whether there was one.
    pub(crate) async fn continue_purge(&self) -> Result<bool> {
        let sql =
            "SELECT id FROM tenants WHERE purged_at IS NOT NULL ORDER BY purged_at DESC LIMIT 1";
        let Some(id) = self.fetch_optional::<String>(sql, &[]).await? else {
            return Ok(false);
        };
        let mut transaction = self.transaction().await?;
        let sql = "UPDATE tenants SET revision = revision + 1 WHERE id = $1";
        execute(&mut transaction, sql, &[&id]).await?;
        if delete_some(&mut transaction, &id).await? {
            let sql = "DELETE FROM tenants WHERE id = $1";
            execute(&mut transaction, sql, &[&id]).await?;
        }
        transaction.commit_even_on_full_disk().await?;
        Ok(true)
    }
}

/// Deletes one step's rows, and says whether they were the tenant's last.
async fn delete_some(connection: &mut AnyConnection, tenant_id: &str) -> sqlx::Result<bool> {
    let files = first_rows("version_files", &["adapter", "version", "name"]);
    let sql = AssertSqlSafe(format!("DELETE {files} RETURNING digest"));
    let mut digests: Vec<String> = fetch_all(connection, sql, &[&tenant_id]).await?;
    let mut deleted = digests.len() as u64;
    digests.sort_unstable();
    digests.dedup();
    blob_gc::note_freed(connection, &digests).await?;
    for (table, key) in OWNED {
        if deleted == ROWS_PER_STEP {
            break;
        }
        let sql = AssertSqlSafe(format!("DELETE {}", first_rows(table, key)));
        deleted = execute(connection, sql, &[&tenant_id]).await?;
    }
    Ok(deleted < ROWS_PER_STEP)
}

/// The first rows of tenant `$1`, as a range of the table's key: neither database has a `LIMIT`
/// for deletes.
fn first_rows(table: &str, key: &[&str]) -> String {
    let (columns, backwards) = (key.join(", "), key.join(" DESC, "));
    let owned = format!("FROM {table} WHERE tenant_id = $1");
    format!(
        "{owned} AND ({columns}) <= (
             SELECT {columns}
             FROM (SELECT {columns} {owned} ORDER BY {columns} LIMIT {ROWS_PER_STEP}) AS head
             ORDER BY {backwards} DESC LIMIT 1)"
    )
}
