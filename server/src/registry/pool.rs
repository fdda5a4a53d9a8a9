//! Shares the database's connections out, so that no caller's queries can take them all.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use sqlx::pool::PoolConnection;
use sqlx::{Any, AnyConnection, AnyPool, Executor};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Registry;
use super::connect::is_sqlite;
use crate::metering::{CONNECTIONS, database_turn};

/// A replica that freezes or is cut off in mid-change would otherwise keep its locks for hours.
const IDLE_LIMIT: &str = "SET LOCAL idle_in_transaction_session_timeout = '10s'";

#[derive(Clone)]
pub(super) struct Pool {
    connections: AnyPool,
    /// For all the requests whose key is still to be looked up.
    strangers: Arc<Semaphore>,
}

impl Pool {
    pub(super) fn new(connections: AnyPool) -> Self {
        Self {
            connections,
            strangers: Arc::new(Semaphore::new(CONNECTIONS)),
        }
    }
}

/// Stands for its connection in queries. Whoever holds one must not wait for a second.
pub(super) struct Lent<C> {
    connection: C,
    _turn: Option<OwnedSemaphorePermit>,
}

pub(super) type Transaction = Lent<sqlx::Transaction<'static, Any>>;

impl Registry {
    pub(super) async fn connection(&self) -> sqlx::Result<Lent<PoolConnection<Any>>> {
        let _turn = database_turn(&self.pool.strangers).await;
        let connection = self.pool.connections.acquire().await?;
        Ok(Lent { connection, _turn })
    }

    /// For bookkeeping, which the audit log leaves out. Dropping it undoes its queries.
    pub(super) async fn transaction(&self) -> sqlx::Result<Transaction> {
        let _turn = database_turn(&self.pool.strangers).await;
        let mut connection = self.pool.connections.begin().await?;
        if !is_sqlite(&connection) {
            connection.execute(IDLE_LIMIT).await?;
        }
        Ok(Lent { connection, _turn })
    }
}

impl Transaction {
    pub(super) async fn commit(self) -> sqlx::Result<()> {
        self.connection.commit().await
    }
}

impl<C: Deref<Target = AnyConnection>> Deref for Lent<C> {
    type Target = AnyConnection;

    fn deref(&self) -> &AnyConnection {
        &self.connection
    }
}

impl<C: DerefMut<Target = AnyConnection>> DerefMut for Lent<C> {
    fn deref_mut(&mut self) -> &mut AnyConnection {
        &mut self.connection
    }
}
