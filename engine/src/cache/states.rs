//! Recurrent states, which take several pages each, and their snapshots in the prefix cache.
//!
//! A state cannot be wound back, so a sequence can go on only from a position that has a *snapshot*:
//! a state that no step writes again. Nothing copies a state. A step that starts from a snapshot
//! reads its pages, and saves to others.

use loraloom_kernels::PAGE_TOKENS;

use super::hashes::{PageHashes, SnapshotKey};
use super::pool::Priority;
use super::{KvCache, SequencePages};

impl KvCache {
    /// The pages of one state: 0 in a model with no recurrent layers.
    pub(crate) fn state_pages(&self) -> usize {
        self.state_pages
    }

    pub(crate) fn has_snapshot(&self, key: SnapshotKey) -> bool {
        self.pool.find(key.page(0)).is_some()
    }

    /// Has the sequence's next step leave a snapshot of the positions before `end`, if the free
    /// pages hold one. Says whether it will.
    pub(crate) fn add_snapshot(&mut self, pages: &mut SequencePages, end: usize) -> bool {
        if pages.can_fork_at(end) {
            return true;
        }
        if self.pool.free() < self.state_pages {
            return false;
        }
        let mut snapshot = self.allocate_state();
        if end == pages.computed {
            // The sequence's own state is that snapshot, so the step saves to the new pages.
            std::mem::swap(&mut snapshot, &mut pages.state);
        }
        pages.snapshots.insert(end, snapshot);
        true
    }

    /// The ends of the sequence's snapshots that the prefix cache could list, now that its step is
    /// committed: those at page boundaries, with no rejected draft in them.
    pub(crate) fn cacheable_snapshots(&self, pages: &SequencePages) -> Vec<usize> {
        let ends = pages.snapshots.range(..=pages.computed).map(|it| *it.0);
        ends.filter(|end| self.caches_prefixes() && end.is_multiple_of(PAGE_TOKENS))
            .collect()
    }

    /// Lists the sequence's snapshot at `end` under `key`, which must be new to the prefix cache.
    pub(crate) fn cache_snapshot(
        &mut self,
        pages: &SequencePages,
        end: usize,
        key: SnapshotKey,
        priority: Priority,
    ) {
        for (part, &page) in pages.snapshots[&end].iter().enumerate() {
            self.pool.cache(page, key.page(part), priority);
        }
    }

    pub(crate) fn evict_snapshot(&mut self, key: SnapshotKey) {
        self.pool.evict(key.page(0));
    }

    /// The last page boundary up to `end` at which a sequence needs no state, or has a cached one.
    pub(super) fn latest_snapshot(
        &self,
        hashes: &PageHashes,
        long_rope: bool,
        end: usize,
    ) -> usize {
        let has_state = |&end: &usize| {
            self.state_pages == 0 || self.has_snapshot(hashes.snapshot_key(end, long_rope))
        };
        let mut ends = (1..=end / PAGE_TOKENS).map(|pages| pages * PAGE_TOKENS);
        ends.rfind(has_state).unwrap_or(0)
    }

    /// The pages of a snapshot that the prefix cache lists.
    pub(super) fn cached_snapshot(&self, key: SnapshotKey) -> Vec<u32> {
        let page = |part| self.pool.find(key.page(part)).expect("it is listed whole");
        (0..self.state_pages).map(page).collect()
    }

    /// Gives a sequence that starts its own state.
    pub(super) fn start_state(&mut self, pages: &mut SequencePages) {
        if self.pool.free() >= self.state_pages {
            pages.state = self.allocate_state();
            return;
        }
        // The free pages that were counted for its state were those of the snapshot that it starts
        // from. So nothing else holds that, and it can leave the prefix cache to be overwritten.
        let (_, snapshot) = pages.snapshots.pop_first().expect("a state fits");
        self.pool.unlist(snapshot[0]);
        pages.state = snapshot;
    }

    pub(super) fn release_snapshots(&mut self, pages: &mut SequencePages) {
        let snapshots = std::mem::take(&mut pages.snapshots).into_values();
        snapshots.flatten().for_each(|page| self.pool.release(page));
    }

    fn allocate_state(&mut self) -> Vec<u32> {
        Vec::from_iter((0..self.state_pages).map(|_| self.pool.allocate()))
    }
}
