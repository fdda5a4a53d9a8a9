//! Whether this registry is the one that its folder of blobs belongs to, or a copy of that one.
//!
//! A copy holds all the same rows. But one of them says which database the registry was in, and a
//! copy finds itself in another. It then takes a new folder, so no two registries delete from one.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use super::connect::{Database, is_sqlite};
use super::{Registry, from_column, new_id, put_setting, to_column};
use crate::api::http::ApiError;

const INHERITANCE_SETTING: &str = "inherited_revocations";

/// A database, as no dump of it records it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Keeper {
    database: String,
    /// When the Postgres server started.
    started: String,
    addresses: BTreeSet<String>,
}

impl Keeper {
    /// A snapshot of a Postgres server has the same `database`, and so has a promoted standby.
    /// Only the standby takes over an address. And a new address of a running server is no move.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.database == other.database
            && (self.started == other.started || !self.addresses.is_disjoint(&other.addresses))
    }
}

/// What the registry knows of its use of one blob store.
pub(crate) struct Tenure {
    pub(crate) folder: String,
    pub(crate) present: Keeper,
    pub(crate) recorded: Option<Keeper>,
}

impl Tenure {
    pub(crate) fn is_on_record(&self) -> bool {
        self.recorded.as_ref() == Some(&self.updated())
    }

    fn updated(&self) -> Keeper {
        let mut keeper = self.present.clone();
        if let Some(recorded) = self.recorded.as_ref().filter(|it| it.is_same(&keeper)) {
            keeper.addresses.extend(recorded.addresses.clone());
        }
        keeper
    }
}

/// Whose revocations a copy is still to apply.
#[derive(Serialize, Deserialize)]
pub(crate) struct Inheritance {
    folder: String,
    /// Sorts before the folders that were made after the last change that the copy knows of.
    later: String,
}

impl Inheritance {
    /// A folder that began after the dump may be that of an earlier restore, which has served in
    /// the original's place since. One that began before it ran beside the original.
    pub(crate) fn covers(&self, folder: &str) -> bool {
        folder == self.folder || folder > self.later.as_str()
    }
}

impl Registry {
    pub(crate) async fn tenure(&self, store: &str) -> Result<Tenure, ApiError> {
        let mut connection = self.connection().await?;
        Ok(Tenure {
            folder: folder(&mut connection).await?,
            present: self.pool.database.keeper(&mut connection).await?,
            recorded: recorded(&mut connection, store).await?,
        })
    }

    pub(crate) async fn blob_folder(&self) -> Result<String, ApiError> {
        Ok(folder(&mut *self.connection().await?).await?)
    }

    /// Whether nothing has ever been changed in it.
    pub(crate) async fn is_new(&self) -> Result<bool, ApiError> {
        let query = sqlx::query_scalar("SELECT last_id FROM audit_clock");
        let last_id: i64 = query.fetch_one(&mut *self.connection().await?).await?;
        Ok(last_id == 0)
    }

    /// Whether it may be a copy of what 0.1.0 stored, which recorded no keeper. Nothing shows that
    /// of a SQLite file. In Postgres audit entries commit one by one, so only a restore writes two
    /// in one transaction.
    pub(crate) async fn may_be_unmarked_copy(&self) -> Result<bool, ApiError> {
        let mut connection = self.connection().await?;
        if is_sqlite(&connection) {
            let query = sqlx::query_scalar("SELECT COUNT(*) FROM blob_stores");
            let stores: i64 = query.fetch_one(&mut *connection).await?;
            return Ok(stores == 0);
        }
        let query = sqlx::query_scalar(
            "SELECT COUNT(DISTINCT writer) < COUNT(*) AND NOT EXISTS (SELECT FROM blob_stores)
             FROM (SELECT xmin::text AS writer FROM audit_log ORDER BY id DESC LIMIT 2) AS newest",
        );
        Ok(query.fetch_one(&mut *connection).await?)
    }

