//! The registry: tenants, keys, adapter versions and deployments, in SQLite or Postgres.
//!
//! One set of queries serves both, through sqlx's `Any` driver. The schema is in `migrations/`.

#[macro_use]
mod from_row;

mod adapters;
mod alias_moves;
mod aliases;
mod audit;
mod base_models;
mod blobs;
mod change;
mod connect;
mod deployments;
mod fallback;
mod follow;
mod freshness;
mod imports;
mod keeper;
mod keys;
mod limits;
mod outage;
mod page;
mod pins;
mod pool;
mod postgres;
mod precondition;
mod purge;
mod quota;
mod reserve;
mod revocations;
mod scope;
mod tenants;
mod unloading;
mod usage;
mod versions;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use sqlx::AnyConnection;

pub(crate) use adapters::Version;
pub(crate) use alias_moves::Move;
pub(crate) use aliases::{Alias, CurrentAlias, Portion};
pub(crate) use audit::{AuditEntry, Order};
pub(crate) use base_models::BaseWeights;
pub(crate) use blobs::{BLOBS_AT_ONCE, Blob, BlobUser, Lease};
use change::Change;
pub(crate) use change::{Actor, Editor, Event, Subject};
pub(crate) use deployments::Deployment;
pub(crate) use freshness::{Remembered, Topic};
pub(crate) use imports::FolderImport;
pub(crate) use keeper::{Keeper, Tenure};
pub(crate) use keys::{Grant, Key, Role};
pub(crate) use limits::{Limits, LimitsPatch};
pub(crate) use page::{Page, PageRequest};
pub(crate) use pins::VersionId;
use pool::Transaction;
pub(crate) use precondition::Precondition;
pub(crate) use revocations::{Barred, Revocation};
pub(crate) use scope::{Names, Scope};
pub(crate) use tenants::{DEFAULT_TENANT, Tenant};
pub(crate) use unloading::Switch;
pub(crate) use usage::{Counts, UsageBatch, UsageKey, UsageRow};
pub(crate) use versions::Draft;

use crate::api::http::ApiError;

#[derive(Clone)]
pub(crate) struct Registry {
    pool: pool::Pool,
    freshness: Arc<freshness::Freshness>,
    link: Arc<outage::Link>,
    revoked: Arc<revocations::Known>,
}

impl Registry {
    /// Rises whenever this replica makes a change or hears of one.
    pub(crate) fn epoch(&self) -> u64 {
        self.freshness.epoch.load(Ordering::SeqCst)
    }

    /// Tells this registry from any other that uses the same data folder.
    pub(crate) async fn id(&self) -> Result<String, ApiError> {
        loop {
            if let Some(id) = self.setting("registry_id").await? {
                return Ok(id);
            }
            let mut transaction = self.transaction().await?;
            add_setting(&mut transaction, "registry_id", &new_id("registry")).await?;
            transaction.commit().await?;
        }
    }

    async fn setting(&self, name: &str) -> sqlx::Result<Option<String>> {
        sqlx::query_scalar("SELECT value FROM settings WHERE name = $1")
            .bind(name)
            .fetch_optional(&mut *self.connection().await?)
            .await
    }
}

/// Says whether it was added. Of replicas that start together, only the first adds it.
async fn add_setting(
    connection: &mut AnyConnection,
    name: &str,
    value: &str,
) -> sqlx::Result<bool> {
    let query = "INSERT INTO settings (name, value) VALUES ($1, $2) ON CONFLICT (name) DO NOTHING";
    let added = sqlx::query(query)
        .bind(name)
        .bind(value)
        .execute(connection)
        .await?;
    Ok(added.rows_affected() > 0)
}

async fn put_setting(connection: &mut AnyConnection, name: &str, value: &str) -> sqlx::Result<()> {
    let query = sqlx::query(
        "INSERT INTO settings (name, value) VALUES ($1, $2)
         ON CONFLICT (name) DO UPDATE SET value = $2",
    );
    query
        .bind(name)
        .bind(value)
        .execute(connection)
        .await
        .map(drop)
}

/// Sorts before the ids that were made from this second on.
fn first_id_at(kind: &str, second: i64) -> String {
    format!("{kind}_{:012x}", second * 1000)
}

/// Ids sort by the time at which they were made.
fn new_id(kind: &str) -> String {
    let millisecond = jiff::Timestamp::now().as_millisecond();
    let random = hex::encode(rand::random::<[u8; 6]>());
    format!("{kind}_{millisecond:012x}{random}")
}

pub(crate) fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

fn to_column(value: &impl serde::Serialize) -> sqlx::Result<String> {
    serde_json::to_string(value).map_err(|cause| sqlx::Error::Encode(cause.into()))
}

fn from_column<T: serde::de::DeserializeOwned>(json: &str) -> sqlx::Result<T> {
    serde_json::from_str(json).map_err(|cause| sqlx::Error::Decode(cause.into()))
}
