//! The record of which blobs may be in the store, and of who is writing them.
//!
//! Replicas agree through a blob's row. A writer locks it to take a lease, and the collector holds
//! it from seeing that there is neither a lease nor a version until the blob is gone.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use bytesize::ByteSize;
use sqlx::AnyConnection;

use super::{Registry, Tenant, Transaction, new_id, now, tenants};
use crate::http::ApiError;

/// How long the blobs of a replica that died, and never came back, stay in the store.
const LEASE_SECONDS: i64 = 3600;

/// One upload's hold on its blobs.
pub(crate) struct Lease {
    id: String,
    /// Each blob's size, by digest.
    blobs: BTreeMap<String, u64>,
}

impl Lease {
    pub(crate) fn new(blobs: BTreeMap<String, u64>) -> Self {
        Self {
            id: new_id("lease"),
            blobs,
        }
    }
}

/// A blob that nobody is writing, or can start to write while this lives.
pub(crate) struct IdleBlob {
    /// If so, `finish` removes its row. Until then the row stays, so a crash loses track of nothing.
    pub(crate) is_unused: bool,
    lock: Transaction,
}

impl IdleBlob {
    pub(crate) async fn finish(self) -> Result<(), ApiError> {
        Ok(self.lock.commit().await?)
    }
}

impl Registry {
    /// Records blobs before the process `run` writes them.
    pub(crate) async fn take_lease(&self, lease: &Lease, run: &str) -> Result<(), ApiError> {
        let mut transaction = self.transaction().await?;
        // In order of digest, so that two uploads that share blobs cannot deadlock.
        for (digest, &bytes) in &lease.blobs {
            sqlx::query(
                "INSERT INTO blobs (digest, bytes, created_at) VALUES ($1, $2, $3)
                 ON CONFLICT (digest) DO UPDATE SET bytes = $2",
            )
            .bind(digest)
            .bind(bytes as i64)
            .bind(now())
            .execute(&mut *transaction)
            .await?;
            sqlx::query(
                "INSERT INTO blob_leases (id, digest, run, expires_at) VALUES ($1, $2, $3, $4)",
            )
            .bind(&lease.id)
            .bind(digest)
            .bind(run)
            .bind(now() + LEASE_SECONDS)
            .execute(&mut *transaction)
            .await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Says whether it was still held, and so had not become a version.
    pub(crate) async fn drop_lease(&self, lease: &Lease) -> Result<bool, ApiError> {
        let query = sqlx::query("DELETE FROM blob_leases WHERE id = $1").bind(&lease.id);
        Ok(query
            .execute(&mut *self.connection().await?)
            .await?
            .rows_affected()
            > 0)
    }

    /// Drops the leases that have run out, and those of a process that is known to have ended.
    pub(crate) async fn drop_dead_leases(&self, ended_run: &str) -> Result<(), ApiError> {
        sqlx::query("DELETE FROM blob_leases WHERE run = $1 OR expires_at < $2")
            .bind(ended_run)
            .bind(now())
            .execute(&mut *self.connection().await?)
            .await?;
        Ok(())
    }

    /// These may be in use again by the time that they are locked.
    pub(crate) async fn unused_blobs(&self) -> Result<Vec<String>, ApiError> {
        let query = sqlx::query_scalar(
            "SELECT digest FROM blobs
             WHERE NOT EXISTS (SELECT 1 FROM version_files f WHERE f.digest = blobs.digest)
               AND NOT EXISTS (SELECT 1 FROM blob_leases l WHERE l.digest = blobs.digest)",
        );
        Ok(query.fetch_all(&mut *self.connection().await?).await?)
    }

    pub(crate) async fn is_blob_in_use(&self, digest: &str) -> Result<bool, ApiError> {
        let query = sqlx::query("SELECT name FROM version_files WHERE digest = $1 LIMIT 1");
        let connection = &mut *self.connection().await?;
        Ok(query
            .bind(digest)
            .fetch_optional(connection)
            .await?
            .is_some())
    }

    pub(crate) async fn lock_idle_blob(&self, digest: &str) -> Result<Option<IdleBlob>, ApiError> {
        let mut lock = self.transaction().await?;
        // A statement of its own: one that waits for a lock does not see what its holder added.
        sqlx::query(
            "INSERT INTO blobs (digest, bytes, created_at) VALUES ($1, 0, $2)
             ON CONFLICT (digest) DO UPDATE SET bytes = blobs.bytes",
        )
        .bind(digest)
        .bind(now())
        .execute(&mut *lock)
        .await?;
        let lease = sqlx::query("SELECT id FROM blob_leases WHERE digest = $1 LIMIT 1");
        if lease
            .bind(digest)
            .fetch_optional(&mut *lock)
            .await?
            .is_some()
        {
            return Ok(None);
        }
        let removed = sqlx::query(
            "DELETE FROM blobs
             WHERE digest = $1 AND NOT EXISTS (SELECT 1 FROM version_files WHERE digest = $1)",
        )
        .bind(digest)
        .execute(&mut *lock)
        .await?;
        let is_unused = removed.rows_affected() > 0;
        Ok(Some(IdleBlob { is_unused, lock }))
    }

    /// Spares writing blobs that `add_version` would then refuse.
    pub(crate) async fn check_storage(
        &self,
        tenant: &Tenant,
        lease: &Lease,
    ) -> Result<(), ApiError> {
        check_storage(&mut *self.connection().await?, tenant, lease).await
    }
}

/// Ends `lease` in the transaction that makes its version. If it ran out, its blobs may be gone.
pub(super) async fn redeem(change: &mut AnyConnection, lease: &Lease) -> Result<(), ApiError> {
    let query = sqlx::query("DELETE FROM blob_leases WHERE id = $1").bind(&lease.id);
    if query.execute(change).await?.rows_affected() == lease.blobs.len() as u64 {
        return Ok(());
    }
    Err(ApiError::unavailable(
        "storing the adapter's files took too long; send it again",
    ))
}

/// A tenant is charged once for each blob that it uses, whether or not others use it too.
pub(super) async fn check_storage(
    connection: &mut AnyConnection,
    tenant: &Tenant,
    lease: &Lease,
) -> Result<(), ApiError> {
    // A long upload may have begun under another limit.
    let current = tenants::by_id(connection, &tenant.id).await?;
    let Some(limit) = current.and_then(|tenant| tenant.limits.storage_bytes) else {
        return Ok(());
    };
    let stored: Vec<(String, i64)> = sqlx::query_as(
        "SELECT digest, bytes FROM blobs
         WHERE digest IN (SELECT digest FROM version_files WHERE tenant_id = $1)",
    )
    .bind(&tenant.id)
    .fetch_all(connection)
    .await?;
    let used: u64 = stored.iter().map(|&(_, bytes)| bytes as u64).sum();
    let is_new = |digest: &String| stored.iter().all(|(old, _)| old != digest);
    let new = lease.blobs.iter().filter(|(digest, _)| is_new(digest));
    let added: u64 = new.map(|(_, bytes)| bytes).sum();
    if added == 0 || used + added <= limit {
        return Ok(());
    }
    let [added, used, limit] = [added, used, limit].map(|n| format!("{} ({n} bytes)", ByteSize(n)));
    Err(ApiError::new(
        StatusCode::TOO_MANY_REQUESTS,
        format!(
            "this version would add {added} to the {used} that the tenant stores, but its \
             `storage_bytes` limit is {limit}; delete old versions, or ask for a higher limit"
        ),
    ))
}
