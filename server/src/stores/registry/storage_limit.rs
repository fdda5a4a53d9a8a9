//! The bytes that each tenant stores, as a running sum, and its limit on them.
//!
//! A tenant is charged once for each blob that it uses, whether or not others use it too.

use sqlx::AnyConnection;

use super::query::{execute, exists, fetch_optional};
use super::{Lease, Registry, RegistryError, Result, Tenant, tenants};

const USES_BLOB: &str =
    "SELECT digest FROM version_files WHERE digest = $1 AND tenant_id = $2 LIMIT 1";

/// An SQL expression for a query on `tenants`, with the tenant's id as `$1`: the running sum or, if
/// that is out of date, a new count.
macro_rules! used_bytes {
    () => {
        "COALESCE(CASE WHEN used_bytes_revision = revision THEN used_bytes END,
                  (SELECT CAST(SUM(bytes) AS BIGINT) FROM blobs
                   WHERE digest IN (SELECT digest FROM version_files WHERE tenant_id = $1)), 0)"
    };
}

impl Registry {
    /// The check that [`Self::add_version`] makes, for a caller that is yet to write the blobs.
    pub(crate) async fn check_storage(&self, tenant: &Tenant, lease: &Lease) -> Result<()> {
        check(&mut *self.connection().await?, tenant, lease).await
    }
}

pub(super) async fn check(
    connection: &mut AnyConnection,
    tenant: &Tenant,
    lease: &Lease,
) -> Result<()> {
    // Read again, since the limit may have changed during a long upload.
    let current = tenants::by_id(connection, &tenant.id).await?;
    let Some(limit) = current.and_then(|tenant| tenant.limits.storage_bytes) else {
        return Ok(());
    };
    let sql = concat!("SELECT ", used_bytes!(), " FROM tenants WHERE id = $1");
    let used: Option<i64> = fetch_optional(connection, sql, &[&tenant.id]).await?;
    let used = used.unwrap_or(0) as u64;
    let added = new_bytes(connection, tenant, lease).await?;
    if added == 0 || used + added <= limit {
        return Ok(());
    }
    Err(RegistryError::StorageLimit { added, used, limit })
}

/// Adds a new version's bytes to the sum. Call it before the version's files are inserted.
pub(super) async fn charge(
    change: &mut AnyConnection,
    tenant: &Tenant,
    lease: &Lease,
) -> sqlx::Result<()> {
    let added = new_bytes(change, tenant, lease).await?;
    let sql = concat!(
        "UPDATE tenants SET used_bytes = $2 + ",
        used_bytes!(),
        " WHERE id = $1"
    );
    execute(change, sql, &[&tenant.id, &(added as i64)]).await?;
    Ok(())
}

/// Takes distinct `digests` out of the sum, unless the tenant still uses them. Call it after their
/// files are deleted.
pub(super) async fn refund(
    change: &mut AnyConnection,
    tenant: &Tenant,
    digests: &[String],
) -> sqlx::Result<()> {
    for digest in digests {
        if !exists(change, USES_BLOB, &[&digest, &tenant.id]).await? {
            let sql = "UPDATE tenants SET used_bytes = used_bytes -
                (SELECT bytes FROM blobs WHERE digest = $2) WHERE id = $1";
            execute(change, sql, &[&tenant.id, &digest]).await?;
        }
    }
    Ok(())
}

async fn new_bytes(
    connection: &mut AnyConnection,
    tenant: &Tenant,
    lease: &Lease,
) -> sqlx::Result<u64> {
    let mut sum = 0;
    for (digest, bytes) in &lease.blobs {
        if !exists(connection, USES_BLOB, &[&digest, &tenant.id]).await? {
            sum += bytes;
        }
    }
    Ok(sum)
}
