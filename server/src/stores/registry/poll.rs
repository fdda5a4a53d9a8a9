//! Polls the audit log for what other processes have changed, and so also notices an outage.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use sqlx::{AnyConnection, Connection};

use super::cached::{CacheTag, Invalidations};
use super::change::TENANT_KIND;
use super::connect::is_sqlite;
use super::outage::Health;
use super::pool::Pool;
use super::postgres::can_write;
use super::query::{fetch_all, fetch_optional};
use super::{Registry, tenants};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A poll that fails gets a second try on a new connection, since only the old one may be dead.
const FIRST_TIMEOUT: Duration = Duration::from_millis(1500);
const RETRY_TIMEOUT: Duration = Duration::from_secs(3);
/// How often to look for a server that can write, while the one in use cannot.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
const ENTRIES_PER_QUERY: i64 = 1000;

#[derive(PartialEq)]
struct Entry {
    id: i64,
    created_at: i64,
    tenant_id: Option<String>,
    target_kind: String,
    target: String,
}

from_row! { Entry: id, created_at, tenant_id, target_kind, target }

struct Poller {
    pool: Pool,
    /// A connection outside the pool, so that a busy pool cannot delay a revocation, and when it
    /// was made.
    connection: Option<(AnyConnection, Instant)>,
    last_seen: Option<Entry>,
}

/// Polls from the log's present end on, until the registry is dropped.
pub(super) async fn start(registry: &Registry, connection: AnyConnection) -> sqlx::Result<()> {
    // SQLite has no outages: if its file fails, each query reports that.
    let health = (!is_sqlite(&connection)).then(|| registry.health.clone());
    let last_seen = last_entry(&mut *registry.connection().await?).await?;
    let poller = Poller {
        pool: registry.pool.clone(),
        connection: Some((connection, Instant::now())),
        last_seen,
    };
    tokio::spawn(poller.run(Arc::downgrade(&registry.invalidations), health));
    Ok(())
}

impl Poller {
    async fn run(mut self, invalidations: Weak<Invalidations>, health: Option<Arc<Health>>) {
        while let Some(invalidations) = invalidations.upgrade() {
            let started = Instant::now();
            let mut polled = self.poll(&invalidations, FIRST_TIMEOUT).await;
            if polled.is_err() {
                health
                    .iter()
                    .for_each(|health| health.note_failed_connection());
                polled = self.poll(&invalidations, RETRY_TIMEOUT).await;
            }
            match (&health, polled) {
                (Some(health), Ok(())) => health.mark_up(started),
                (Some(health), Err(cause)) => health.mark_down(&cause),
                (None, _) => {}
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn poll(&mut self, invalidations: &Invalidations, timeout: Duration) -> sqlx::Result<()> {
        let polling = async {
            // The connection is kept only after a success, since a cancelled query leaves it
            // unusable.
            let (mut connection, made_at) = match self.connection.take() {
                Some(kept) => kept,
                None => {
                    let (connection, connect_options) = self.pool.database.connect().await?;
                    // After a failover, this is how the pool learns of the new primary.
                    self.pool.connections.set_connect_options(connect_options);
                    (connection, Instant::now())
                }
            };
            let mut transaction = connection.begin_with(self.pool.database.begin()).await?;
            while self.read_entries(&mut transaction, invalidations).await? {}
            transaction.rollback().await?;
            if is_sqlite(&connection)
                || made_at.elapsed() < SEARCH_INTERVAL
                || can_write(&mut connection).await?
            {
                self.connection = Some((connection, made_at));
            }
            Ok(())
        };
        let polled = tokio::time::timeout(timeout, polling).await;
        polled.map_err(|_| std::io::Error::from(std::io::ErrorKind::TimedOut))?
    }

    /// Reads one batch of entries. Says whether more may follow.
    async fn read_entries(
        &mut self,
        connection: &mut AnyConnection,
        invalidations: &Invalidations,
    ) -> sqlx::Result<bool> {
        let sql = "SELECT id, created_at, tenant_id, target_kind, target FROM audit_log
            WHERE id >= $1 ORDER BY id LIMIT $2";
        let first = self.last_seen.as_ref().map_or(0, |entry| entry.id);
        let entries: Vec<Entry> = fetch_all(connection, sql, &[&first, &ENTRIES_PER_QUERY]).await?;
        let more = entries.len() as i64 == ENTRIES_PER_QUERY;
        let mut entries = entries.into_iter();
        if self.last_seen.is_some() && entries.next() != self.last_seen {
            tracing::warn!(
                "the registry has gone back in time, as after a restore; caches start anew"
            );
            self.last_seen = last_entry(connection).await?;
            invalidations.reset();
            return Ok(true);
        }
        for entry in entries {
            let updated_tenant = match &entry.tenant_id {
                Some(id) if entry.target_kind == TENANT_KIND => {
                    tenants::by_id(connection, id).await?
                }
                _ => None,
            };
            let tenant_id = entry.tenant_id.as_deref();
            let tag = CacheTag::new(tenant_id, &entry.target_kind, &entry.target);
            invalidations.record(entry.id, tag, updated_tenant);
            self.last_seen = Some(entry);
        }
        Ok(more)
    }
}

async fn last_entry(connection: &mut AnyConnection) -> sqlx::Result<Option<Entry>> {
    let sql = "SELECT id, created_at, tenant_id, target_kind, target FROM audit_log
        ORDER BY id DESC LIMIT 1";
    fetch_optional(connection, sql, &[]).await
}
