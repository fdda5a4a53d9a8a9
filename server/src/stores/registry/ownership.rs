//! Tells the registry that owns a folder of blobs from a copy of it, such as a restored dump.
//!
//! A copy has all the same rows. But one row records the identity of the database that the registry
//! was in, and a copy finds itself in another. It then takes a new folder, so that no two
//! registries delete from one.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use super::connect::{Database, is_sqlite};
use super::query::{Params, execute, exists, fetch_one, fetch_optional};
use super::{Registry, Result, from_column, new_id, put_setting, to_column};
use crate::stores::disk::DiskError;

const INHERITED_SETTING: &str = "inherited_revocations";

/// What identifies a database and is in no dump of it. It is stored in the column `keeper`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DatabaseIdentity {
    /// SQLite's inode and creation time, or Postgres's system identifier and object ids.
    database: String,
    /// When the Postgres server started.
    started: String,
    addresses: BTreeSet<String>,
}

impl DatabaseIdentity {
    /// A disk snapshot of a Postgres server has the same `database`, and so has a promoted standby.
    /// The standby counts as the same, since it takes over a known address. So does a server that
    /// is reached at a new address and has not restarted.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.database == other.database
            && (self.started == other.started || !self.addresses.is_disjoint(&other.addresses))
    }
}

/// The registry's folder in one blob store, and the evidence of who owns it.
pub(crate) struct Ownership {
    pub(crate) folder: String,
    /// The database that this process is connected to.
    pub(crate) present: DatabaseIdentity,
    /// The database that last used the store, if one is recorded.
    pub(crate) recorded: Option<DatabaseIdentity>,
}

impl Ownership {
    pub(crate) fn is_up_to_date(&self) -> bool {
        self.recorded.as_ref() == Some(&self.updated())
    }

    /// What to record: the present database, with the addresses at which it was seen before.
    fn updated(&self) -> DatabaseIdentity {
        let mut identity = self.present.clone();
        if let Some(recorded) = self.recorded.as_ref().filter(|it| it.is_same(&identity)) {
            identity.addresses.extend(recorded.addresses.clone());
        }
        identity
    }
}

/// The folders whose revocations a new copy is yet to apply.
#[derive(Serialize, Deserialize)]
pub(crate) struct InheritedRevocations {
    /// The folder of the registry that was copied.
    folder: String,
    /// Sorts before the folders that were made after the last change that the copy knows of.
    later: String,
}

impl InheritedRevocations {
    /// A folder that was made after the dump may belong to an earlier restore, which has served in
    /// the original's place since. One that was made before the dump belongs to a copy that ran
    /// beside the original.
    pub(crate) fn covers(&self, folder: &str) -> bool {
        folder == self.folder || folder > self.later.as_str()
    }
}

impl Registry {
    pub(crate) async fn ownership(&self, store: &str) -> Result<Ownership> {
        let mut connection = self.connection().await?;
        Ok(Ownership {
            folder: folder(&mut connection).await?,
            present: self.pool.database.identity(&mut connection).await?,
            recorded: recorded(&mut connection, store).await?,
        })
    }

    pub(crate) async fn blob_folder(&self) -> Result<String> {
        Ok(folder(&mut *self.connection().await?).await?)
    }

    /// Whether the audit log is empty, so that no server has used this registry.
    pub(crate) async fn is_new(&self) -> Result<bool> {
        Ok(self.last_audit_id().await? == 0)
    }

    /// Whether it may be a copy of a registry of 0.1.0, which recorded no identity. A SQLite file
    /// gives no evidence either way, so it may. In Postgres each audit entry commits alone, so two
    /// entries from one transaction show a restore.
    pub(crate) async fn may_be_unmarked_copy(&self) -> Result<bool> {
        let mut connection = self.connection().await?;
        if is_sqlite(&connection) {
            return Ok(!exists(&mut connection, "SELECT store FROM blob_stores", &[]).await?);
        }
        let sql =
            "SELECT COUNT(DISTINCT writer) < COUNT(*) AND NOT EXISTS (SELECT FROM blob_stores)
            FROM (SELECT xmin::text AS writer FROM audit_log ORDER BY id DESC LIMIT 2) AS newest";
        Ok(fetch_one(&mut connection, sql, &[]).await?)
    }

