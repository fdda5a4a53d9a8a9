//! Takes usage from memory to the database: late if need be, but once.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::{Journal, Metering, Visit, lock};
use crate::stores::registry::{Counts, Registry, UsageBatch, UsageKey};

/// What kill -9 can lose.
const WRITE_EVERY: Duration = Duration::from_secs(1);
const SAVE_IN_OUTAGE: Duration = Duration::from_millis(200);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// With the default shutdown delay and timeout, it fits the 30 seconds that Kubernetes gives a pod.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(4);
const LAST_WRITE_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Ledger {
    books: Mutex<Books>,
    /// Batches must reach the database in order.
    sending: tokio::sync::Mutex<()>,
    journal: Journal,
}

struct Books {
    /// Each is sent again, unchanged and under the same number, until the database acknowledges it.
    sealed: VecDeque<UsageBatch>,
    /// Sums by day, so an outage of any length takes little memory.
    waiting: BTreeMap<UsageKey, Counts>,
    /// The number under which all of `waiting` will be sent, with whatever joins it.
    next: UsageBatch,
    behind_since: Option<Instant>,
}

impl Books {
    fn waiting_batch(&self) -> Option<UsageBatch> {
        let mut batch = self.next.clone();
        batch.rows = self.waiting.clone().into_iter().collect();
        (!batch.rows.is_empty()).then_some(batch)
    }

    fn seal(&mut self) {
        if let Some(batch) = self.waiting_batch() {
            self.waiting.clear();
            self.next = batch.next();
            self.sealed.push_back(batch);
        }
    }
}

impl Ledger {
    pub(super) fn open(journal: Journal) -> anyhow::Result<Self> {
        let sealed = VecDeque::from(journal.read()?);
        let books = Books {
            behind_since: (!sealed.is_empty()).then(Instant::now),
            sealed,
            waiting: BTreeMap::new(),
            next: UsageBatch::first(),
        };
        Ok(Self {
            books: books.into(),
            sending: Default::default(),
            journal,
        })
    }

    pub(super) fn delay(&self) -> Duration {
        let since = lock(&self.books).behind_since;
        since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Writes all that was waiting when it was called. Cancelling it loses nothing.
    async fn write(&self, registry: &Registry) -> anyhow::Result<()> {
        let _turn = self.sending.lock().await;
        self.send_sealed(registry).await?;
        lock(&self.books).seal();
        self.send_sealed(registry).await?;
        let mut books = lock(&self.books);
        books.behind_since = (!books.waiting.is_empty()).then(Instant::now);
        Ok(())
    }

    async fn send_sealed(&self, registry: &Registry) -> anyhow::Result<()> {
        let first = || lock(&self.books).sealed.front().cloned();
        while let Some(batch) = first() {
            registry.add_usage(&batch).await?;
            lock(&self.books).sealed.pop_front();
        }
        Ok(())
    }

    async fn save(&self) -> io::Result<()> {
        let batches = {
            let books = lock(&self.books);
            let sealed = books.sealed.iter().cloned();
            sealed.chain(books.waiting_batch()).collect()
        };
        self.journal.save(batches).await
    }
}

impl Metering {
    /// Runs for as long as the server does.
    pub(crate) async fn keep_books(&self, registry: &Registry) {
        // Apart from the writes, so that usage gets the right day while the database is away.
        let collect = async {
            let mut was_failing = false;
            loop {
                sleep(if registry.is_down() {
                    SAVE_IN_OUTAGE
                } else {
                    WRITE_EVERY
                })
                .await;
                self.collect();
                self.series.forget_idle(Instant::now());
                let saved = self.ledger.save().await;
                if let (Err(cause), false) = (&saved, was_failing) {
                    tracing::warn!("usage cannot wait in the data folder: {cause}");
                }
                was_failing = saved.is_err();
            }
        };
        let write = async {
            let (mut ticks, mut was_failing) = (interval(WRITE_EVERY), false);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                let written = self.write_usage(registry).await;
                match (&written, was_failing) {
                    (Err(cause), false) => {
                        tracing::warn!("usage waits in the data folder: {cause}")
                    }
                    (Ok(()), true) => tracing::info!("the usage that waited is written"),
                    _ => {}
                }
                was_failing = written.is_err();
            }
        };
        tokio::join!(collect, write);
    }

    /// Writes what has been counted so far, running requests included.
    pub(crate) async fn write_usage(&self, registry: &Registry) -> anyhow::Result<()> {
        self.collect();
        let written = timeout(WRITE_TIMEOUT, Visit::apart(self.ledger.write(registry))).await;
        written?
    }

    /// The last write before the process ends. What the database does not take waits in the data
    /// folder. It also goes to the log, since a container's folder may end with it.
    pub(crate) async fn close_books(&self, registry: &Registry) {
        let persist = async {
            while self.write_usage(registry).await.is_err() {
                sleep(LAST_WRITE_PAUSE).await;
            }
        };
        _ = timeout(LAST_WRITE_TIMEOUT, persist).await;
        let in_data_folder = self.ledger.save().await.is_ok();
        let books = lock(&self.ledger.books);
        let sealed = books.sealed.iter().cloned().map(|batch| (batch, true));
        for (batch, perhaps_written) in sealed.chain(books.waiting_batch().zip(Some(false))) {
            for (key, counts) in batch.rows {
                tracing::error!(
                    tenant = key.tenant_name,
                    day = key.day,
                    base_model = key.base_model,
                    adapter = key.adapter,
                    requests = counts.requests,
                    prompt_tokens = counts.prompt_tokens,
                    completion_tokens = counts.completion_tokens,
                    perhaps_written,
                    in_data_folder,
                    "the database did not acknowledge this usage"
                );
            }
        }
    }

    /// Moves every tab's counts to today's rows, and forgets the tenants that are idle.
    fn collect(&self) {
        let today = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::now());
        let (day, now) = (today.date().to_string(), Instant::now());
        let mut books = lock(&self.ledger.books);
        lock(&self.accounts).retain(|tenant_id, account| {
            let is_held = Arc::get_mut(account).is_none();
            account.take_counts(|model, counts| {
                let key = UsageKey {
                    tenant_id: tenant_id.clone(),
                    tenant_name: account.name.clone(),
                    day: day.clone(),
                    base_model: model.base.clone(),
                    adapter: model.adapter.clone(),
                };
                books.waiting.entry(key).or_default().add(counts);
            });
            is_held || !lock(&account.limiter).is_at_rest(now)
        });
        if !books.waiting.is_empty() {
            books.behind_since.get_or_insert(now);
        }
    }
}