    /// Records the present keeper, and gives a copy a new folder. Says whether it did: another
    /// replica may have come first.
    pub(crate) async fn record_tenure(
        &self,
        store: &str,
        tenure: &Tenure,
        is_copy: bool,
    ) -> Result<bool, ApiError> {
        let mut transaction = self.transaction().await?;
        let lock = sqlx::query("UPDATE settings SET value = value WHERE name = 'registry_id'");
        lock.execute(&mut *transaction).await?;
        if recorded(&mut transaction, store).await? != tenure.recorded {
            return Ok(false);
        }
        sqlx::query(
            "INSERT INTO blob_stores (store, keeper) VALUES ($1, $2)
             ON CONFLICT (store) DO UPDATE SET keeper = $2",
        )
        .bind(store)
        .bind(to_column(&tenure.updated())?)
        .execute(&mut *transaction)
        .await?;
        if is_copy {
            leave_folder(&mut transaction, &tenure.folder).await?;
        }
        transaction.commit().await?;
        Ok(true)
    }

    pub(crate) async fn inheritance(&self) -> Result<Option<Inheritance>, ApiError> {
        let json = self.setting(INHERITANCE_SETTING).await?;
        Ok(json.as_deref().map(from_column).transpose()?)
    }

    pub(crate) async fn end_inheritance(&self) -> Result<(), ApiError> {
        let query = sqlx::query("DELETE FROM settings WHERE name = $1");
        self.write(query.bind(INHERITANCE_SETTING)).await?;
        Ok(())
    }
}

impl Database {
    async fn keeper(&self, connection: &mut AnyConnection) -> Result<Keeper, ApiError> {
        let ((database, started), addresses) = match self {
            Self::Sqlite(file) => {
                let file = tokio::fs::metadata(file).await?;
                let born = file.created().ok().and_then(|it| it.try_into().ok());
                let born = born.unwrap_or(jiff::Timestamp::UNIX_EPOCH);
                (
                    (format!("{} {born}", file.ino()), String::new()),
                    Vec::new(),
                )
            }
            Self::Postgres(postgres) => {
                let query = sqlx::query_as(
                    "SELECT concat_ws(' ', system_identifier, d.oid, 'settings'::regclass::oid),
                            extract(epoch FROM pg_postmaster_start_time())::text
                     FROM pg_control_system(), pg_database d WHERE datname = current_database()",
                );
                (query.fetch_one(connection).await?, postgres.addresses())
            }
        };
        Ok(Keeper {
            database,
            started,
            addresses: addresses.into_iter().collect(),
        })
    }
}

async fn folder(connection: &mut AnyConnection) -> sqlx::Result<String> {
    let query = "SELECT value FROM settings WHERE name IN ('blob_folder', 'registry_id')
                 ORDER BY name LIMIT 1";
    sqlx::query_scalar(query).fetch_one(connection).await
}

async fn recorded(connection: &mut AnyConnection, store: &str) -> sqlx::Result<Option<Keeper>> {
    let query = sqlx::query_scalar("SELECT keeper FROM blob_stores WHERE store = $1");
    let json: Option<String> = query.bind(store).fetch_optional(connection).await?;
    json.as_deref().map(from_column).transpose()
}

async fn leave_folder(connection: &mut AnyConnection, folder: &str) -> sqlx::Result<()> {
    let borrow = sqlx::query("UPDATE blobs SET borrowed_from = $1 WHERE borrowed_from IS NULL");
    borrow.bind(folder).execute(&mut *connection).await?;
    for statement in [
        "DELETE FROM blob_leases",
        "DELETE FROM retired_blobs",
        // 0.1.0 would go on deleting from the folder that is named by the id.
        "INSERT INTO settings (name, value) VALUES ('required_migration', '3')
         ON CONFLICT (name) DO NOTHING",
    ] {
        sqlx::query(statement).execute(&mut *connection).await?;
    }
    let query = sqlx::query_scalar("SELECT created_at FROM audit_log ORDER BY id DESC LIMIT 1");
    let changed_at: Option<i64> = query.fetch_optional(&mut *connection).await?;
    let inheritance = Inheritance {
        folder: folder.into(),
        later: super::first_id_at("registry", changed_at.unwrap_or(0)),
    };
    put_setting(connection, INHERITANCE_SETTING, &to_column(&inheritance)?).await?;
    put_setting(connection, "blob_folder", &new_id("registry")).await
}
