//! The record of which blobs may be in the store, and of who is writing them.
//!
//! Replicas agree through a blob's row. A writer locks it to take a lease, and the collector locks
//! it to retire a blob that has neither a lease nor a version. A retired file's name is never
//! written again, so its delete needs no lock, however late it arrives.

use std::collections::BTreeMap;

use sqlx::AnyConnection;

use super::{Change, Registry, Tenant, new_id, now, quota};
use crate::api::http::ApiError;
use crate::stores::digest::hex_part;

/// How long the blobs of a replica that died, and never came back, stay in the store.
const LEASE_SECONDS: i64 = 3600;
/// The rows that one transaction, or one request, takes on.
pub(crate) const BLOBS_AT_ONCE: usize = 64;

/// One upload's hold on its blobs.
pub(crate) struct Lease {
    id: String,
    /// Each blob's size, by digest.
    pub(super) blobs: BTreeMap<String, u64>,
}

impl Lease {
    pub(crate) fn new(blobs: BTreeMap<String, u64>) -> Self {
        Self {
            id: new_id("lease"),
            blobs,
        }
    }
}

#[derive(PartialEq)]
pub(crate) struct Blob {
    pub(crate) digest: String,
    pub(crate) bytes: i64,
    suffix: String,
    /// The folder that has it, until the registry's own does.
    pub(crate) borrowed_from: Option<String>,
}

from_row!(Blob {
    digest,
    bytes,
    suffix,
    borrowed_from
});

impl Blob {
    pub(crate) fn file_name(&self) -> String {
        file_name(&self.digest, &self.suffix)
    }
}

fn file_name(digest: &str, suffix: &str) -> String {
    format!("{}{suffix}", hex_part(digest))
}

/// A file of a version.
#[derive(serde::Serialize)]
pub(crate) struct BlobUser {
    pub(crate) tenant: String,
    pub(crate) adapter: String,
    pub(crate) version: i64,
    pub(crate) file: String,
}

from_row!(BlobUser {
    tenant,
    adapter,
    version,
    file
});

macro_rules! select_used_blobs {
    ($rest:literal) => {
        concat!(
            "SELECT digest, bytes, suffix, borrowed_from FROM blobs
             WHERE EXISTS (SELECT 1 FROM version_files f WHERE f.digest = blobs.digest) ",
            $rest
        )
    };
}

impl Registry {
    /// Records blobs before the process `run` writes them, and gives each digest's file name.
    pub(crate) async fn take_lease(
        &self,
        lease: &Lease,
        run: &str,
    ) -> Result<BTreeMap<String, String>, ApiError> {
        self.fill_reserve().await?;
        let (mut transaction, mut names) = (self.transaction().await?, BTreeMap::new());
        // In order of digest, so that two uploads that share blobs cannot deadlock.
        for (digest, &bytes) in &lease.blobs {
            let mut suffix: String = sqlx::query_scalar(
                "INSERT INTO blobs (digest, bytes, created_at) VALUES ($1, $2, $3)
                 ON CONFLICT (digest) DO UPDATE SET bytes = $2 RETURNING suffix",
            )
            .bind(digest)
            .bind(bytes as i64)
            .bind(now())
            .fetch_one(&mut *transaction)
            .await?;
            // A statement of its own: one that waits for a lock does not see what its holder added.
            let retired = sqlx::query("SELECT name FROM retired_blobs WHERE name = $1");
            let retired = retired.bind(file_name(digest, &suffix));
            if retired.fetch_optional(&mut *transaction).await?.is_some() {
                suffix = format!(".{:016x}", rand::random::<u64>());
                let rename = sqlx::query("UPDATE blobs SET suffix = $2 WHERE digest = $1");
                let rename = rename.bind(digest).bind(&suffix);
                rename.execute(&mut *transaction).await?;
            }
            sqlx::query(
                "INSERT INTO blob_leases (id, digest, run, expires_at) VALUES ($1, $2, $3, $4)",
            )
            .bind(&lease.id)
            .bind(digest)
            .bind(run)
            .bind(now() + LEASE_SECONDS)
            .execute(&mut *transaction)
            .await?;
            names.insert(digest.clone(), file_name(digest, &suffix));
        }
        transaction.commit().await?;
        Ok(names)
    }

