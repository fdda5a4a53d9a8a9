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

    pub fn get_or_try_insert<E>(
        &mut self,
        key: K,
        make: impl FnOnce(&K) -> Result<V, E>,
    ) -> Result<V, E> {
        let value = match self.entries.iter().rposition(|(known, _)| *known == key) {
            Some(at) => self.entries.remove(at).1,
            None => make(&key)?,
        };
        if self.entries.len() == self.capacity {
            self.entries.remove(0);
        }
        self.entries.push((key, value.clone()));
        Ok(value)
    }

    pub fn retain(&mut self, keep: impl Fn(&V) -> bool) {
        self.entries.retain(|(_, value)| keep(value));
    }
}
