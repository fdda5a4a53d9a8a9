//! Shares out the connections that the process can hold, so that no client can take them all.
//!
//! A connection is anonymous until a request on it shows a valid key, and then it is that tenant's.
//! At the limit, a new connection evicts the oldest anonymous one. A tenant's connections are never
//! evicted; instead, a tenant may take only a share of those that are free.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Context;
use std::time::{Duration, Instant};

use futures_util::task::AtomicWaker;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::api::error::ApiError;

/// An anonymous connection is safe for this long, which is its time to shake hands and show a key.
const EVICTION_GRACE: Duration = Duration::from_millis(250);
const EVICTION_RETRY: Duration = Duration::from_millis(10);
/// A tenant may hold this many times the slots that no tenant holds: alone, 8/9 of them all.
const TENANT_SHARE: usize = 8;

pub(super) struct ConnectionTable {
    capacity: usize,
    free_slots: Arc<Semaphore>,
    open: Mutex<Open>,
}

/// Connections are numbered in the order of their arrival.
#[derive(Default)]
struct Open {
    last_number: u64,
    /// With the time at which each arrived.
    anonymous: BTreeMap<u64, (Instant, Arc<Eviction>)>,
    tenants: HashMap<u64, String>,
    count_by_tenant: HashMap<String, usize>,
}

#[derive(Default)]
struct Eviction {
    is_due: AtomicBool,
    waker: AtomicWaker,
}

impl ConnectionTable {
    pub(super) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self {
            capacity,
            free_slots: Arc::new(Semaphore::new(capacity)),
            open: Mutex::default(),
        })
    }

    fn open(&self) -> MutexGuard<'_, Open> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Tenants can never hold the last slot, so there is always an anonymous connection to evict.
    pub(super) async fn add(self: &Arc<Self>) -> ConnectionSlot {
        let mut permit = self.free_slots.clone().try_acquire_owned().ok();
        while permit.is_none() {
            self.open().evict_oldest_anonymous();
            let freed = self.free_slots.clone().acquire_owned();
            let freed = tokio::time::timeout(EVICTION_RETRY, freed);
            permit = freed.await.ok().and_then(Result::ok);
        }
        let (mut open, eviction) = (self.open(), Arc::<Eviction>::default());
        open.last_number += 1;
        let (table, number) = (self.clone(), open.last_number);
        (open.anonymous).insert(number, (Instant::now(), eviction.clone()));
        ConnectionSlot {
            id: ConnectionId { table, number },
            eviction,
            _permit: permit,
        }
    }
}

impl Open {
    fn evict_oldest_anonymous(&mut self) {
        let oldest = self.anonymous.first_entry();
        if let Some(oldest) = oldest.filter(|it| it.get().0.elapsed() >= EVICTION_GRACE) {
            let (_, eviction) = oldest.remove();
            eviction.is_due.store(true, Ordering::SeqCst);
            eviction.waker.wake();
        }
    }

    /// False if the connection had already closed, or been evicted.
    fn remove(&mut self, number: u64) -> bool {
        let Some(tenant) = self.tenants.remove(&number) else {
            return self.anonymous.remove(&number).is_some();
        };
        match self.count_by_tenant.get_mut(&tenant) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = self.count_by_tenant.remove(&tenant),
        }
        true
    }
}

/// Held by a connection until it closes.
pub(super) struct ConnectionSlot {
    pub(super) id: ConnectionId,
    eviction: Arc<Eviction>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl ConnectionSlot {
    /// If not, the task is woken when it is.
    pub(super) fn is_evicted(&self, context: &Context<'_>) -> bool {
        self.eviction.waker.register(context.waker());
        self.eviction.is_due.load(Ordering::SeqCst)
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.id.table.open().remove(self.id.number);
    }
}

/// The connection that a request came on.
#[derive(Clone)]
pub(crate) struct ConnectionId {
    table: Arc<ConnectionTable>,
    number: u64,
}

impl ConnectionId {
    /// Counts the connection as `tenant`'s, unless that is more than its share.
    pub(crate) fn assign_to(&self, tenant: &str) -> Result<(), ApiError> {
        let mut open = self.table.open();
        let previous = open.tenants.get(&self.number);
        if previous.is_some_and(|previous| previous == tenant) {
            return Ok(());
        }
        let assigned = open.tenants.len() + usize::from(previous.is_none());
        let held = open.count_by_tenant.get(tenant).copied().unwrap_or(0);
        if held >= TENANT_SHARE * self.table.capacity.saturating_sub(assigned) {
            return Err(ApiError::unavailable(format!(
                "this tenant holds {held} connections, which is its share of the server's \
                 --max-connections; send fewer requests at once"
            )));
        }
        if open.remove(self.number) {
            open.tenants.insert(self.number, tenant.into());
            open.count_by_tenant.insert(tenant.into(), held + 1);
        }
        Ok(())
    }

    /// Whether the connection may stay open after its reply. A tenant may keep fewer idle than it may
    /// use. An anonymous one is closed while the table is half full, as it might soon be evicted just
    /// when its client reuses it.
    pub(super) fn may_keep_alive(&self) -> bool {
        let (open, capacity) = (self.table.open(), self.table.capacity);
        match open.tenants.get(&self.number) {
            Some(tenant) => open.count_by_tenant[tenant] <= capacity - open.tenants.len(),
            None => self.table.free_slots.available_permits() > capacity / 2,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    fn is_evicted(slot: &ConnectionSlot) -> bool {
        slot.is_evicted(&Context::from_waker(Waker::noop()))
    }

    #[tokio::test]
    async fn tenants_leave_slots_for_each_other_and_give_them_back() {
        let table = ConnectionTable::new(90);
        let (mut slots, mut counts) = (Vec::new(), Vec::new());
        for tenant in ["first", "second", "third"] {
            let before = slots.len();
            loop {
                let slot = table.add().await;
                if slot.id.assign_to(tenant).is_err() {
                    break;
                }
                slots.push(slot);
            }
            counts.push(slots.len() - before);
        }
        assert_eq!(counts, [80, 8, 1]);
        assert!(slots[0].id.assign_to("first").is_ok() && !slots[0].id.may_keep_alive());
        assert!(!slots.iter().any(is_evicted));

        slots.truncate(45);
        assert!(slots[0].id.may_keep_alive());
        slots.clear();
        let open = table.open();
        assert!(open.count_by_tenant.is_empty() && open.tenants.is_empty());
        assert!(open.anonymous.is_empty());
        assert_eq!(table.free_slots.available_permits(), 90);
    }

    #[tokio::test]
    async fn only_the_oldest_anonymous_connection_is_evicted() {
        let table = ConnectionTable::new(3);
        let (known, old, young) = (table.add().await, table.add().await, table.add().await);
        known.id.assign_to("tenant").unwrap();
        let leave = async {
            let evicted = |context: &mut Context<'_>| match old.is_evicted(context) {
                true => std::task::Poll::Ready(()),
                false => std::task::Poll::Pending,
            };
            std::future::poll_fn(evicted).await;
            assert!(!is_evicted(&known) && !is_evicted(&young));
            drop(old);
        };
        let ((), newcomer) = tokio::join!(biased; leave, table.add());
        assert!(!is_evicted(&newcomer));
    }
}