    /// Says whether it was still held, and so had not become a version.
    pub(crate) async fn drop_lease(&self, lease: &Lease) -> Result<bool, ApiError> {
        let mut transaction = self.transaction().await?;
        let query = sqlx::query_scalar("DELETE FROM blob_leases WHERE id = $1 RETURNING digest");
        let digests: Vec<String> = query.bind(&lease.id).fetch_all(&mut *transaction).await?;
        if digests.is_empty() {
            return Ok(false);
        }
        note_freed(&mut transaction, &digests).await?;
        transaction.commit_on_reserve().await?;
        Ok(true)
    }

    /// Drops the leases that have run out, and those of a process that is known to have ended.
    /// Then it looks through all blobs for those that lost their last user unnoted.
    pub(crate) async fn find_stranded_blobs(&self, ended_run: &str) -> Result<(), ApiError> {
        let mut transaction = self.transaction().await?;
        sqlx::query("DELETE FROM blob_leases WHERE run = $1 OR expires_at < $2")
            .bind(ended_run)
            .bind(now())
            .execute(&mut *transaction)
            .await?;
        transaction.commit_on_reserve().await?;
        let stranded: Vec<String> = sqlx::query_scalar(
            "SELECT digest FROM blobs
             WHERE NOT EXISTS (SELECT 1 FROM version_files f WHERE f.digest = blobs.digest)
               AND NOT EXISTS (SELECT 1 FROM blob_leases l WHERE l.digest = blobs.digest)",
        )
        .fetch_all(&mut *self.connection().await?)
        .await?;
        for digests in stranded.chunks(BLOBS_AT_ONCE) {
            let mut transaction = self.transaction().await?;
            note_freed(&mut transaction, digests).await?;
            transaction.commit_on_reserve().await?;
        }
        Ok(())
    }

    /// Retires some of the freed blobs, if they have no user left. Says whether more may wait.
    pub(crate) async fn retire_freed_blobs(&self) -> Result<bool, ApiError> {
        let query = sqlx::query_as("SELECT digest, id FROM freed_blobs ORDER BY id DESC LIMIT $1");
        let query = query.bind(BLOBS_AT_ONCE as i64);
        let mut freed: Vec<(String, String)> =
            query.fetch_all(&mut *self.connection().await?).await?;
        if freed.is_empty() {
            return Ok(false);
        }
        freed.sort_unstable();
        let mut transaction = self.transaction().await?;
        for (digest, id) in &freed {
            let lock = sqlx::query("UPDATE blobs SET bytes = bytes WHERE digest = $1");
            lock.bind(digest).execute(&mut *transaction).await?;
            let suffix: Option<String> = sqlx::query_scalar(
                "DELETE FROM blobs WHERE digest = $1
                 AND NOT EXISTS (SELECT 1 FROM version_files WHERE digest = $1)
                 AND NOT EXISTS (SELECT 1 FROM blob_leases WHERE digest = $1) RETURNING suffix",
            )
            .bind(digest)
            .fetch_optional(&mut *transaction)
            .await?;
            if let Some(suffix) = suffix {
                retire(&mut transaction, &file_name(digest, &suffix)).await?;
            }
            let seen = sqlx::query("DELETE FROM freed_blobs WHERE id = $1 AND digest = $2");
            seen.bind(id)
                .bind(digest)
                .execute(&mut *transaction)
                .await?;
        }
        transaction.commit_on_reserve().await?;
        Ok(freed.len() == BLOBS_AT_ONCE)
    }

    /// Some of the file names that are retired, and may still be in the store.
    pub(crate) async fn retired_blobs(&self) -> Result<Vec<String>, ApiError> {
        let query = sqlx::query_scalar(
            "SELECT name FROM retired_blobs WHERE removed_at IS NULL ORDER BY name LIMIT $1",
        );
        let query = query.bind(BLOBS_AT_ONCE as i64);
        Ok(query.fetch_all(&mut *self.connection().await?).await?)
    }

    /// `names` must be in the order that [`Self::retired_blobs`] gave.
    pub(crate) async fn note_blobs_removed(&self, names: &[String]) -> Result<(), ApiError> {
        let mut transaction = self.transaction().await?;
        for name in names {
            let query = sqlx::query("UPDATE retired_blobs SET removed_at = $2 WHERE name = $1");
            let query = query.bind(name).bind(now());
            query.execute(&mut *transaction).await?;
        }
        Ok(transaction.commit_on_reserve().await?)
    }

    pub(crate) async fn is_blob_leased(&self, digest: &str) -> Result<bool, ApiError> {
        let query =
            sqlx::query("SELECT id FROM blob_leases WHERE digest = $1 LIMIT 1").bind(digest);
        let lease = query.fetch_optional(&mut *self.connection().await?).await?;
        Ok(lease.is_some())
    }

