//! The KV cache's bookkeeping: which pages hold which positions of which sequence. It holds no
//! tensors.
//!
//! Each layer states its need as a [`CacheSpec`], and layers with equal needs form
//! [groups](CacheGroups). A sequence has a page table for each group, and all groups draw on one
//! pool. A sliding-window group releases the pages behind its window as the sequence advances.
//! A sequence's [recurrent state](states) takes a fixed number of pages from the same pool.

mod groups;
mod hashes;
mod packing;
mod pool;
mod sequence;
mod states;

use loraloom_kernels::{PAGE_TOKENS, StepLimits};

pub(crate) use groups::{CacheGroups, CacheNeeds, CacheSpec};
pub(crate) use hashes::{PageHashes, SnapshotKey};
use pool::PagePool;
pub(crate) use pool::Priority;
use sequence::PageTable;
pub(crate) use sequence::{PageCopy, SequencePages};

pub(crate) struct KvCache {
    /// By group.
    specs: Vec<CacheSpec>,
    /// The most rows in a step, which is how far ahead a sliding-window group allocates.
    step_rows: usize,
    state_pages: usize,
    pool: PagePool,
}

impl KvCache {
    /// The prefix cache keeps up to `prefix_cache_pages` unused pages, and 0 turns it off.
    pub(crate) fn new(
        specs: &[CacheSpec],
        limits: StepLimits,
        pages: usize,
        prefix_cache_pages: usize,
    ) -> Self {
        Self {
            specs: specs.to_vec(),
            step_rows: limits.rows,
            state_pages: limits.state_pages,
            pool: PagePool::new(pages, prefix_cache_pages),
        }
    }

    pub(crate) fn groups(&self) -> usize {
        self.specs.len()
    }

    pub(crate) fn total_pages(&self) -> usize {
        self.pool.total()
    }

    /// Those that no sequence holds, cached or not.
    pub(crate) fn free_pages(&self) -> usize {
        self.pool.free()
    }

    /// Those that only the prefix cache keeps.
    pub(crate) fn cached_pages(&self) -> usize {
        self.pool.evictable()
    }

    pub(crate) fn caches_prefixes(&self) -> bool {
        self.pool.caches_prefixes()
    }

    /// Pages that may be overwritten until the next allocation.
    pub(crate) fn scratch_pages(&mut self, count: usize) -> Option<Vec<u32>> {
        (self.pool.free() >= count).then(|| {
            let pages = Vec::from_iter((0..count).map(|_| self.pool.allocate()));
            pages.iter().for_each(|&page| self.pool.release(page));
            pages
        })
    }

    /// Brings `hashes` up to date with a sequence's `tokens`, unless the prefix cache is off.
    pub(crate) fn hash(&self, hashes: &mut PageHashes, tokens: &[u32]) {
        if self.caches_prefixes() {
            hashes.extend(tokens);
        }
    }

    /// The longest cached prefix of at most `limit` tokens. Each group needs only the pages that
    /// the next position reads, and recurrent layers need a snapshot at its end. The result holds no
    /// references, so it lasts only until the next change.
    pub(crate) fn lookup(
        &self,
        hashes: &PageHashes,
        long_rope: bool,
        limit: usize,
    ) -> SequencePages {
        let mut end = self.longest_hit(hashes, long_rope, limit);
        while let snapshot = self.latest_snapshot(hashes, long_rope, end)
            && snapshot < end
        {
            // An earlier position has another window, whose pages may be gone.
            end = self.longest_hit(hashes, long_rope, snapshot);
        }
        let mut prefix = self.prefix(end, |group, index| {
            let page = self.pool.find(hashes.key(index, group, long_rope));
            page.expect("none is missing")
        });
        if end > 0 && self.state_pages > 0 {
            let snapshot = self.cached_snapshot(hashes.snapshot_key(end, long_rope));
            prefix.snapshots.insert(end, snapshot);
        }
        prefix
    }

    /// The length of the longest prefix, of at most `limit` tokens, that is cached for the attention
    /// layers.
    pub(crate) fn longest_hit(&self, hashes: &PageHashes, long_rope: bool, limit: usize) -> usize {
        let is_cached = |group, at| self.pool.find(hashes.key(at, group, long_rope)).is_some();
        let pages = hashes.len().min(limit / PAGE_TOKENS);
        groups::longest_hit(&self.specs, pages, is_cached) * PAGE_TOKENS
    }

    /// The tables from which a sequence can go on at position `computed`.
    fn prefix(&self, computed: usize, page: impl Fn(usize, usize) -> u32) -> SequencePages {
        let tables = self.specs.iter().enumerate().map(|(group, spec)| {
            let indices = spec.first_page(computed)..computed.div_ceil(PAGE_TOKENS);
            PageTable {
                skipped: indices.start,
                pages: indices.map(|index| page(group, index)).collect(),
            }
        });
        SequencePages {
            computed,
            tables: tables.collect(),
            ..SequencePages::default()
        }
    }

