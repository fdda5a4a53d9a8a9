//! The registry's side of collecting unused blobs.
//!
//! A blob is *freed* when a version or a lease lets go of it, *retired* once the collector has
//! found that nothing else uses it, and *removed* once its file is deleted from the store.
//!
//! A writer locks a blob's row to take a lease, and the collector locks it to retire the blob. A
//! retired file's name is never written again, so its delete needs no lock, however late it comes.

use sqlx::AnyConnection;

use super::blobs::file_name;
use super::query::{execute, fetch_all, fetch_optional};
use super::{Change, Registry, Result, Tenant, new_id, now, storage_limit};

/// The most blobs that one transaction, or one request, collects.
pub(crate) const GC_BATCH: usize = 64;

impl Registry {
    /// Drops the leases that have expired or that belong to `ended_run`, a process that has ended.
    /// Then it marks as freed every blob that has neither a lease nor a version.
    pub(crate) async fn free_orphaned_blobs(&self, ended_run: &str) -> Result<()> {
        let mut transaction = self.transaction().await?;
        let sql = "DELETE FROM blob_leases WHERE run = $1 OR expires_at < $2";
        execute(&mut transaction, sql, &[&ended_run, &now()]).await?;
        transaction.commit_even_on_full_disk().await?;
        let sql = "SELECT digest FROM blobs
            WHERE NOT EXISTS (SELECT 1 FROM version_files f WHERE f.digest = blobs.digest)
              AND NOT EXISTS (SELECT 1 FROM blob_leases l WHERE l.digest = blobs.digest)";
        let orphans: Vec<String> = self.fetch_all(sql, &[]).await?;
        for digests in orphans.chunks(GC_BATCH) {
            let mut transaction = self.transaction().await?;
            note_freed(&mut transaction, digests).await?;
            transaction.commit_even_on_full_disk().await?;
        }
        Ok(())
    }

    /// Retires those of one batch of freed blobs that nothing uses. Says whether there may be more.
    pub(crate) async fn retire_freed_blobs(&self) -> Result<bool> {
        let sql = "SELECT digest, id FROM freed_blobs ORDER BY id DESC LIMIT $1";
        let mut freed: Vec<(String, String)> = self.fetch_all(sql, &[&(GC_BATCH as i64)]).await?;
        if freed.is_empty() {
            return Ok(false);
        }
        freed.sort_unstable();
        let mut transaction = self.transaction().await?;
        for (digest, id) in &freed {
            let sql = "UPDATE blobs SET bytes = bytes WHERE digest = $1";
            execute(&mut transaction, sql, &[&digest]).await?;
            let sql = "DELETE FROM blobs WHERE digest = $1
                AND NOT EXISTS (SELECT 1 FROM version_files WHERE digest = $1)
                AND NOT EXISTS (SELECT 1 FROM blob_leases WHERE digest = $1) RETURNING suffix";
            let suffix: Option<String> = fetch_optional(&mut transaction, sql, &[&digest]).await?;
            if let Some(suffix) = suffix {
                retire(&mut transaction, &file_name(digest, &suffix)).await?;
            }
            let sql = "DELETE FROM freed_blobs WHERE id = $1 AND digest = $2";
            execute(&mut transaction, sql, &[&id, &digest]).await?;
        }
        transaction.commit_even_on_full_disk().await?;
        Ok(freed.len() == GC_BATCH)
    }

    /// One batch of the retired file names that are yet to be removed from the store.
    pub(crate) async fn retired_blobs(&self) -> Result<Vec<String>> {
        let sql = "SELECT name FROM retired_blobs WHERE removed_at IS NULL ORDER BY name LIMIT $1";
        self.fetch_all(sql, &[&(GC_BATCH as i64)]).await
    }

    /// `names` must be in the order that [`Self::retired_blobs`] gave, or replicas could deadlock.
    pub(crate) async fn note_blobs_removed(&self, names: &[String]) -> Result<()> {
        let mut transaction = self.transaction().await?;
        for name in names {
            let sql = "UPDATE retired_blobs SET removed_at = $2 WHERE name = $1";
            execute(&mut transaction, sql, &[&name, &now()]).await?;
        }
        Ok(transaction.commit_even_on_full_disk().await?)
    }
}

pub(super) async fn retire(connection: &mut AnyConnection, name: &str) -> sqlx::Result<()> {
    let sql = "INSERT INTO retired_blobs (name) VALUES ($1)
        ON CONFLICT (name) DO UPDATE SET removed_at = NULL";
    execute(connection, sql, &[&name]).await.map(drop)
}

/// Queues `digests`, which must be distinct, for the collector.
pub(super) async fn note_freed(
    connection: &mut AnyConnection,
    digests: &[String],
) -> sqlx::Result<()> {
    let id = new_id("freed");
    for digest in digests {
        let sql = "INSERT INTO freed_blobs (id, digest) VALUES ($1, $2)";
        execute(connection, sql, &[&id, &digest]).await?;
    }
    Ok(())
}

/// Frees the files of a version that is about to be deleted or, with no `number`, of all of the
/// adapter's versions.
pub(super) async fn free_files(
    change: &mut Change<'_>,
    tenant: &Tenant,
    adapter: &str,
    number: Option<i64>,
) -> sqlx::Result<()> {
    let (first, last) = (number.unwrap_or(0), number.unwrap_or(i64::MAX));
    let sql = "DELETE FROM version_files
        WHERE tenant_id = $1 AND adapter = $2 AND version BETWEEN $3 AND $4 RETURNING digest";
    let mut digests: Vec<String> =
        fetch_all(change, sql, &[&tenant.id, &adapter, &first, &last]).await?;
    digests.sort_unstable();
    digests.dedup();
    change.may_use_disk_reserve = true;
    storage_limit::refund(change, tenant, &digests).await?;
    note_freed(change, &digests).await
}