    /// `None` if no version uses it.
    pub(crate) async fn used_blob(&self, digest: &str) -> Result<Option<Blob>, ApiError> {
        let query = sqlx::query_as(select_used_blobs!("AND digest = $1")).bind(digest);
        Ok(query.fetch_optional(&mut *self.connection().await?).await?)
    }

    pub(crate) async fn used_blobs(&self) -> Result<Vec<Blob>, ApiError> {
        let query = sqlx::query_as(select_used_blobs!("ORDER BY digest"));
        Ok(query.fetch_all(&mut *self.connection().await?).await?)
    }

    pub(crate) async fn borrowed_blobs(&self) -> Result<Vec<Blob>, ApiError> {
        let query = sqlx::query_as(select_used_blobs!("AND borrowed_from IS NOT NULL"));
        Ok(query.fetch_all(&mut *self.connection().await?).await?)
    }

    pub(crate) async fn note_blob_copied(&self, blob: &Blob) -> Result<(), ApiError> {
        let mut transaction = self.transaction().await?;
        let query = "UPDATE blobs SET borrowed_from = NULL WHERE digest = $1 AND suffix = $2";
        let query = sqlx::query(query).bind(&blob.digest).bind(&blob.suffix);
        if query.execute(&mut *transaction).await?.rows_affected() == 0 {
            // It was retired meanwhile, and the copy may have landed after the delete.
            retire(&mut transaction, &blob.file_name()).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub(crate) async fn blob_users(&self, digest: &str) -> Result<Vec<BlobUser>, ApiError> {
        let query = sqlx::query_as(
            "SELECT t.name AS tenant, f.adapter, f.version, f.name AS file
             FROM version_files f JOIN tenants t ON t.id = f.tenant_id
             WHERE f.digest = $1 AND t.purged_at IS NULL ORDER BY 1, 2, 3, 4",
        );
        let query = query.bind(digest);
        Ok(query.fetch_all(&mut *self.connection().await?).await?)
    }
}

async fn retire(connection: &mut AnyConnection, name: &str) -> sqlx::Result<()> {
    let query = sqlx::query(
        "INSERT INTO retired_blobs (name) VALUES ($1)
         ON CONFLICT (name) DO UPDATE SET removed_at = NULL",
    );
    query.bind(name).execute(connection).await.map(drop)
}

/// Puts distinct `digests` before the collector.
pub(super) async fn note_freed(
    connection: &mut AnyConnection,
    digests: &[String],
) -> sqlx::Result<()> {
    let id = new_id("freed");
    for digest in digests {
        let query = sqlx::query("INSERT INTO freed_blobs (id, digest) VALUES ($1, $2)");
        query
            .bind(&id)
            .bind(digest)
            .execute(&mut *connection)
            .await?;
    }
    Ok(())
}

/// Ends `lease` in the transaction that makes its version, before that has its files. If the lease
/// ran out, its blobs may be gone.
pub(super) async fn redeem(
    change: &mut AnyConnection,
    tenant: &Tenant,
    lease: &Lease,
) -> Result<(), ApiError> {
    let query = sqlx::query("DELETE FROM blob_leases WHERE id = $1").bind(&lease.id);
    if query.execute(&mut *change).await?.rows_affected() != lease.blobs.len() as u64 {
        return Err(ApiError::unavailable(
            "storing the adapter's files took too long; send it again",
        ));
    }
    Ok(quota::charge(change, tenant, lease).await?)
}

/// Takes its files from a version of `adapter` that is about to be deleted or, with no `number`,
/// from every version.
pub(super) async fn release(
    change: &mut Change<'_>,
    tenant: &Tenant,
    adapter: &str,
    number: Option<i64>,
) -> sqlx::Result<()> {
    let mut digests: Vec<String> = sqlx::query_scalar(
        "DELETE FROM version_files
         WHERE tenant_id = $1 AND adapter = $2 AND version BETWEEN $3 AND $4 RETURNING digest",
    )
    .bind(&tenant.id)
    .bind(adapter)
    .bind(number.unwrap_or(0))
    .bind(number.unwrap_or(i64::MAX))
    .fetch_all(&mut **change)
    .await?;
    digests.sort_unstable();
    digests.dedup();
    change.is_urgent = true;
    quota::refund(change, tenant, &digests).await?;
    note_freed(change, &digests).await
}
