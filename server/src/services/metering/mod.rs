//! What each tenant may use, and what it has used: limits, usage and metrics.
//!
//! Every generation goes through a [`Meter`], so all dialects are limited and counted alike. A token
//! costs an atomic add and two short locks; usage is written to the database once a second.

mod account;
mod charge;
mod deleted;
mod exposition;
mod journal;
mod limiter;
mod memory;
mod record;
mod replies;
mod series;
mod usage_writer;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) use charge::Demand;
pub(super) use charge::{Charge, Meter};
pub(crate) use limiter::{LimitError, RateLimits};
pub(crate) use memory::Reservation;
pub(crate) use record::{RequestRecord, RequestSummary};
pub(crate) use replies::{MeteredReply, RequestMeter};

use super::quota::Quota;
use crate::stores::lru;
use crate::stores::registry::{Registry, Tenant};
use account::Account;
use deleted::ExistenceCache;
use series::SeriesTable;
use usage_writer::UsageWriter;

pub(crate) struct Metering {
    /// For writing usage, which happens under a lock that any tenant's report waits for.
    quota: Quota,
    /// By tenant id. Only tenants that are busy, or whose rate limits are refilling, have one.
    accounts: Mutex<HashMap<String, Arc<Account>>>,
    series: SeriesTable,
    existence: ExistenceCache,
    writer: UsageWriter,
}

impl Metering {
    /// It takes over the usage that the last run on `data_dir` could not write.
    pub(crate) async fn open(registry: &Registry, data_dir: &Path) -> anyhow::Result<Self> {
        let journal = data_dir.join(format!("usage-{}.json", registry.id().await?));
        Ok(Self {
            quota: Quota::new(registry),
            accounts: Mutex::default(),
            series: SeriesTable::default(),
            existence: lru::with_capacity(deleted::CACHED_ANSWERS).build(),
            writer: UsageWriter::open(journal)?,
        })
    }

    pub(crate) fn quota_of(&self, tenant: &Tenant) -> Quota {
        self.account(tenant).quota.clone()
    }

    fn account(&self, tenant: &Tenant) -> Arc<Account> {
        let mut accounts = lock(&self.accounts);
        if let Some(account) = accounts.get(&tenant.id) {
            return account.clone();
        }
        let quota = Quota::new(self.quota.registry());
        let account = Arc::new(Account::new(&tenant.id, &tenant.name, quota));
        accounts.insert(tenant.id.clone(), account.clone());
        account
    }
}

/// Ignores poisoning: counts stay valid whatever panicked while they were locked.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
