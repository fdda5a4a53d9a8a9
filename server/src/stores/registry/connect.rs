//! Opening the registry: connections, and the schema.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{AnyConnection, ConnectOptions, Connection, Executor};

use super::disk_reserve::DiskReserve;
use super::outage::Health;
use super::pool::Pool;
use super::postgres::{Connected, Postgres, can_write};
use super::query::fetch_optional;
use super::{Registry, poll};

const MAX_CONNECTIONS: u32 = 10;
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(2);

/// `FULL` syncs the log at every commit, so an acknowledged change also survives a power cut. The
/// log is reused from its start after 1 MiB, so the [`DiskReserve`] outlasts its growth.
const SQLITE_SETTINGS: &str = "PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL;
     PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 256";

/// The number is `loraloom` in ASCII.
const MIGRATION_LOCK: &str = "SELECT 1 FROM pg_advisory_xact_lock(7813589641267736429)";

pub(super) enum Database {
    Sqlite(PathBuf),
    Postgres(Postgres),
}

impl Database {
    pub(super) async fn connect(&self) -> sqlx::Result<Connected> {
        match self {
            Self::Postgres(postgres) => postgres.connect().await,
            Self::Sqlite(file) => {
                let url = reqwest::Url::from_file_path(file);
                let url = url.map_err(|()| std::io::Error::other("not a full path"))?;
                let url = format!("sqlite://{}?mode=rwc", url.path());
                let options: AnyConnectOptions = url.parse()?;
                let mut connection = options.connect().await?;
                connection.execute(SQLITE_SETTINGS).await?;
                Ok((connection, options))
            }
        }
    }
}

impl Registry {
    pub(crate) async fn open_sqlite(file: &Path) -> anyhow::Result<Self> {
        let opening = async {
            // With the reserve released, a server starts even on a full disk, and can then take
            // deletes.
            let reserve = DiskReserve::beside(file);
            let opening = Self::open(Database::Sqlite(file.into()), Duration::MAX);
            let mut registry = reserve.release_during(opening).await?;
            registry.pool.reserve = Some(reserve.into());
            anyhow::Ok(registry)
        };
        let context = || format!("cannot open the registry {}", file.display());
        opening.await.with_context(context)
    }

    /// Cached answers stay in use for `outage_grace` while the database is down.
    pub(crate) async fn open_postgres(
        postgres: Postgres,
        outage_grace: Duration,
    ) -> anyhow::Result<Self> {
        Self::open(Database::Postgres(postgres), outage_grace).await
    }

    async fn open(database: Database, outage_grace: Duration) -> anyhow::Result<Self> {
        sqlx::any::install_default_drivers();
        // A pool would retry a refused connection until its timeout, and then hide the cause.
        let connected = database.connect().await;
        let (mut first, connect_options) = connected.map_err(|cause| anyhow!("{cause}"))?;
        migrate(&database, &mut first).await?;

        let health = Arc::new(Health::new(outage_grace));
        let options = AnyPoolOptions::new()
            .max_connections(MAX_CONNECTIONS)
            .acquire_timeout(ACQUIRE_TIMEOUT);
        let options = match database {
            Database::Postgres(_) => with_health_checks(options, health.clone()),
            Database::Sqlite(_) => options.after_connect(|connection, _| {
                Box::pin(async { connection.execute(SQLITE_SETTINGS).await.map(drop) })
            }),
        };
        let registry = Self {
            pool: Pool {
                database: database.into(),
                connections: options.connect_lazy_with(connect_options),
                reserve: None,
                permits: None,
            },
            invalidations: Arc::default(),
            health,
            revoked: Arc::default(),
        };
        poll::start(&registry, first).await?;
        Ok(registry)
    }
}

/// Each one's number is its place here, counted from 1.
const MIGRATIONS: [(&str, &str); 4] = [
    (
        "registry",
        include_str!("../../../../migrations/0001_registry.sql"),
    ),
    (
        "unloading",
        include_str!("../../../../migrations/0002_unloading.sql"),
    ),
    (
        "stores",
        include_str!("../../../../migrations/0003_stores.sql"),
    ),
    (
        "key names",
        include_str!("../../../../migrations/0004_key_names.sql"),
    ),
];

/// During a rolling upgrade this build may meet migrations that it does not know. They only add to
/// the schema, unless they set `required_migration` to keep older builds from starting.
async fn migrate(database: &Database, connection: &mut AnyConnection) -> anyhow::Result<()> {
    let migrations = (1..).zip(MIGRATIONS).map(|(version, (name, sql))| {
        let sql = sqlx::SqlStr::from_static(sql);
        Migration::new(version, name.into(), MigrationType::Simple, sql, false)
    });
    let mut migrator = Migrator::with_migrations(migrations.collect());
    migrator.set_ignore_missing(true).set_locking(false);
    let mut transaction = connection.begin_with(database.begin()).await?;
    // Replicas that start together take turns. The migrator's own lock belongs to a session, which
    // behind a pooler would keep it for ever.
    if !is_sqlite(&transaction) {
        transaction.execute(MIGRATION_LOCK).await?;
    }
    let migrated = migrator.run_direct(None, &mut *transaction, false).await;
    migrated.map_err(|cause| anyhow!("{cause}"))?;
    let sql = "SELECT CAST(value AS BIGINT) FROM settings WHERE name = 'required_migration'";
    let required: Option<i64> = fetch_optional(&mut transaction, sql, &[]).await?;
    ensure!(
        required.is_none_or(|version| migrator.version_exists(version)),
        "a newer version of Loraloom has upgraded it; run that version"
    );
    Ok(transaction.commit().await?)
}

/// Drops the connections that a failover leaves behind: to a server that has become read-only, or
/// that neither answers nor closes. The pool's own ping would pass the first kind, and wait on the
/// second until the pool was empty.
fn with_health_checks(options: AnyPoolOptions, health: Arc<Health>) -> AnyPoolOptions {
    options
        .test_before_acquire(false)
        .before_acquire(move |connection, about| {
            let is_suspect = health.has_failed_within(about.age);
            Box::pin(async move { Ok(!is_suspect && is_healthy(connection).await) })
        })
        .after_release(|connection, _| Box::pin(async { Ok(is_healthy(connection).await) }))
}

async fn is_healthy(connection: &mut AnyConnection) -> bool {
    let answer = tokio::time::timeout(PING_TIMEOUT, can_write(connection));
    matches!(answer.await, Ok(Ok(true)))
}

pub(super) fn is_sqlite(connection: &AnyConnection) -> bool {
    connection.backend_name() == "SQLite"
}
