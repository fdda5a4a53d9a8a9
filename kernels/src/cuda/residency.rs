//! Which adapters are on the device: one arena, from which the least recently used are evicted.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::adapter::Adapter;
use super::context::{Context, Event};
use super::copier::{Copier, Outcome};
use super::memory::Allocation;
use super::plan::AdapterOnDevice;
use crate::KernelError;
use crate::error::Result;

/// The arena's size if nobody sets one, unless that is over a quarter of the free memory.
const DEFAULT_ARENA_BYTES: usize = 256 << 20;

/// One copy of an adapter on the device.
struct Placement {
    arena: Arc<Allocation>,
    bytes: Range<usize>,
    copied: Outcome,
    last_used: AtomicU64,
}

#[derive(Clone)]
pub struct Lease {
    placement: Arc<Placement>,
    pub(super) adapter: Arc<Adapter>,
}

impl Lease {
    pub(super) fn on_device(&self) -> AdapterOnDevice {
        let Placement { arena, bytes, .. } = &*self.placement;
        AdapterOnDevice {
            address: arena.span(bytes.start, bytes.len()),
            linear_count: self.adapter.update_shapes.len(),
            replaces_outputs: self.adapter.replaces_outputs,
            has_norms: self.adapter.has_norms,
            has_stacks: self.adapter.has_stacks(),
        }
    }

    pub(super) fn is_ready(&self) -> Result<bool> {
        let copied = self.placement.copied.get().cloned();
        Ok(copied.transpose()?.is_some())
    }
}

struct Resident {
    /// Weak, so that the host's cache alone decides how long an adapter lives. It still keeps the
    /// address from passing to another adapter.
    adapter: Weak<Adapter>,
    /// Leased while there are other references.
    placement: Arc<Placement>,
}

#[derive(Default)]
struct Arena {
    memory: Option<Arc<Allocation>>,
    /// In address order.
    residents: Vec<Resident>,
}

impl Arena {
    /// A copy that failed does not count, so that the next lease makes another.
    fn find(&self, adapter: &Arc<Adapter>) -> Option<&Arc<Placement>> {
        let copies = self
            .residents
            .iter()
            .filter(|resident| resident.adapter.as_ptr() == Arc::as_ptr(adapter));
        copies
            .map(|resident| &resident.placement)
            .find(|placement| placement.copied.get().is_none_or(Result::is_ok))
    }
}

pub(super) struct Residency {
    context: Arc<Context>,
    arena: Mutex<Arena>,
    clock: AtomicU64,
    /// Recorded after each step. A lease may end while its step is still queued, so a copy, which
    /// may overwrite that adapter, waits for this.
    steps_done: Arc<Event>,
    copier: Copier,
}

impl Residency {
    pub(super) fn new(context: &Arc<Context>) -> Result<Self> {
        let steps_done = Arc::new(Event::new(context)?);
        Ok(Self {
            context: Arc::clone(context),
            arena: Mutex::default(),
            clock: AtomicU64::new(1),
            copier: Copier::start(context, Arc::clone(&steps_done))?,
            steps_done,
        })
    }

    fn lock(&self) -> MutexGuard<'_, Arena> {
        self.arena.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn allocate(&self, bytes: usize) -> Result<Arc<Allocation>> {
        Allocation::new(&self.context, bytes, "adapters").map(Arc::new)
    }

    /// Starts afresh with an arena of `bytes`. Leases keep the old one until they end.
    pub(super) fn resize(&self, bytes: usize) -> Result<()> {
        let mut arena = self.lock();
        *arena = Arena::default();
        arena.memory = Some(self.allocate(bytes)?);
        Ok(())
    }

    pub(super) fn holds(&self, adapter: &Arc<Adapter>) -> bool {
        self.lock().find(adapter).is_some()
    }

    pub(super) fn lease(&self, adapter: &Arc<Adapter>) -> Result<Option<Lease>> {
        self.context.enter()?;
        let mut arena = self.lock();
        let placement = match arena.find(adapter) {
            Some(placement) => Some(Arc::clone(placement)),
            None => self.place(&mut arena, adapter)?,
        };
        Ok(placement.map(|placement| {
            placement.last_used.store(self.tick(), Relaxed);
            let adapter = Arc::clone(adapter);
            Lease { placement, adapter }
        }))
    }