    /// Takes new references to the pages of the first `computed` positions of `pages`, which
    /// [has any state](SequencePages::can_fork_at) for them.
    pub(crate) fn share(&mut self, pages: &SequencePages, computed: usize) -> SequencePages {
        let mut shared = self.prefix(computed, |group, index| pages.tables[group].page(index));
        for table in &shared.tables {
            table.pages.iter().for_each(|&page| self.pool.retain(page));
        }
        if let Some(snapshot) = pages.snapshots.get(&computed) {
            snapshot.iter().for_each(|&page| self.pool.retain(page));
            shared.snapshots.insert(computed, snapshot.clone());
        }
        shared
    }

    /// The free pages that [`Self::fork`] needs. Where there are more, it also keeps the prefix's
    /// snapshot from being overwritten.
    pub(crate) fn fork_cost(&self, prefix: &SequencePages, tokens: usize) -> usize {
        let costs = self.specs.iter().zip(&prefix.tables).map(|(spec, table)| {
            let full = table.skipped..prefix.computed / PAGE_TOKENS;
            let in_use = full.filter(|&index| self.pool.references(table.page(index)) > 0);
            spec.pages(prefix.computed, tokens, self.step_rows).len() - in_use.count()
        });
        costs.sum::<usize>() + self.state_pages
    }

    /// Pages for a sequence of `tokens` tokens that goes on from `prefix`. It shares the full
    /// pages, and gets a copy of a partly filled one, because it writes the rest of that.
    pub(crate) fn fork(&mut self, prefix: &SequencePages, tokens: usize) -> SequencePages {
        let mut forked = self.share(prefix, prefix.computed);
        if !prefix.computed.is_multiple_of(PAGE_TOKENS) {
            for last in (forked.tables.iter_mut()).filter_map(|table| table.pages.back_mut()) {
                let to = self.pool.allocate();
                let from = std::mem::replace(last, to);
                forked.copies.push(PageCopy { from, to });
            }
        }
        self.grow(&mut forked, tokens);
        self.start_state(&mut forked);
        forked
    }

    /// The free pages that [`Self::grow`] would take.
    pub(crate) fn growth(&self, pages: &SequencePages, tokens: usize) -> usize {
        let missing = self.specs.iter().zip(&pages.tables).map(|(spec, table)| {
            let needed = spec.pages(pages.computed, tokens, self.step_rows);
            needed.end.saturating_sub(table.end())
        });
        missing.sum()
    }

    /// Allocates what the next step of a sequence of `tokens` tokens may write.
    pub(crate) fn grow(&mut self, pages: &mut SequencePages, tokens: usize) {
        for (spec, table) in self.specs.iter().zip(&mut pages.tables) {
            let needed = spec.pages(pages.computed, tokens, self.step_rows);
            (table.pages).extend((table.end()..needed.end).map(|_| self.pool.allocate()));
        }
    }

    /// Records that a step has computed the positions up to `computed`, and caches the pages that
    /// it filled.
    pub(crate) fn commit(
        &mut self,
        pages: &mut SequencePages,
        computed: usize,
        hashes: &PageHashes,
        long_rope: bool,
    ) {
        for index in pages.computed / PAGE_TOKENS..hashes.len().min(computed / PAGE_TOKENS) {
            for (group, table) in pages.tables.iter().enumerate() {
                let key = hashes.key(index, group, long_rope);
                self.pool.cache(table.page(index), key, Priority::Normal);
            }
        }
        pages.computed = computed;
        self.release_copy_sources(pages);
    }

    /// Releases the last step's snapshots, the pages behind a window, and those that only rejected
    /// drafts were written to.
    pub(crate) fn trim(&mut self, pages: &mut SequencePages, tokens: usize) {
        self.release_snapshots(pages);
        for (spec, table) in self.specs.iter().zip(&mut pages.tables) {
            let needed = spec.pages(pages.computed, tokens, self.step_rows);
            let behind = table.pages.drain(..needed.start - table.skipped);
            behind.for_each(|page| self.pool.release(page));
            table.skipped = needed.start;
            let beyond = table.pages.drain(needed.len().min(table.pages.len())..);
            beyond.for_each(|page| self.pool.release(page));
        }
    }

    /// Releases from the sequence's end, so that a cached page outlives those that continue it.
    pub(crate) fn release(&mut self, mut pages: SequencePages) {
        self.release_copy_sources(&mut pages);
        self.release_snapshots(&mut pages);
        pages.state.iter().for_each(|&page| self.pool.release(page));
        while let Some(page) = (pages.tables.iter_mut())
            .filter(|table| !table.pages.is_empty())
            .max_by_key(|table| table.end())
            .and_then(|table| table.pages.pop_back())
        {
            self.pool.release(page);
        }
    }

    fn release_copy_sources(&mut self, pages: &mut SequencePages) {
        (pages.copies.drain(..)).for_each(|copy| self.pool.release(copy.from));
    }

    /// Takes all of a sequence's pages out of the prefix cache: snapshots, and those behind a
    /// window, too.
    pub(crate) fn evict(&mut self, hashes: &PageHashes, long_rope: bool) {
        for index in 0..hashes.len() {
            self.evict_snapshot(hashes.snapshot_key((index + 1) * PAGE_TOKENS, long_rope));
            for group in 0..self.specs.len() {
                self.pool.evict(hashes.key(index, group, long_rope));
            }
        }
    }

    #[cfg(test)]
    pub(crate) fn references(&self, page: u32) -> usize {
        self.pool.references(page) as usize
    }
}
