//! Stands in for the recurrent states in a device's pages, and checks how steps use them.

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;

/// The pages that one sequence of a step reads and writes.
pub(crate) struct StateUse<'a> {
    pub(crate) initial: Option<&'a [u32]>,
    pub(crate) saves: Vec<&'a [u32]>,
}

/// `T` stands for all that a state has read.
pub(crate) struct ScriptedStates<T> {
    /// By page: which part of a state it holds.
    pages: HashMap<u32, (usize, T)>,
    /// What the running step has written.
    written: HashSet<u32>,
}

impl<T> Default for ScriptedStates<T> {
    fn default() -> Self {
        Self {
            pages: HashMap::new(),
            written: HashSet::new(),
        }
    }
}

impl<T: Copy + PartialEq + Debug> ScriptedStates<T> {
    /// Starts a step, and gives each sequence's initial state. A device runs the sequences in any
    /// order, so none may write what another reads.
    pub(crate) fn start_step(&mut self, sequences: &[StateUse]) -> Vec<Option<T>> {
        self.written.clear();
        for (index, sequence) in sequences.iter().enumerate() {
            for page in sequence.saves.iter().copied().flatten() {
                assert!(self.written.insert(*page), "two saves share a page");
                let reads =
                    |other: usize| sequences[other].initial.is_some_and(|it| it.contains(page));
                assert!((0..sequences.len()).all(|other| other == index || !reads(other)));
            }
        }
        let initial = sequences.iter().map(|sequence| sequence.initial);
        initial.map(|pages| pages.map(|it| self.read(it))).collect()
    }

    fn read(&self, pages: &[u32]) -> T {
        let (_, state) = *self.pages.get(&pages[0]).expect("the page holds a state");
        for (part, page) in pages.iter().enumerate() {
            assert_eq!(self.pages.get(page), Some(&(part, state)));
        }
        state
    }

    pub(crate) fn save(&mut self, pages: &[u32], state: T) {
        (self.pages).extend(
            pages
                .iter()
                .enumerate()
                .map(|(part, &page)| (page, (part, state))),
        );
    }

    /// For a page that keys and values are written to.
    pub(crate) fn overwrite(&mut self, page: u32) {
        assert!(
            !self.written.contains(&page),
            "a save shares a page with keys"
        );
        self.pages.remove(&page);
    }

    /// The running step fails, having written who knows what.
    pub(crate) fn spoil(&mut self) {
        self.pages.retain(|page, _| !self.written.contains(page));
    }
}
