//! What this process keeps about one tenant.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::lanes::Lanes;
use super::limiter::Limiter;
use super::lock;
use super::series::{Owner, Series, SeriesTable};
use crate::stores::registry::Counts;

pub(super) struct Account {
    pub(super) name: String,
    id: String,
    /// What the engine knows the tenant by.
    pub(super) number: u64,
    pub(super) limiter: Mutex<Limiter>,
    pub(super) lanes: Lanes,
    /// The sum of its [`Reservation`](super::Reservation)s.
    pub(super) request_bytes: AtomicUsize,
    tabs: Mutex<HashMap<Model, Arc<Tab>>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Model {
    pub(super) base: String,
    /// Empty for the base model itself.
    pub(super) adapter: String,
}

/// Where a tenant's use of one model is counted.
pub(super) struct Tab {
    pub(super) model: Model,
    /// Since the ledger last took them.
    pub(super) counts: Mutex<Counts>,
    pub(super) series: Arc<Series>,
}

impl Account {
    pub(super) fn new(tenant_id: &str, name: &str) -> Self {
        Self {
            name: name.into(),
            id: tenant_id.into(),
            number: BuildHasherDefault::<DefaultHasher>::default().hash_one(tenant_id),
            limiter: Mutex::new(Limiter::new(Instant::now())),
            lanes: Lanes::new(),
            request_bytes: AtomicUsize::new(0),
            tabs: Mutex::default(),
        }
    }

    pub(super) fn tab(&self, model: Model, table: &SeriesTable) -> Arc<Tab> {
        let mut tabs = lock(&self.tabs);
        let tab = tabs.entry(model).or_insert_with_key(|model| {
            let (name, id) = (self.name.clone(), self.id.clone());
            Arc::new(Tab {
                model: model.clone(),
                counts: Mutex::default(),
                series: table.series(&Owner { name, id }, model, Instant::now()),
            })
        });
        tab.clone()
    }

    /// Hands over what has been counted, and closes the tabs that no request holds.
    pub(super) fn take_counts(&self, mut receive: impl FnMut(&Model, Counts)) {
        lock(&self.tabs).retain(|model, tab| {
            // Asked first: a request that ended in between would leave counts on a closed tab.
            let is_held = Arc::get_mut(tab).is_none();
            let counts = std::mem::take(&mut *lock(&tab.counts));
            if counts != Counts::default() {
                receive(model, counts);
            }
            is_held
        });
    }
}
