//! Shares the database's connections out, so that no caller's queries can take them all.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyConnection, AnyPool};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Registry;
use super::connect::Database;
use super::reserve::Reserve;
use crate::services::metering::{CONNECTIONS, database_turn};

/// Changes take locks and then read what the last holder wrote, which a stricter level would
/// answer with an error. A replica that freezes or is cut off would otherwise keep its locks for
/// hours.
const BEGIN_POSTGRES: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
     SET LOCAL idle_in_transaction_session_timeout = '10s'";
const READ_POSTGRES: &str = "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY;
     SET LOCAL idle_in_transaction_session_timeout = '10s'";

#[derive(Clone)]
pub(super) struct Pool {
    pub(super) database: Arc<Database>,
    pub(super) connections: AnyPool,
    /// SQLite's alone.
    pub(super) reserve: Option<Arc<Reserve>>,
    /// For all the requests whose key is still to be looked up.
    strangers: Arc<Semaphore>,
}

impl Pool {
    pub(super) fn new(database: Database, connections: AnyPool) -> Self {
        Self {
            database: database.into(),
            connections,
            reserve: None,
            strangers: Arc::new(Semaphore::new(CONNECTIONS)),
        }
    }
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

/// Stands for its connection in queries, and dropping it undoes them. Whoever holds one must not
/// wait for a second.
pub(super) struct Transaction {
    inner: sqlx::Transaction<'static, Any>,
    reserve: Option<Arc<Reserve>>,
    _turn: Option<OwnedSemaphorePermit>,
}

/// Stands for its connection in queries that only read.
pub(super) enum Reader {
    /// Even one query takes two exchanges, and only a transaction keeps a pooler from sending them
    /// to different sessions.
    Postgres(Transaction),
    Sqlite {
        connection: PoolConnection<Any>,
        _turn: Option<OwnedSemaphorePermit>,
    },
}

impl Registry {
    /// Postgres refuses a write through it; use [`Self::write`] or [`Self::transaction`].
    pub(super) async fn connection(&self) -> sqlx::Result<Reader> {
        if let Database::Postgres(_) = *self.pool.database {
            return Ok(Reader::Postgres(self.start(READ_POSTGRES).await?));
        }
        let _turn = database_turn(&self.pool.strangers).await;
        let connection = self.pool.connections.acquire().await?;
        Ok(Reader::Sqlite { connection, _turn })
    }

    /// For bookkeeping, which the audit log leaves out.
    pub(super) async fn transaction(&self) -> sqlx::Result<Transaction> {
        self.start(self.pool.database.begin()).await
    }

    async fn start(&self, statement: &'static str) -> sqlx::Result<Transaction> {
        let _turn = database_turn(&self.pool.strangers).await;
        Ok(Transaction {
            inner: self.pool.connections.begin_with(statement).await?,
            reserve: self.pool.reserve.clone(),
            _turn,
        })
    }

    /// Runs and commits one statement of bookkeeping, and counts the rows that it changed.
    pub(super) async fn write(
        &self,
        query: sqlx::query::Query<'_, Any, sqlx::any::AnyArguments>,
    ) -> sqlx::Result<u64> {
        let mut transaction = self.transaction().await?;
        let outcome = query.execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(outcome.rows_affected())
    }
}

impl Transaction {
    pub(super) async fn commit(self) -> sqlx::Result<()> {
        self.inner.commit().await
    }

    /// For a change that frees space or withdraws access, and so must work on a full disk. SQLite
    /// writes nothing before the commit.
    pub(super) async fn commit_on_reserve(self) -> sqlx::Result<()> {
        match self.reserve {
            Some(reserve) => reserve.lend_to(self.inner.commit()).await,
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
