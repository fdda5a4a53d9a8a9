//! Leases, which keep an upload's blobs from being collected until its version is committed.

use std::collections::BTreeMap;

use sqlx::AnyConnection;

use super::blob_gc::note_freed;
use super::blobs::file_name;
use super::query::{Params, execute, exists, fetch_all, fetch_one};
use super::{Registry, RegistryError, Result, Tenant, new_id, now, storage_limit};

/// After this long a lease expires, so that the blobs of a crashed replica's upload are collected.
const LEASE_SECONDS: i64 = 3600;

/// The blobs that one upload writes.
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

impl Registry {
    /// Records blobs before the process with the id `run` writes them, and gives each digest's file
    /// name.
    pub(crate) async fn take_lease(
        &self,
        lease: &Lease,
        run: &str,
    ) -> Result<BTreeMap<String, String>> {
        self.fill_reserve().await?;
        let (mut transaction, mut names) = (self.transaction().await?, BTreeMap::new());
        // In order of digest, so that two uploads that share blobs cannot deadlock.
        for (digest, &bytes) in &lease.blobs {
            let sql = "INSERT INTO blobs (digest, bytes, created_at) VALUES ($1, $2, $3)
                ON CONFLICT (digest) DO UPDATE SET bytes = $2 RETURNING suffix";
            let mut suffix: String =
                fetch_one(&mut transaction, sql, &[&digest, &(bytes as i64), &now()]).await?;
            // A statement of its own, because one that waited for a lock does not see the rows that
            // the lock's holder added.
            let sql = "SELECT name FROM retired_blobs WHERE name = $1";
            if exists(&mut transaction, sql, &[&file_name(digest, &suffix)]).await? {
                suffix = format!(".{:016x}", rand::random::<u64>());
                let sql = "UPDATE blobs SET suffix = $2 WHERE digest = $1";
                execute(&mut transaction, sql, &[&digest, &suffix]).await?;
            }
            let sql =
                "INSERT INTO blob_leases (id, digest, run, expires_at) VALUES ($1, $2, $3, $4)";
            let params: Params = &[&lease.id, &digest, &run, &(now() + LEASE_SECONDS)];
            execute(&mut transaction, sql, params).await?;
            names.insert(digest.clone(), file_name(digest, &suffix));
        }
        transaction.commit().await?;
        Ok(names)
    }

    /// Says whether there was a lease to drop. There is none once its version is committed.
    pub(crate) async fn drop_lease(&self, lease: &Lease) -> Result<bool> {
        let mut transaction = self.transaction().await?;
        let sql = "DELETE FROM blob_leases WHERE id = $1 RETURNING digest";
        let digests: Vec<String> = fetch_all(&mut transaction, sql, &[&lease.id]).await?;
        if digests.is_empty() {
            return Ok(false);
        }
        note_freed(&mut transaction, &digests).await?;
        transaction.commit_even_on_full_disk().await?;
        Ok(true)
    }

    pub(crate) async fn is_blob_leased(&self, digest: &str) -> Result<bool> {
        let sql = "SELECT id FROM blob_leases WHERE digest = $1 LIMIT 1";
        Ok(exists(&mut *self.connection().await?, sql, &[&digest]).await?)
    }
}

/// Ends `lease` and charges its bytes to the tenant. Call it in the transaction that adds the
/// version, before the version's files are inserted. It fails if the lease has expired, since its
/// blobs may be gone.
pub(super) async fn settle(
    change: &mut AnyConnection,
    tenant: &Tenant,
    lease: &Lease,
) -> Result<()> {
    let sql = "DELETE FROM blob_leases WHERE id = $1";
    if execute(change, sql, &[&lease.id]).await? != lease.blobs.len() as u64 {
        return Err(RegistryError::LeaseExpired);
    }
    Ok(storage_limit::charge(change, tenant, lease).await?)
}
