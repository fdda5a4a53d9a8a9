//! Counts the references to each KV page, and keeps unused full pages as the prefix cache.

use std::collections::{BTreeMap, HashMap};

use super::hashes::PageKey;

/// Cached pages of a lower priority are all evicted first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// Until the page is reused.
    Low,
    #[default]
    Normal,
}

#[derive(Clone, Default)]
struct Page {
    references: u32,
    /// Set while the prefix cache lists the page.
    key: Option<PageKey>,
    priority: Priority,
    released_at: u64,
}

impl Page {
    /// Its key in [`PagePool::evictable`].
    fn eviction_order(&self) -> (Priority, u64) {
        (self.priority, self.released_at)
    }
}

pub(super) struct PagePool {
    pages: Vec<Page>,
    /// Pages that hold nothing. A stack, so that the same pages are reused and the rest of the
    /// pool's memory stays untouched.
    blank: Vec<u32>,
    cached: HashMap<PageKey, u32>,
    /// Cached pages with no reference, the next to be evicted first.
    evictable: BTreeMap<(Priority, u64), u32>,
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
            self.evict_next();
        }
        let page = self.blank.pop().expect("a page is free");
        self.pages[page as usize].references = 1;
        page
    }

    /// Adds a reference to a page that is in use or cached.
    pub(super) fn retain(&mut self, page: u32) {
        let page = &mut self.pages[page as usize];
        if page.references == 0 {
            self.evictable.remove(&page.eviction_order());
        }
        page.references += 1;
        page.priority = Priority::Normal;
    }

    pub(super) fn release(&mut self, number: u32) {
        let page = &mut self.pages[number as usize];
        page.references -= 1;
        match (page.references, page.key) {
            (0, None) => self.blank.push(number),
            (0, Some(_)) => {
                self.clock += 1;
                page.released_at = self.clock;
                self.evictable.insert(page.eviction_order(), number);
                if self.evictable.len() > self.max_evictable {
                    self.evict_next();
                }
            }
            _ => {}
        }
    }

    /// Lists a full page in the prefix cache, unless one that is in use is listed under `key`. An
    /// unused one makes way, since it would be evicted before the pages that continue it.
    pub(super) fn cache(&mut self, number: u32, key: PageKey, priority: Priority) {
        if self
            .find(key)
            .is_some_and(|other| self.references(other) > 0)
        {
            return;
        }
        self.evict_page(key);
        self.cached.insert(key, number);
        let page = &mut self.pages[number as usize];
        (page.key, page.priority) = (Some(key), priority);
    }

    /// Takes `key` out of the prefix cache, if it is there. A snapshot is of use only whole, so its
    /// pages all go together.
    pub(super) fn evict(&mut self, key: PageKey) {
        let Some(snapshot) = key.snapshot() else {
            self.evict_page(key);
            return;
        };
        let mut part = 0;
        while self.evict_page(snapshot.page(part)) {
            part += 1;
        }
    }

    /// As [`Self::evict`], for whatever `page` is listed under.
    pub(super) fn unlist(&mut self, page: u32) {
        if let Some(key) = self.pages[page as usize].key {
            self.evict(key);
        }
    }

    /// Says whether `key` was listed.
    fn evict_page(&mut self, key: PageKey) -> bool {
        let Some(number) = self.cached.remove(&key) else {
            return false;
        };
        let page = &mut self.pages[number as usize];
        page.key = None;
        if page.references == 0 {
            self.evictable.remove(&page.eviction_order());
            self.blank.push(number);
        }
        true
    }

    fn evict_next(&mut self) {
        if let Some(&page) = self.evictable.values().next() {
            self.unlist(page);
        }
    }
}
