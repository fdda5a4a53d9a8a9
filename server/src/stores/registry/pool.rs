//! Connections and transactions. Each takes a permit first, so that no caller can hold all of the
//! pool.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyConnection, AnyPool};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Registry;
use super::connect::Database;
use super::disk_reserve::DiskReserve;

/// Changes take locks and then read what the last holder wrote, which fails at a stricter isolation
/// level. Without the timeout, a replica that freezes or is cut off would keep its locks for hours.
const BEGIN_POSTGRES: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
     SET LOCAL idle_in_transaction_session_timeout = '10s'";
const READ_POSTGRES: &str = "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY;
     SET LOCAL idle_in_transaction_session_timeout = '10s'";

#[derive(Clone)]
pub(super) struct Pool {
    pub(super) database: Arc<Database>,
    pub(super) connections: AnyPool,
    /// `None` for Postgres.
    pub(super) reserve: Option<Arc<DiskReserve>>,
    /// `None` until [`Registry::with_permits`], as during start-up and in one-off commands.
    pub(super) permits: Option<Arc<Semaphore>>,
}

impl Database {
    /// The statement that starts a transaction.
    pub(super) fn begin(&self) -> &'static str {
        match self {
            Self::Sqlite(_) => "BEGIN",
            Self::Postgres(_) => BEGIN_POSTGRES,
        }
    }
}

/// Dereferences to its connection, and rolls back when dropped. Its holder must not wait for a
/// second connection, or the pool could deadlock.
pub(super) struct Transaction {
    inner: sqlx::Transaction<'static, Any>,
    reserve: Option<Arc<DiskReserve>>,
    _permit: Option<OwnedSemaphorePermit>,
}

/// A connection for queries that only read.
pub(super) enum Reader {
    /// Even one query takes two round trips, and only a transaction keeps a pooler such as
    /// PgBouncer from sending them to different sessions.
    Postgres(Transaction),
    Sqlite {
        connection: PoolConnection<Any>,
        _permit: Option<OwnedSemaphorePermit>,
    },
}

impl Registry {
    /// A clone each of whose connections first waits for one of `permits`.
    pub(crate) fn with_permits(&self, permits: Arc<Semaphore>) -> Self {
        let mut registry = self.clone();
        registry.pool.permits = Some(permits);
        registry
    }

    async fn permit(&self) -> Option<OwnedSemaphorePermit> {
        self.pool.permits.clone()?.acquire_owned().await.ok()
    }

    /// For reads. Postgres refuses a write through it: use [`Self::write`] or
    /// [`Self::transaction`].
    pub(super) async fn connection(&self) -> sqlx::Result<Reader> {
        if let Database::Postgres(_) = *self.pool.database {
            return Ok(Reader::Postgres(self.start(READ_POSTGRES).await?));
        }
        let _permit = self.permit().await;
        let connection = self.pool.connections.acquire().await?;
        Ok(Reader::Sqlite {
            connection,
            _permit,
        })
    }

    /// For writes that get no audit entry. Those that do go through [`Self::begin`].
    pub(super) async fn transaction(&self) -> sqlx::Result<Transaction> {
        self.start(self.pool.database.begin()).await
    }

    async fn start(&self, statement: &'static str) -> sqlx::Result<Transaction> {
        let _permit = self.permit().await;
        Ok(Transaction {
            inner: self.pool.connections.begin_with(statement).await?,
            reserve: self.pool.reserve.clone(),
            _permit,
        })
    }
}

impl Transaction {
    pub(super) async fn commit(self) -> sqlx::Result<()> {
        self.inner.commit().await
    }

    /// For a change that frees space or withdraws access, and so must work on a full disk. SQLite
    /// writes nothing before the commit.
    pub(super) async fn commit_even_on_full_disk(self) -> sqlx::Result<()> {
        match self.reserve {
            Some(reserve) => reserve.release_during(self.inner.commit()).await,
            None => self.inner.commit().await,
        }
    }
}

impl Deref for Transaction {
    type Target = AnyConnection;

    fn deref(&self) -> &AnyConnection {
        &self.inner
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut AnyConnection {
        &mut self.inner
    }
}

impl Deref for Reader {
    type Target = AnyConnection;

    fn deref(&self) -> &AnyConnection {
        match self {
            Self::Postgres(transaction) => transaction,
            Self::Sqlite { connection, .. } => connection,
        }
    }
}

impl DerefMut for Reader {
    fn deref_mut(&mut self) -> &mut AnyConnection {
        match self {
            Self::Postgres(transaction) => transaction,
            Self::Sqlite { connection, .. } => connection,
        }
    }
}
