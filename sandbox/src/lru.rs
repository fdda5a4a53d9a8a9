//! A small cache, for what a sandbox process keeps from one job to the next.

/// Keeps the most recently used values. A look-up is a linear search.
pub struct Lru<K, V> {
    capacity: usize,
    /// The least recently used first.
    entries: Vec<(K, V)>,
}

impl<K: PartialEq, V: Clone> Lru<K, V> {
    pub const fn new(capacity: usize) -> Self {
        let entries = Vec::new();
        Self { capacity, entries }
    }

    pub fn get(&mut self, key: &K) -> Option<V> {
        let at = self.entries.iter().rposition(|(known, _)| known == key)?;
        self.entries[at..].rotate_left(1);
        self.entries.last().map(|(_, value)| value.clone())
    }

    pub fn retain(&mut self, keep: impl Fn(&V) -> bool) {
        self.entries.retain(|(_, value)| keep(value));
    }

    /// Returns a clone of `value`.
    pub fn insert(&mut self, key: K, value: V) -> V {
        if self.entries.len() == self.capacity {
            self.entries.remove(0);
        }
        self.entries.push((key, value.clone()));
        value
    }
}
