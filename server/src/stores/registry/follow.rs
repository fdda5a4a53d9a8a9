//! Polls the audit log for what other processes have changed, and so also notices an outage.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use sqlx::{AnyConnection, Connection};

use super::change::TENANT_KIND;
use super::connect::is_sqlite;
use super::freshness::{Freshness, News, Topic};
use super::outage::Link;
use super::pool::Pool;
use super::postgres::can_write;
use super::{Registry, tenants};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A poll that fails gets a second try on a new connection, since only the old one may be dead.
const FIRST_TRY: Duration = Duration::from_millis(1500);
const SECOND_TRY: Duration = Duration::from_secs(3);
/// How often to look for a server that can write, while the one in use cannot.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
const ENTRIES_AT_ONCE: i64 = 1000;

#[derive(PartialEq)]
struct Entry {
    id: i64,
    created_at: i64,
    tenant_id: Option<String>,
    target_kind: String,
    target: String,
}

from_row!(Entry {
    id,
    created_at,
    tenant_id,
    target_kind,
    target
});

struct Follower {
    pool: Pool,
    /// Its own, so that a busy pool cannot delay a revocation, and when it was made.
    connection: Option<(AnyConnection, Instant)>,
    last_seen: Option<Entry>,
}

/// Follows the log from its present end, for as long as the registry lives.
pub(super) async fn start(registry: &Registry, connection: AnyConnection) -> sqlx::Result<()> {
    // A file is never out of reach. If it fails, each query says how.
    let link = (!is_sqlite(&connection)).then(|| registry.link.clone());
    let last_seen = last_entry(&mut *registry.connection().await?).await?;
    let follower = Follower {
        pool: registry.pool.clone(),
        connection: Some((connection, Instant::now())),
        last_seen,
    };
    tokio::spawn(follower.run(Arc::downgrade(&registry.freshness), link));
    Ok(())
}

impl Follower {
    async fn run(mut self, freshness: Weak<Freshness>, link: Option<Arc<Link>>) {
        while let Some(freshness) = freshness.upgrade() {
            let started = Instant::now();
            let mut polled = self.poll(&freshness, FIRST_TRY).await;
            if polled.is_err() {
                link.iter().for_each(|link| link.doubt_connections());
                polled = self.poll(&freshness, SECOND_TRY).await;
            }
            match (&link, polled) {
                (Some(link), Ok(())) => link.reached(started),
                (Some(link), Err(cause)) => link.lost(&cause),
                (None, _) => {}
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn poll(&mut self, freshness: &Freshness, patience: Duration) -> sqlx::Result<()> {
        let polling = async {
            // It is put back only after a success: a cancelled query leaves it in mid-sentence.
            let (mut connection, made_at) = match self.connection.take() {
                Some(kept) => kept,
                None => {
                    let (connection, way_in) = self.pool.database.connect().await?;
                    // After a failover, this is how the pool learns of the new primary.
                    self.pool.connections.set_connect_options(way_in);
                    (connection, Instant::now())
                }
            };
            let mut transaction = connection.begin_with(self.pool.database.begin()).await?;
            while self.read_on(&mut transaction, freshness).await? {}
            transaction.rollback().await?;
            if is_sqlite(&connection)
                || made_at.elapsed() < SEARCH_INTERVAL
                || can_write(&mut connection).await?
            {
                self.connection = Some((connection, made_at));
            }
            Ok(())
        };
        let polled = tokio::time::timeout(patience, polling).await;
        polled.map_err(|_| std::io::Error::from(std::io::ErrorKind::TimedOut))?
    }

    /// Says whether more entries may follow.
    async fn read_on(
        &mut self,
        connection: &mut AnyConnection,
        freshness: &Freshness,
    ) -> sqlx::Result<bool> {
        let entries: Vec<Entry> = sqlx::query_as(
            "SELECT id, created_at, tenant_id, target_kind, target FROM audit_log
             WHERE id >= $1 ORDER BY id LIMIT $2",
        )
        .bind(self.last_seen.as_ref().map_or(0, |entry| entry.id))
        .bind(ENTRIES_AT_ONCE)
        .fetch_all(&mut *connection)
        .await?;
        let more = entries.len() as i64 == ENTRIES_AT_ONCE;
        let mut entries = entries.into_iter();
        if self.last_seen.is_some() && entries.next() != self.last_seen {
            tracing::warn!(
                "the registry has gone back in time, as after a restore; caches start anew"
            );
            self.last_seen = last_entry(connection).await?;
            freshness.doubt_everything();
            return Ok(true);
        }
        for entry in entries {
            let standing = match &entry.tenant_id {
                Some(id) if entry.target_kind == TENANT_KIND => {
                    tenants::by_id(connection, id).await?
                }
                _ => None,
            };
            let topic = Topic::new(
                entry.tenant_id.as_deref(),
                &entry.target_kind,
                &entry.target,
            );
            freshness.learn(entry.id, News::new(topic, standing));
            self.last_seen = Some(entry);
        }
        Ok(more)
    }
}

async fn last_entry(connection: &mut AnyConnection) -> sqlx::Result<Option<Entry>> {
    sqlx::query_as(
        "SELECT id, created_at, tenant_id, target_kind, target FROM audit_log
         ORDER BY id DESC LIMIT 1",
    )
    .fetch_optional(connection)
    .await
}
