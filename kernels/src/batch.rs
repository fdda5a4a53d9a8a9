//! What one step runs on, as plain data.

use std::ops::Range;

/// Positions in one KV page.
pub const PAGE_TOKENS: usize = 16;

/// Set in the token of a row whose patch is its whole embedding.
pub const PATCH_ONLY: u32 = 1 << 31;

/// The tokens of one step: one row each, with every sequence's rows together and in order.
pub struct Batch<L> {
    pub tokens: Vec<u32>,
    /// The rows whose adapter changes their token's embedding, ascending.
    pub patched_rows: Vec<u32>,
    /// For each of those, end to end, what is added to the embedding.
    pub patches: Vec<f32>,
    /// They cover the rows in order, with no gap.
    pub sequences: Vec<Sequence>,
    /// For each sequence in turn, a table for each cache group.
    pub page_tables: Vec<PageTable>,
    /// For each sequence in turn, where it stores its recurrent state.
    pub state_saves: Vec<StateSave>,
    /// The entries of all those tables, and the pages of each state, end to end.
    pub pages: Vec<u32>,
    /// The rows whose logits are wanted, ascending.
    pub output_rows: Vec<u32>,
    /// The runs of rows that have an adapter, ascending. A row outside them uses the base alone.
    pub segments: Vec<Segment<L>>,
}

/// One sequence's share of a step: a single decoded token, or a chunk of a prompt.
#[derive(Debug, Clone)]
pub struct Sequence {
    pub rows: Range<usize>,
    /// The position of the first row. The KV cache holds every earlier one that a row attends to.
    pub first_position: usize,
    /// Its range of [`Batch::page_tables`].
    pub page_tables: Range<usize>,
    /// Whether its rows take longrope's long [rotary frequencies](crate::Backend::rotary_angles).
    pub long_rope: bool,
    /// Where the pages of its recurrent state before the first row start in [`Batch::pages`].
    /// `None` at position 0, and in a model with no such state.
    pub initial_state: Option<usize>,
    /// Its range of [`Batch::state_saves`]. In a model with recurrent state they ascend, and the
    /// last is after the last row.
    pub state_saves: Range<usize>,
}

/// Stores a sequence's recurrent state, as it is after one of its rows.
///
/// No two saves of a batch share a page. One may overwrite its own sequence's initial state, if no
/// other sequence starts from that.
#[derive(Debug, Clone, Copy)]
pub struct StateSave {
    /// The batch's first row that the state does not include.
    pub end_row: usize,
    /// Where its [pages](crate::PageLayout::state_pages) start in [`Batch::pages`].
    pub pages: usize,
}

/// The pages that hold one sequence's keys and values for one group of layers. They cover every
/// position that the sequence's rows attend to.
#[derive(Debug, Clone)]
pub struct PageTable {
    /// How many pages lie behind a sliding window and are not listed. So entry `i` holds the
    /// positions from `(skipped + i) * PAGE_TOKENS`.
    pub skipped: usize,
    /// Its range of [`Batch::pages`].
    pub entries: Range<usize>,
}

/// Which of the batch's rows an operation covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rows {
    All,
    /// [`Batch::output_rows`], packed from row 0. There may be none.
    Outputs,
}

/// A run of rows that share an adapter.
#[derive(Debug, Clone)]
pub struct Segment<L> {
    pub rows: Range<usize>,
    /// The same run within [`Batch::output_rows`]; it may be empty.
    pub outputs: Range<usize>,
    pub adapter: L,
}

impl<L> Default for Batch<L> {
    fn default() -> Self {
        Self {
            tokens: Vec::new(),
            patched_rows: Vec::new(),
            patches: Vec::new(),
            sequences: Vec::new(),
            page_tables: Vec::new(),
            state_saves: Vec::new(),
            pages: Vec::new(),
            output_rows: Vec::new(),
            segments: Vec::new(),
        }
    }
}

impl<L> Batch<L> {
    /// Empties the batch but keeps its allocations for the next step.
    pub fn clear(&mut self) {
        self.tokens.clear();
        self.patched_rows.clear();
        self.patches.clear();
        self.sequences.clear();
        self.page_tables.clear();
        self.state_saves.clear();
        self.pages.clear();
        self.output_rows.clear();
        self.segments.clear();
    }

