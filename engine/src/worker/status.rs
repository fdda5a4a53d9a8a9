//! What other threads can see of the engine thread.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::SetOnce;

use crate::{EngineFailure, Stats, TenantStats};

#[derive(Default)]
pub(crate) struct Status {
    /// How many of the queue's slots each tenant holds. No count is 0.
    slots: Mutex<HashMap<u64, usize>>,
    /// Why the engine has stopped.
    stopped: SetOnce<EngineFailure>,
    stats: Mutex<Stats>,
    tenants: Mutex<Vec<(u64, TenantStats)>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A job's slot in the bounded queue, given back on drop.
pub struct QueueSlot {
    status: Arc<Status>,
    tenant: u64,
}

impl Drop for QueueSlot {
    fn drop(&mut self) {
        let mut slots = lock(&self.status.slots);
        if let Some(held @ 2..) = slots.remove(&self.tenant) {
            slots.insert(self.tenant, held - 1);
        }
    }
}

impl Status {
    /// A full queue still takes a tenant that holds less than an equal share of it, up to twice
    /// the limit in all. Otherwise one tenant's flood would get every other refused.
    pub(super) fn take_slot(self: &Arc<Self>, tenant: u64, limit: usize) -> Option<QueueSlot> {
        let mut slots = lock(&self.slots);
        let total: usize = slots.values().sum();
        let held = slots.get(&tenant).copied().unwrap_or(0);
        let tenants = slots.len() + usize::from(held == 0);
        if total >= limit && (held * tenants >= limit || total / 2 >= limit) {
            return None;
        }
        slots.insert(tenant, held + 1);
        Some(QueueSlot {
            status: Arc::clone(self),
            tenant,
        })
    }

    pub(crate) fn stats(&self) -> Stats {
        let requests = lock(&self.slots).values().sum();
        Stats {
            requests,
            ..*self.stats_mut()
        }
    }

    pub(super) fn stats_mut(&self) -> MutexGuard<'_, Stats> {
        lock(&self.stats)
    }

    pub(crate) fn tenant_stats(&self) -> Vec<(u64, TenantStats)> {
        lock(&self.tenants).clone()
    }

    pub(super) fn set_tenant_stats(&self, stats: impl Iterator<Item = (u64, TenantStats)>) {
        let mut tenants = lock(&self.tenants);
        tenants.clear();
        tenants.extend(stats);
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.stopped.initialized()
    }

    pub(crate) async fn stopped(&self) -> &EngineFailure {
        self.stopped.wait().await
    }

    pub(super) fn stop(&self, failure: EngineFailure) {
        // An engine stops only once.
        let _ = self.stopped.set(failure);
    }
}
