//! The registry: tenants, keys, adapter versions and deployments, in SQLite or Postgres.
//!
//! One set of queries serves both, through sqlx's `Any` driver. The schema is in `migrations/`.
//!
//! Most files hold the queries of one table. Beneath them, `connect` and `pool` give connections,
//! `query` runs statements, `change` commits a write with its audit entry, `poll` reads other
//! replicas' entries, and `cached` tells from those entries whether a cached answer is still true.

#[macro_use]
mod query;

mod adapters;
mod alias_moves;
mod aliases;
mod audit;
mod base_models;
mod blob_gc;
mod blob_leases;
mod blobs;
mod cached;
mod change;
mod connect;
mod deployments;
mod disk_reserve;
mod error;
mod imports;
mod keys;
mod limits;
mod outage;
mod ownership;
mod page;
mod pins;
mod poll;
mod pool;
mod postgres;
mod precondition;
mod purge;
mod resolve;
mod revocations;
mod scope;
mod storage_limit;
mod tenants;
mod unloading;
mod usage;
mod versions;

use std::sync::{Arc, RwLock};

use sqlx::AnyConnection;

pub(crate) use adapters::Version;
pub(crate) use alias_moves::AliasMove;
pub(crate) use aliases::{Alias, CurrentAlias, Portion};
pub(crate) use audit::{AuditEntry, Order};
pub(crate) use base_models::BaseWeights;
pub(crate) use blob_gc::GC_BATCH;
pub(crate) use blob_leases::Lease;
pub(crate) use blobs::{Blob, BlobReference};
pub(crate) use cached::{CacheTag, Cached};
pub(crate) use change::{Actor, Editor, Subject};
use change::{Change, Event};
pub(crate) use deployments::Deployment;
use error::{Conflict, Result};
pub(crate) use error::{RegistryError, Unloaded};
pub(crate) use imports::FolderImport;
pub(crate) use keys::{Grant, Key, Role};
pub(crate) use limits::{LimitOutOfRange, Limits, LimitsPatch};
pub(crate) use ownership::{DatabaseIdentity, Ownership};
pub(crate) use page::{Page, PageRequest};
pub(crate) use pins::VersionId;
use pool::Transaction;
pub(crate) use postgres::Postgres;
pub(crate) use precondition::Precondition;
use query::{execute, fetch_optional};
pub(crate) use revocations::{Blocked, Revocation};
pub(crate) use scope::{Names, Scope, ScopeError};
pub(crate) use tenants::{DEFAULT_TENANT, Tenant};
pub(crate) use unloading::LoadAction;
pub(crate) use usage::{Counts, UsageBatch, UsageKey, UsageRow};
pub(crate) use versions::NewVersion;

#[derive(Clone)]
pub(crate) struct Registry {
    pool: pool::Pool,
    invalidations: Arc<cached::Invalidations>,
    health: Arc<outage::Health>,
    revoked: Arc<RwLock<revocations::RevokedAccess>>,
}

impl Registry {
    /// Tells this registry from any other that uses the same data folder.
    pub(crate) async fn id(&self) -> Result<String> {
        loop {
            let stored = setting(&mut *self.connection().await?, "registry_id").await?;
            if let Some(id) = stored {
                return Ok(id);
            }
            let mut transaction = self.transaction().await?;
            add_setting(&mut transaction, "registry_id", &new_id("registry")).await?;
            transaction.commit().await?;
        }
    }
}

async fn setting(connection: &mut AnyConnection, name: &str) -> sqlx::Result<Option<String>> {
    let sql = "SELECT value FROM settings WHERE name = $1";
    fetch_optional(connection, sql, &[&name]).await
}

/// Adds a setting unless it exists, and says whether it did. Of replicas that start together, only
/// the first does.
async fn add_setting(
    connection: &mut AnyConnection,
    name: &str,
    value: &str,
) -> sqlx::Result<bool> {
    let sql = "INSERT INTO settings (name, value) VALUES ($1, $2) ON CONFLICT (name) DO NOTHING";
    Ok(execute(connection, sql, &[&name, &value]).await? > 0)
}

async fn put_setting(connection: &mut AnyConnection, name: &str, value: &str) -> sqlx::Result<()> {
    let sql = "INSERT INTO settings (name, value) VALUES ($1, $2)
        ON CONFLICT (name) DO UPDATE SET value = $2";
    execute(connection, sql, &[&name, &value]).await.map(drop)
}

/// A string that sorts before every id made in or after `second`, and after the earlier ones.
fn first_id_at(kind: &str, second: i64) -> String {
    format!("{kind}_{:012x}", second * 1000)
}

/// A random id. Ids of one kind sort by the time at which they were made.
fn new_id(kind: &str) -> String {
    let millisecond = jiff::Timestamp::now().as_millisecond();
    let random = hex::encode(rand::random::<[u8; 6]>());
    format!("{kind}_{millisecond:012x}{random}")
}

/// In Unix seconds, as the registry stores times.
pub(crate) fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

fn to_column(value: &impl serde::Serialize) -> sqlx::Result<String> {
    serde_json::to_string(value).map_err(|cause| sqlx::Error::Encode(cause.into()))
}

fn from_column<T: serde::de::DeserializeOwned>(json: &str) -> sqlx::Result<T> {
    serde_json::from_str(json).map_err(|cause| sqlx::Error::Decode(cause.into()))
}
