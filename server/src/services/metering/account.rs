//! What this process keeps about one tenant.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::limiter::Limiter;
use super::lock;
use super::series::{ModelLabel, Series, SeriesTable, TenantLabel};
use crate::services::quota::Quota;
use crate::stores::registry::Counts;

pub(super) struct Account {
    pub(super) tenant: TenantLabel,
    /// The number that stands for the tenant in the engine.
    pub(super) engine_id: u64,
    pub(super) limiter: Mutex<Limiter>,
    pub(super) quota: Quota,
    /// The sum of its [`Reservation`](super::Reservation)s.
    pub(super) reserved_bytes: AtomicUsize,
    usage: Mutex<HashMap<ModelLabel, Arc<ModelUsage>>>,
}

/// A tenant's use of one model.
pub(super) struct ModelUsage {
    /// What has been counted since [`Account::take_counts`] last ran.
    pub(super) counts: Mutex<Counts>,
    pub(super) series: Arc<Series>,
}

impl Account {
    pub(super) fn new(id: &str, name: &str, quota: Quota) -> Self {
        Self {
            tenant: TenantLabel {
                name: name.into(),
                id: id.into(),
            },
            engine_id: BuildHasherDefault::<DefaultHasher>::default().hash_one(id),
            limiter: Mutex::new(Limiter::new(Instant::now())),
            quota,
            reserved_bytes: AtomicUsize::new(0),
            usage: Mutex::default(),
        }
    }

    pub(super) fn usage_of(&self, model: ModelLabel, table: &SeriesTable) -> Arc<ModelUsage> {
        let mut by_model = lock(&self.usage);
        let usage = by_model.entry(model).or_insert_with_key(|model| {
            Arc::new(ModelUsage {
                counts: Mutex::default(),
                series: table.series(&self.tenant, model, Instant::now()),
            })
        });
        usage.clone()
    }

    /// Hands over what has been counted, and forgets the models that no request is using.
    pub(super) fn take_counts(&self, mut receive: impl FnMut(&ModelLabel, Counts)) {
        lock(&self.usage).retain(|model, usage| {
            // Checked first: a request that ended between the two steps would lose its counts.
            let is_in_use = Arc::get_mut(usage).is_none();
            let counts = std::mem::take(&mut *lock(&usage.counts));
            if counts != Counts::default() {
                receive(model, counts);
            }
            is_in_use
        });
    }
}