    /// Appends a sequence, and returns its rows. `tables` gives each cache group's
    /// [`PageTable::skipped`] and pages.
    pub fn push_sequence(
        &mut self,
        tokens: impl IntoIterator<Item = u32>,
        first_position: usize,
        long_rope: bool,
        tables: impl IntoIterator<Item = (usize, impl IntoIterator<Item = u32>)>,
    ) -> Range<usize> {
        let (first_row, first_table) = (self.tokens.len(), self.page_tables.len());
        self.tokens.extend(tokens);
        for (skipped, pages) in tables {
            let start = self.pages.len();
            self.pages.extend(pages);
            let entries = start..self.pages.len();
            self.page_tables.push(PageTable { skipped, entries });
        }
        self.sequences.push(Sequence {
            rows: first_row..self.tokens.len(),
            first_position,
            page_tables: first_table..self.page_tables.len(),
            long_rope,
            initial_state: None,
            state_saves: self.state_saves.len()..self.state_saves.len(),
        });
        first_row..self.tokens.len()
    }

    /// Has the last sequence start from the recurrent state in `pages`.
    pub fn start_from_state(&mut self, pages: impl IntoIterator<Item = u32>) {
        let sequence = self.sequences.last_mut().expect("a sequence was pushed");
        sequence.initial_state = Some(self.pages.len());
        self.pages.extend(pages);
    }

    /// Has the last sequence store in `pages` its recurrent state of all positions before `end`.
    pub fn save_state(&mut self, end: usize, pages: impl IntoIterator<Item = u32>) {
        let sequence = self.sequences.last_mut().expect("a sequence was pushed");
        self.state_saves.push(StateSave {
            end_row: sequence.rows.start + end - sequence.first_position,
            pages: self.pages.len(),
        });
        sequence.state_saves.end += 1;
        self.pages.extend(pages);
    }

    /// Becomes a copy of `other`, with `adapter` applied to each segment's adapter. It allocates
    /// nothing once it has held a batch as large.
    pub fn copy_from<M>(&mut self, other: &Batch<M>, mut adapter: impl FnMut(&M) -> L) {
        self.tokens.clone_from(&other.tokens);
        self.patched_rows.clone_from(&other.patched_rows);
        self.patches.clone_from(&other.patches);
        self.sequences.clone_from(&other.sequences);
        self.page_tables.clone_from(&other.page_tables);
        self.state_saves.clone_from(&other.state_saves);
        self.pages.clone_from(&other.pages);
        self.output_rows.clone_from(&other.output_rows);
        self.segments.clear();
        self.segments
            .extend(other.segments.iter().map(|segment| Segment {
                rows: segment.rows.clone(),
                outputs: segment.outputs.clone(),
                adapter: adapter(&segment.adapter),
            }));
    }

    /// The batch row that row `index` of `rows` stands for.
    pub(crate) fn source_row(&self, rows: Rows, index: usize) -> usize {
        match rows {
            Rows::All => index,
            Rows::Outputs => self.output_rows[index] as usize,
        }
    }

    pub(crate) fn patch(&self, row: usize) -> Option<&[f32]> {
        let index = self.patched_rows.binary_search(&(row as u32)).ok()?;
        self.patches
            .chunks(self.patches.len() / self.patched_rows.len())
            .nth(index)
    }

    pub(crate) fn adapter_of(&self, row: usize) -> Option<&L> {
        let index = self
            .segments
            .partition_point(|segment| segment.rows.end <= row);
        let segment = self.segments.get(index)?;
        segment.rows.contains(&row).then_some(&segment.adapter)
    }

    pub fn count(&self, rows: Rows) -> usize {
        match rows {
            Rows::All => self.tokens.len(),
            Rows::Outputs => self.output_rows.len(),
        }
    }

    pub(crate) fn cache_groups(&self) -> usize {
        (self.sequences.first()).map_or(0, |sequence| sequence.page_tables.len())
    }

    pub(crate) fn page_table(&self, sequence: &Sequence, cache_group: usize) -> &PageTable {
        &self.page_tables[sequence.page_tables.clone()][cache_group]
    }

    /// A sequence's pages in one cache group, starting with the one that holds `position`.
    pub fn pages_from(&self, sequence: &Sequence, cache_group: usize, position: usize) -> &[u32] {
        let table = self.page_table(sequence, cache_group);
        let index = (position / PAGE_TOKENS).checked_sub(table.skipped);
        &self.pages[table.entries.clone()][index.expect("the page has not been freed")..]
    }

    /// Each row in order, with its position and its sequence.
    pub fn positions(&self) -> impl Iterator<Item = (usize, usize, &Sequence)> {
        self.sequences.iter().flat_map(|sequence| {
            let rows = sequence.rows.clone().zip(sequence.first_position..);
            rows.map(move |(row, position)| (row, position, sequence))
        })
    }
}

impl<L> Segment<L> {
    pub fn range(&self, rows: Rows) -> Range<usize> {
        match rows {
            Rows::All => self.rows.clone(),
            Rows::Outputs => self.outputs.clone(),
        }
    }
}