    fn place(&self, arena: &mut Arena, adapter: &Arc<Adapter>) -> Result<Option<Arc<Placement>>> {
        let memory = match arena.memory.clone() {
            Some(memory) => memory,
            None => self.allocate(DEFAULT_ARENA_BYTES.min(self.context.memory()?.free / 4))?,
        };
        arena.memory = Some(Arc::clone(&memory));
        let (bytes, capacity) = (adapter.bytes().len(), memory.bytes());
        if bytes > capacity {
            return Err(KernelError::Unsupported(format!(
                "the adapter takes {bytes} bytes on the GPU, but only {capacity} are set aside for \
                 adapters"
            )));
        }
        // The copies of adapters that no longer exist are as good as free space.
        (arena.residents).retain(|resident| resident.adapter.strong_count() > 0);
        let occupied = arena
            .residents
            .iter()
            .map(|Resident { placement, .. }| Occupied {
                bytes: placement.bytes.clone(),
                idle_since: (Arc::strong_count(placement) == 1)
                    .then(|| placement.last_used.load(Relaxed)),
            });
        let Some((start, evicted)) = find_room(&occupied.collect::<Vec<_>>(), capacity, bytes)
        else {
            return Ok(None);
        };
        let placement = Arc::new(Placement {
            copied: self.copier.copy(adapter, &memory, start),
            arena: memory,
            bytes: start..start + bytes,
            last_used: AtomicU64::new(0),
        });
        arena.residents.drain(evicted.clone());
        let resident = Resident {
            adapter: Arc::downgrade(adapter),
            placement: Arc::clone(&placement),
        };
        arena.residents.insert(evicted.start, resident);
        Ok(Some(placement))
    }

    fn tick(&self) -> u64 {
        self.clock.fetch_add(1, Relaxed)
    }

    /// Runs `queue`, which queues a step that uses `leases`, in order with the copies.
    pub(super) fn around_step<'a>(
        &self,
        leases: impl Iterator<Item = &'a Lease>,
        queue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let now = self.tick();
        for Lease { placement, .. } in leases {
            placement.last_used.store(now, Relaxed);
            placement.copied.wait().clone()?;
        }
        let queued = queue();
        queued.and(self.steps_done.record(self.context.compute))
    }
}

struct Occupied {
    bytes: Range<usize>,
    /// `None` while it is leased.
    idle_since: Option<u64>,
}

/// Where `bytes` bytes should start, and the run of `occupied` (in address order) that must go.
///
/// Of all offsets, it takes the one whose most recently used occupant was used longest ago.
fn find_room(
    occupied: &[Occupied],
    capacity: usize,
    bytes: usize,
) -> Option<(usize, Range<usize>)> {
    let starts = std::iter::once(0).chain(occupied.iter().map(|other| other.bytes.end));
    let candidates = starts.enumerate().filter_map(|(first, start)| {
        let end = Some(start + bytes).filter(|&end| end <= capacity)?;
        let count = occupied[first..].partition_point(|other| other.bytes.start < end);
        let mut victims = occupied[first..][..count].iter();
        let newest = victims.try_fold(None, |newest, other| {
            Some(newest.max(Some(other.idle_since?)))
        })?;
        Some((newest, count, start, first))
    });
    let (_, count, start, first) = candidates.min()?;
    Some((start, first..first + count))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn room(
        occupied: &[(Range<usize>, Option<u64>)],
        bytes: usize,
    ) -> Option<(usize, Range<usize>)> {
        let occupied = occupied.iter().cloned();
        let occupied: Vec<_> = occupied
            .map(|(bytes, idle_since)| Occupied { bytes, idle_since })
            .collect();
        find_room(&occupied, 100, bytes)
    }

    #[test]
    fn free_space_is_used_before_anything_is_evicted() {
        assert_eq!(room(&[], 100), Some((0, 0..0)));
        assert_eq!(
            room(&[(0..30, Some(1)), (60..100, Some(2))], 30),
            Some((30, 1..1))
        );
    }

    #[test]
    fn the_least_recently_used_go_first() {
        let full = [
            (0..25, Some(9)),
            (25..50, Some(4)),
            (50..75, Some(2)),
            (75..100, Some(7)),
        ];
        assert_eq!(room(&full, 25), Some((50, 2..3)));
        assert_eq!(room(&full, 26), Some((25, 1..3)));
        assert_eq!(room(&full, 100), Some((0, 0..4)));
    }

    #[test]
    fn a_leased_adapter_stays() {
        let occupied = [(0..40, Some(5)), (45..55, None), (60..100, Some(3))];
        assert_eq!(room(&occupied, 45), Some((55, 2..3)));
        assert_eq!(room(&occupied, 46), None);
    }
}
