//! The pages that one sequence holds.

use std::collections::{BTreeMap, VecDeque};

/// One group's pages for one sequence.
#[derive(Clone, Default)]
pub(super) struct PageTable {
    /// How many pages lie behind the window, before the first of `pages`.
    pub(super) skipped: usize,
    pub(super) pages: VecDeque<u32>,
}

impl PageTable {
    pub(super) fn end(&self) -> usize {
        self.skipped + self.pages.len()
    }

    pub(super) fn page(&self, index: usize) -> u32 {
        self.pages[index - self.skipped]
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct PageCopy {
    pub(crate) from: u32,
    pub(crate) to: u32,
}

/// The pages of one sequence, or of a prefix of one. The default has none.
#[derive(Clone, Default)]
pub(crate) struct SequencePages {
    /// How many positions have been computed.
    pub(crate) computed: usize,
    /// By group.
    pub(super) tables: Vec<PageTable>,
    /// To be made before the sequence's first step. Until then it holds their sources too.
    pub(crate) copies: Vec<PageCopy>,
    /// The recurrent state that each step overwrites. A prefix has none, and nothing shares it.
    pub(super) state: Vec<u32>,
    /// Other states, by how many positions they cover. The next step starts from the one at
    /// `computed`, if there is one, and writes the later ones. A sequence holds them for that step
    /// alone.
    pub(super) snapshots: BTreeMap<usize, Vec<u32>>,
}

impl SequencePages {
    pub(crate) fn is_allocated(&self) -> bool {
        !self.tables.is_empty() || !self.state.is_empty()
    }

    pub(crate) fn count(&self) -> usize {
        let in_tables: usize = self.tables.iter().map(|table| table.pages.len()).sum();
        in_tables + self.states().map(<[u32]>::len).sum::<usize>()
    }

    /// For each group, how many pages lie behind its window, and the pages after those.
    pub(crate) fn tables(&self) -> impl Iterator<Item = (usize, impl Iterator<Item = u32>)> {
        (self.tables.iter()).map(|table| (table.skipped, table.pages.iter().copied()))
    }

    /// The pages of each recurrent state that it holds.
    pub(crate) fn states(&self) -> impl Iterator<Item = &[u32]> {
        let states = self.snapshots.values().chain([&self.state]);
        states.map(Vec::as_slice).filter(|state| !state.is_empty())
    }

    /// The recurrent state that the next step starts from.
    pub(crate) fn initial_state(&self) -> Option<&[u32]> {
        let state = self.snapshots.get(&self.computed).unwrap_or(&self.state);
        (self.computed > 0 && !state.is_empty()).then_some(state)
    }

    /// The states that the next step writes, in order, each with the positions that it covers. The
    /// sequence's own covers `end`, which is where the step's draft tokens start.
    pub(crate) fn state_saves(&self, end: usize) -> impl Iterator<Item = (usize, &[u32])> {
        let own = (!self.state.is_empty()).then_some((end, &self.state));
        let snapshots = |range| self.snapshots.range(range).map(|(&end, it)| (end, it));
        snapshots(self.computed + 1..end)
            .chain(own)
            .chain(snapshots(end + 1..usize::MAX))
            .map(|(end, state)| (end, state.as_slice()))
    }

    /// Whether a running sequence holds the recurrent state that another would need, to go on from
    /// `position`.
    pub(crate) fn can_fork_at(&self, position: usize) -> bool {
        self.state.is_empty() || position == 0 || self.snapshots.contains_key(&position)
    }

    /// After a step whose own state covers `end`, makes the state after `accepted` draft tokens the
    /// sequence's own.
    pub(crate) fn accept_drafts(&mut self, end: usize, accepted: usize) {
        if let Some(state) = self.snapshots.remove(&(end + accepted)) {
            let before_drafts = std::mem::replace(&mut self.state, state);
            self.snapshots.insert(end, before_drafts);
        }
    }
}
