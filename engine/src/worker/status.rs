//! What other threads can see of the engine thread.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::SetOnce;

/// A snapshot of the engine's load.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stats {
    /// Accepted and unfinished.
    pub requests: usize,
    pub running: usize,
    pub kv_pages: usize,
    pub free_kv_pages: usize,
    /// The part of the free ones that the prefix cache keeps.
    pub cached_kv_pages: usize,
    /// Requests that keep an adapter on the device.
    pub adapter_leases: usize,
    pub preemptions: u64,
    /// Tokens that were run as guesses, and those of them that were right.
    pub drafted_tokens: u64,
    pub accepted_tokens: u64,
    /// The most different adapters that have shared one step.
    pub largest_adapter_mix: usize,
}

/// One tenant's part of that load. A paused request is neither running nor waiting.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TenantStats {
    pub running: usize,
    pub waiting: usize,
    pub kv_pages: usize,
}

#[derive(Default)]
pub(crate) struct Status {
    /// How many places each tenant holds; never 0.
    places: Mutex<HashMap<u64, usize>>,
    /// Why the engine has stopped.
    stopped: SetOnce<String>,
    stats: Mutex<Stats>,
    tenants: Mutex<Vec<(u64, TenantStats)>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A request's place in the bounded queue, given back on drop.
pub struct QueueSlot {
    status: Arc<Status>,
    tenant: u64,
}

impl Drop for QueueSlot {
    fn drop(&mut self) {
        let mut places = lock(&self.status.places);
        if let Some(held @ 2..) = places.remove(&self.tenant) {
            places.insert(self.tenant, held - 1);
        }
    }
}

impl Status {
    /// A full queue still takes a tenant that holds less than an equal share of it, up to twice
    /// the limit in all. Otherwise one tenant's flood would get every other refused.
    pub(crate) fn take_place(self: &Arc<Self>, tenant: u64, limit: usize) -> Option<QueueSlot> {
        let mut places = lock(&self.places);
        let (total, held) = (
            places.values().sum::<usize>(),
            places.get(&tenant).copied().unwrap_or(0),
        );
        let tenants = places.len() + usize::from(held == 0);
        if total >= limit && (held * tenants >= limit || total / 2 >= limit) {
            return None;
        }
        places.insert(tenant, held + 1);
        Some(QueueSlot {
            status: Arc::clone(self),
            tenant,
        })
    }

    pub(crate) fn stats(&self) -> Stats {
        let requests = lock(&self.places).values().sum();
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

    pub(crate) async fn stopped(&self) -> &str {
        self.stopped.wait().await
    }

    pub(super) fn stop(&self, cause: &str) {
        // An engine stops only once.
        let _ = self.stopped.set(cause.into());
    }
}