    /// Records the present database as the owner, and gives a copy a new folder. `false` means that
    /// another replica did so first.
    pub(crate) async fn record_ownership(
        &self,
        store: &str,
        ownership: &Ownership,
        is_copy: bool,
    ) -> Result<bool> {
        let mut transaction = self.transaction().await?;
        let sql = "UPDATE settings SET value = value WHERE name = 'registry_id'";
        execute(&mut transaction, sql, &[]).await?;
        if recorded(&mut transaction, store).await? != ownership.recorded {
            return Ok(false);
        }
        let sql = "INSERT INTO blob_stores (store, keeper) VALUES ($1, $2)
            ON CONFLICT (store) DO UPDATE SET keeper = $2";
        let params: Params = &[&store, &to_column(&ownership.updated())?];
        execute(&mut transaction, sql, params).await?;
        if is_copy {
            move_to_new_folder(&mut transaction, &ownership.folder).await?;
        }
        transaction.commit().await?;
        Ok(true)
    }

    pub(crate) async fn inherited_revocations(&self) -> Result<Option<InheritedRevocations>> {
        let json = super::setting(&mut *self.connection().await?, INHERITED_SETTING).await?;
        Ok(json.as_deref().map(from_column).transpose()?)
    }

    pub(crate) async fn clear_inherited_revocations(&self) -> Result<()> {
        let sql = "DELETE FROM settings WHERE name = $1";
        self.write(sql, &[&INHERITED_SETTING]).await
    }
}

impl Database {
    async fn identity(&self, connection: &mut AnyConnection) -> Result<DatabaseIdentity> {
        Ok(match self {
            Self::Sqlite(file) => {
                let file = tokio::fs::metadata(file).await.map_err(DiskError::from)?;
                let created = file.created().ok().and_then(|it| it.try_into().ok());
                let created = created.unwrap_or(jiff::Timestamp::UNIX_EPOCH);
                DatabaseIdentity {
                    database: format!("{} {created}", file.ino()),
                    ..DatabaseIdentity::default()
                }
            }
            Self::Postgres(postgres) => {
                let sql =
                    "SELECT concat_ws(' ', system_identifier, d.oid, 'settings'::regclass::oid),
                            extract(epoch FROM pg_postmaster_start_time())::text
                    FROM pg_control_system(), pg_database d WHERE datname = current_database()";
                let (database, started) = fetch_one(connection, sql, &[]).await?;
                DatabaseIdentity {
                    database,
                    started,
                    addresses: postgres.addresses().collect(),
                }
            }
        })
    }
}

/// The setting `blob_folder` or, in a registry that was never a copy, its id.
async fn folder(connection: &mut AnyConnection) -> sqlx::Result<String> {
    let sql = "SELECT value FROM settings WHERE name IN ('blob_folder', 'registry_id')
        ORDER BY name LIMIT 1";
    fetch_one(connection, sql, &[]).await
}

async fn recorded(
    connection: &mut AnyConnection,
    store: &str,
) -> sqlx::Result<Option<DatabaseIdentity>> {
    let sql = "SELECT keeper FROM blob_stores WHERE store = $1";
    let json: Option<String> = fetch_optional(connection, sql, &[&store]).await?;
    json.as_deref().map(from_column).transpose()
}

async fn move_to_new_folder(connection: &mut AnyConnection, folder: &str) -> sqlx::Result<()> {
    let sql = "UPDATE blobs SET borrowed_from = $1 WHERE borrowed_from IS NULL";
    execute(connection, sql, &[&folder]).await?;
    for statement in [
        "DELETE FROM blob_leases",
        "DELETE FROM retired_blobs",
        // Keeps 0.1.0 from starting: it would go on deleting from the folder that is named by the
        // id.
        "INSERT INTO settings (name, value) VALUES ('required_migration', '3')
         ON CONFLICT (name) DO NOTHING",
    ] {
        execute(connection, statement, &[]).await?;
    }
    let sql = "SELECT created_at FROM audit_log ORDER BY id DESC LIMIT 1";
    let changed_at: Option<i64> = fetch_optional(connection, sql, &[]).await?;
    let inherited = InheritedRevocations {
        folder: folder.into(),
        later: super::first_id_at("registry", changed_at.unwrap_or(0)),
    };
    put_setting(connection, INHERITED_SETTING, &to_column(&inherited)?).await?;
    put_setting(connection, "blob_folder", &new_id("registry")).await
}
