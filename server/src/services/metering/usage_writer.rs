//! Takes usage from memory to the database: late if need be, but exactly once.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::journal::Journal;
use super::{Metering, lock};
use crate::stores::registry::{Counts, Registry, UsageBatch, UsageKey};

/// Also the most usage that kill -9 can lose.
const WRITE_INTERVAL: Duration = Duration::from_secs(1);
const SAVE_INTERVAL_IN_OUTAGE: Duration = Duration::from_millis(200);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// With the default shutdown delay and timeout, it fits the 30 seconds that Kubernetes gives a pod.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(4);
const LAST_WRITE_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct UsageWriter {
    unwritten: Mutex<Unwritten>,
    /// Batches must reach the database in order.
    sending: tokio::sync::Mutex<()>,
    journal: Journal,
}

struct Unwritten {
    /// Each is sent again, unchanged and under the same number, until the database acknowledges it.
    sealed: VecDeque<UsageBatch>,
    /// What is in no batch yet. It is summed by day, so an outage of any length takes little memory.
    unsealed: BTreeMap<UsageKey, Counts>,
    /// An empty batch, with the number under which `unsealed` will be sent.
    next: UsageBatch,
    oldest: Option<Instant>,
}

impl Unwritten {
    fn unsealed_batch(&self) -> Option<UsageBatch> {
        let mut batch = self.next.clone();
        batch.rows = self.unsealed.clone().into_iter().collect();
        (!batch.rows.is_empty()).then_some(batch)
    }

    fn seal(&mut self) {
        if let Some(batch) = self.unsealed_batch() {
            self.unsealed.clear();
            self.next = batch.next();
            self.sealed.push_back(batch);
        }
    }
}

impl UsageWriter {
    pub(super) fn open(journal: PathBuf) -> anyhow::Result<Self> {
        let (journal, sealed) = Journal::open(journal)?;
        let unwritten = Unwritten {
            oldest: (!sealed.is_empty()).then(Instant::now),
            sealed: sealed.into(),
            unsealed: BTreeMap::new(),
            next: UsageBatch::first(),
        };
        Ok(Self {
            unwritten: unwritten.into(),
            sending: Default::default(),
            journal,
        })
    }

    /// The age of the oldest usage that is not in the database.
    pub(super) fn delay(&self) -> Duration {
        let oldest = lock(&self.unwritten).oldest;
        oldest.map_or(Duration::ZERO, |oldest| oldest.elapsed())
    }

    /// Writes all that was unwritten when it was called. Cancelling it loses nothing.
    async fn write(&self, registry: &Registry) -> anyhow::Result<()> {
        let _sending = self.sending.lock().await;
        self.send_sealed(registry).await?;
        lock(&self.unwritten).seal();
        self.send_sealed(registry).await?;
        let mut unwritten = lock(&self.unwritten);
        unwritten.oldest = (!unwritten.unsealed.is_empty()).then(Instant::now);
        Ok(())
    }

    async fn send_sealed(&self, registry: &Registry) -> anyhow::Result<()> {
        let first = || lock(&self.unwritten).sealed.front().cloned();
        while let Some(batch) = first() {
            registry.add_usage(&batch).await?;
            lock(&self.unwritten).sealed.pop_front();
        }
        Ok(())
    }

    async fn save_to_journal(&self) -> io::Result<()> {
        let batches = {
            let unwritten = lock(&self.unwritten);
            let sealed = unwritten.sealed.iter().cloned();
            sealed.chain(unwritten.unsealed_batch()).collect()
        };
        self.journal.save(batches).await
    }
}

impl Metering {
    /// Runs for as long as the server does. The two loops are separate, so that usage gets the right
    /// day and reaches the journal while a write hangs.
    pub(crate) async fn keep_writing_usage(&self) {
        tokio::join!(self.keep_journal(), self.keep_database());
    }

    async fn keep_journal(&self) {
        let mut was_failing = false;
        loop {
            let pause = match self.quota.registry().is_down() {
                true => SAVE_INTERVAL_IN_OUTAGE,
                false => WRITE_INTERVAL,
            };
            sleep(pause).await;
            self.collect_counts();
            self.series.forget_idle(Instant::now());
            let saved = self.writer.save_to_journal().await;
            if let (Err(cause), false) = (&saved, was_failing) {
                tracing::warn!("usage cannot wait in the data folder: {cause}");
            }
            was_failing = saved.is_err();
        }
    }

    async fn keep_database(&self) {
        let (mut ticks, mut was_failing) = (interval(WRITE_INTERVAL), false);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let written = self.write_usage().await;
            match (&written, was_failing) {
                (Err(cause), false) => tracing::warn!("usage waits in the data folder: {cause}"),
                (Ok(()), true) => tracing::info!("the usage that waited is written"),
                _ => {}
            }
            was_failing = written.is_err();
        }
    }

    /// Writes what has been counted so far, running requests included.
    pub(crate) async fn write_usage(&self) -> anyhow::Result<()> {
        self.collect_counts();
        timeout(WRITE_TIMEOUT, self.writer.write(self.quota.registry())).await?
    }

    /// The last write before the process ends. What the database does not take waits in the data
    /// folder. It also goes to the log, since a container's folder may end with it.
    pub(crate) async fn write_last_usage(&self) {
        let retry = async {
            while self.write_usage().await.is_err() {
                sleep(LAST_WRITE_PAUSE).await;
            }
        };
        _ = timeout(LAST_WRITE_TIMEOUT, retry).await;
        let in_data_folder = self.writer.save_to_journal().await.is_ok();
        let unwritten = lock(&self.writer.unwritten);
        let sealed = unwritten.sealed.iter().cloned().map(|batch| (batch, true));
        for (batch, perhaps_written) in sealed.chain(unwritten.unsealed_batch().zip(Some(false))) {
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

    /// Moves every account's counts to today's rows, and forgets the accounts that are idle.
    fn collect_counts(&self) {
        let today = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::now());
        let (day, now) = (today.date().to_string(), Instant::now());
        let mut unwritten = lock(&self.writer.unwritten);
        lock(&self.accounts).retain(|tenant_id, account| {
            let is_in_use = Arc::get_mut(account).is_none() || account.quota.is_in_use();
            account.take_counts(|model, counts| {
                let key = UsageKey {
                    tenant_id: tenant_id.clone(),
                    tenant_name: account.tenant.name.clone(),
                    day: day.clone(),
                    base_model: model.base.clone(),
                    adapter: model.adapter.clone(),
                };
                unwritten.unsealed.entry(key).or_default().add(counts);
            });
            is_in_use || !lock(&account.limiter).is_idle(now)
        });
        if !unwritten.unsealed.is_empty() {
            unwritten.oldest.get_or_insert(now);
        }
    }
}
