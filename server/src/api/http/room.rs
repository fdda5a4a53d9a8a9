//! Shares out the connections that the process can hold, so that no client can take them all.
//!
//! A connection is a stranger's until a request on it shows a valid key, and then its tenant's.
//! When the room is full, the oldest stranger gives way to a newcomer. A tenant's connections are
//! never closed for another's sake: it gets only a share of the places that are left.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Context;
use std::time::{Duration, Instant};

use futures_util::task::AtomicWaker;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::ApiError;

/// A stranger keeps its place this long, which is its time to shake hands and show a key.
const GRACE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_millis(10);
/// A tenant may hold this many times the places that no tenant holds: alone, 8/9 of them all.
const SHARE: usize = 8;

pub(super) struct Room {
    capacity: usize,
    free: Arc<Semaphore>,
    guests: Mutex<Guests>,
}

/// Connections are numbered in the order of their arrival.
#[derive(Default)]
struct Guests {
    arrivals: u64,
    strangers: BTreeMap<u64, (Instant, Arc<Eviction>)>,
    owners: HashMap<u64, String>,
    /// By owner.
    held: HashMap<String, usize>,
}

#[derive(Default)]
struct Eviction {
    is_due: AtomicBool,
    waker: AtomicWaker,
}

impl Room {
    pub(super) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self {
            capacity,
            free: Arc::new(Semaphore::new(capacity)),
            guests: Mutex::default(),
        })
    }

    fn guests(&self) -> MutexGuard<'_, Guests> {
        self.guests.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Tenants can never hold the last place, so there is always a stranger to wait for.
    pub(super) async fn enter(self: &Arc<Self>) -> Place {
        let mut permit = self.free.clone().try_acquire_owned().ok();
        while permit.is_none() {
            self.guests().evict_oldest_stranger();
            let freed = tokio::time::timeout(RETRY, self.free.clone().acquire_owned());
            permit = freed.await.ok().and_then(Result::ok);
        }
        let (mut guests, eviction) = (self.guests(), Arc::<Eviction>::default());
        guests.arrivals += 1;
        let (room, number) = (self.clone(), guests.arrivals);
        (guests.strangers).insert(number, (Instant::now(), eviction.clone()));
        Place {
            ticket: Ticket { room, number },
            eviction,
            _permit: permit,
        }
    }
}

impl Guests {
    fn evict_oldest_stranger(&mut self) {
        let oldest = self.strangers.first_entry();
        if let Some(oldest) = oldest.filter(|it| it.get().0.elapsed() >= GRACE) {
            let (_, eviction) = oldest.remove();
            eviction.is_due.store(true, Ordering::SeqCst);
            eviction.waker.wake();
        }
    }

    /// Says whether the connection was still here.
    fn remove(&mut self, number: u64) -> bool {
        let Some(owner) = self.owners.remove(&number) else {
            return self.strangers.remove(&number).is_some();
        };
        match self.held.get_mut(&owner) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = self.held.remove(&owner),
        }
        true
    }
}

/// Held by a connection until it closes.
pub(super) struct Place {
    pub(super) ticket: Ticket,
    eviction: Arc<Eviction>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Place {
    /// If not, the task is woken when it is.
    pub(super) fn is_evicted(&self, context: &Context<'_>) -> bool {
        self.eviction.waker.register(context.waker());
        self.eviction.is_due.load(Ordering::SeqCst)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.ticket.room.guests().remove(self.ticket.number);
    }
}

/// Names the connection that a request came on.
#[derive(Clone)]
pub(crate) struct Ticket {
    room: Arc<Room>,
    number: u64,
}

impl Ticket {
    /// Counts the connection as `owner`'s, unless that is more than its share.
    pub(crate) fn claim(&self, owner: &str) -> Result<(), ApiError> {
        let mut guests = self.room.guests();
        let previous = guests.owners.get(&self.number);
        if previous.is_some_and(|previous| previous == owner) {
            return Ok(());
        }
        let taken = guests.owners.len() + usize::from(previous.is_none());
        let held = guests.held.get(owner).copied().unwrap_or(0);
        if held >= SHARE * self.room.capacity.saturating_sub(taken) {
            return Err(ApiError::unavailable(format!(
                "this tenant holds {held} connections, which is its share of the server's \
                 --max-connections; send fewer requests at once"
            )));
        }
        if guests.remove(self.number) {
            guests.owners.insert(self.number, owner.into());
            guests.held.insert(owner.into(), held + 1);
        }
        Ok(())
    }

    /// Whether the connection may stay open after its reply. A tenant keeps fewer that are idle than
    /// it may use, and a stranger none once it could be evicted without a word.
    pub(super) fn may_stay(&self) -> bool {
        let (guests, capacity) = (self.room.guests(), self.room.capacity);
        match guests.owners.get(&self.number) {
            Some(owner) => guests.held[owner] <= capacity - guests.owners.len(),
            None => self.room.free.available_permits() > capacity / 2,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    fn is_evicted(place: &Place) -> bool {
        place.is_evicted(&Context::from_waker(Waker::noop()))
    }

    #[tokio::test]
    async fn tenants_leave_places_for_each_other_and_give_them_back() {
        let room = Room::new(90);
        let (mut places, mut counts) = (Vec::new(), Vec::new());
        for tenant in ["first", "second", "third"] {
            let before = places.len();
            loop {
                let place = room.enter().await;
                if place.ticket.claim(tenant).is_err() {
                    break;
                }
                places.push(place);
            }
            counts.push(places.len() - before);
        }
        assert_eq!(counts, [80, 8, 1]);
        assert!(places[0].ticket.claim("first").is_ok() && !places[0].ticket.may_stay());
        assert!(!places.iter().any(is_evicted));

        places.truncate(45);
        assert!(places[0].ticket.may_stay());
        places.clear();
        let guests = room.guests();
        assert!(guests.held.is_empty() && guests.owners.is_empty() && guests.strangers.is_empty());
        assert_eq!(room.free.available_permits(), 90);
    }

    #[tokio::test]
    async fn only_the_oldest_stranger_gives_way() {
        let room = Room::new(3);
        let (known, old, young) = (room.enter().await, room.enter().await, room.enter().await);
        known.ticket.claim("tenant").unwrap();
        let leave = async {
            let evicted = |context: &mut Context<'_>| match old.is_evicted(context) {
                true => std::task::Poll::Ready(()),
                false => std::task::Poll::Pending,
            };
            std::future::poll_fn(evicted).await;
            assert!(!is_evicted(&known) && !is_evicted(&young));
            drop(old);
        };
        let ((), newcomer) = tokio::join!(biased; leave, room.enter());
        assert!(!is_evicted(&newcomer));
    }
}
