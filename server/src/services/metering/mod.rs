//! What each tenant may use, and what it has used: limits, usage, metrics and the request log.
//!
//! A [`Meter`] sits on the one generation path, so every dialect is limited and counted alike. A
//! token costs an atomic add and two short locks; the database is written behind, once a second.

mod account;
mod existing;
mod exposition;
mod journal;
mod lanes;
mod ledger;
mod limiter;
mod memory;
mod meter;
mod series;
mod visit;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use prometheus_client::metrics::histogram::Histogram;

pub(crate) use exposition::{__path_metrics, metrics};
pub(crate) use lanes::{
    CONNECTIONS, Lane, MAX_JSON_VALUES, WEIGHT_READS, database_turn, load_turn, make_room_for_body,
    make_room_for_values, merge_turn, off_thread, read_turn, upload_turn,
};
pub(crate) use memory::Reservation;
pub(crate) use meter::{Meter, Metered};
pub(crate) use visit::{Visit, observe};

use crate::stores::registry::Tenant;
use account::Account;
use existing::Existing;
use journal::Journal;
use ledger::Ledger;
use series::SeriesTable;

pub(crate) struct Metering {
    /// By tenant id. Only tenants that are busy, or still paying off a limit, have one.
    accounts: Mutex<HashMap<String, Arc<Account>>>,
    series: SeriesTable,
    existing: Existing,
    load_seconds: Histogram,
    ledger: Ledger,
}

impl Metering {
    /// It takes over the usage that the last run on `data_dir` could not write.
    pub(crate) fn open(data_dir: &Path, registry_id: &str) -> anyhow::Result<Self> {
        Ok(Self {
            accounts: Mutex::default(),
            series: SeriesTable::default(),
            existing: Existing::new(),
            load_seconds: series::seconds_histogram(),
            ledger: Ledger::open(Journal::new(data_dir, registry_id))?,
        })
    }

    /// Says whose request the current one is.
    pub(crate) fn identify(&self, tenant: &Tenant) {
        if let Some(visit) = Visit::current() {
            _ = visit.account.set(self.account(tenant));
        }
    }

    /// Records that an adapter's weights were read into memory.
    pub(crate) fn adapter_loaded(&self, took: std::time::Duration) {
        self.load_seconds.observe(took.as_secs_f64());
        if let Some(visit) = Visit::current() {
            visit.notes().loads += 1;
        }
    }

    fn account(&self, tenant: &Tenant) -> Arc<Account> {
        let mut accounts = lock(&self.accounts);
        if let Some(account) = accounts.get(&tenant.id) {
            return account.clone();
        }
        let account = Arc::new(Account::new(&tenant.id, &tenant.name));
        accounts.insert(tenant.id.clone(), account.clone());
        account
    }
}

/// Counts stay good whatever panicked while they were locked.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
