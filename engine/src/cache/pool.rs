//! Counts the references to each KV page, and keeps unused full pages as the prefix cache.

use std::collections::{BTreeMap, HashMap};

use super::hashes::PageKey;

#[derive(Clone, Default)]
struct Page {
    references: u32,
    /// Set while the prefix cache lists the page.
    key: Option<PageKey>,
    /// Its key in [`PagePool::evictable`].
    released_at: u64,
}

pub(super) struct PagePool {
    pages: Vec<Page>,
    /// Pages that hold nothing. A stack, so that the same pages are reused and the rest of the
    /// pool's memory stays untouched.
    blank: Vec<u32>,
    cached: HashMap<PageKey, u32>,
    /// Cached pages with no reference, the least recently released first.
    evictable: BTreeMap<u64, u32>,
    max_evictable: usize,
    /// Counts releases.
    clock: u64,
}

impl PagePool {
    pub(super) fn new(count: usize, max_evictable: usize) -> Self {
        Self {
            pages: vec![Page::default(); count],
            blank: (0..count as u32).rev().collect(),
            cached: HashMap::new(),
            evictable: BTreeMap::new(),
            max_evictable,
            clock: 0,
        }
    }

    pub(super) fn caches_prefixes(&self) -> bool {
        self.max_evictable > 0
    }

    pub(super) fn total(&self) -> usize {
        self.pages.len()
    }

    pub(super) fn free(&self) -> usize {
        self.blank.len() + self.evictable.len()
    }

    pub(super) fn evictable(&self) -> usize {
        self.evictable.len()
    }

    pub(super) fn references(&self, page: u32) -> u32 {
        self.pages[page as usize].references
    }

    pub(super) fn find(&self, key: PageKey) -> Option<u32> {
        self.cached.get(&key).copied()
    }

    /// Takes a page to write in. One must be free.
    pub(super) fn allocate(&mut self) -> u32 {
        if self.blank.is_empty() {
            self.evict_oldest();
        }
        let page = self.blank.pop().expect("a page is free");
        self.pages[page as usize].references = 1;
        page
    }

    /// Adds a reference to a page that is in use or cached.
    pub(super) fn retain(&mut self, page: u32) {
        let page = &mut self.pages[page as usize];
        if page.references == 0 {
            self.evictable.remove(&page.released_at);
        }
        page.references += 1;
    }

    pub(super) fn release(&mut self, number: u32) {
        let page = &mut self.pages[number as usize];
        page.references -= 1;
        match (page.references, page.key) {
            (0, None) => self.blank.push(number),
            (0, Some(_)) => {
                self.clock += 1;
                page.released_at = self.clock;
                self.evictable.insert(self.clock, number);
                if self.evictable.len() > self.max_evictable {
                    self.evict_oldest();
                }
            }
            _ => {}
        }
    }

    /// Lists a full page in the prefix cache, unless another is listed under `key`.
    pub(super) fn cache(&mut self, page: u32, key: PageKey) {
        if *self.cached.entry(key).or_insert(page) == page {
            self.pages[page as usize].key = Some(key);
        }
    }

    /// Takes `key` out of the prefix cache, if it is there.
    pub(super) fn evict(&mut self, key: PageKey) {
        let Some(number) = self.cached.remove(&key) else {
            return;
        };
        let page = &mut self.pages[number as usize];
        page.key = None;
        if page.references == 0 {
            self.evictable.remove(&page.released_at);
            self.blank.push(number);
        }
    }

    fn evict_oldest(&mut self) {
        let oldest = self.evictable.values().next();
        if let Some(key) = oldest.and_then(|&page| self.pages[page as usize].key) {
            self.evict(key);
        }
    }
}
