//! The cells of one layer's states in the KV pool, for threads to share.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;

use crate::cpu::Step;
use crate::cpu::kv_pool::KvPool;
use crate::state::{STRIP_COLUMNS, StateLayout};
use crate::{Batch, StateShape};

/// One row of a strip.
pub(super) type Floats = [f32; STRIP_COLUMNS];

/// A page that a batch reads or writes a state in.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct PageUse {
    page: u32,
    is_saved: bool,
    sequence: usize,
    /// Among the pages of its state.
    index: usize,
}

pub(super) struct States<'a> {
    start: *mut f32,
    pages: usize,
    page_floats: usize,
    layout: StateLayout,
    /// The layer's, among a state's.
    cells: Range<usize>,
    borrow: PhantomData<&'a mut KvPool>,
}

// SAFETY: the memory is reached only through `cell`, whose callers keep threads apart.
unsafe impl Sync for States<'_> {}

impl<'a> States<'a> {
    pub(super) fn new(step: &mut Step, pool: &'a mut KvPool, layer: usize) -> Self {
        let layout = pool.states.expect("the pool holds states");
        if step.state_pages.is_empty() {
            check_pages(&step.batch, layout.pages(), &mut step.state_pages);
        }
        let mut floats = pool.floats();
        assert!(
            layout.page_cells * layout.shape.cell_bytes() <= size_of::<f32>() * floats.columns()
        );
        let (start, page_floats) = floats.raw_parts();
        Self {
            start,
            pages: floats.rows(),
            page_floats,
            layout,
            cells: layout.cells(layer),
            borrow: PhantomData,
        }
    }

    #[inline(always)]
    pub(super) fn shape(&self) -> StateShape {
        self.layout.shape
    }

    /// The layer's cell `index`, in the state whose pages start at `batch.pages[state]`. Its rows are
    /// `Cell`s because a save may overwrite the state that it is computed from.
    ///
    /// # Safety
    /// `batch` is the step's, and `state` is a sequence's initial state or one of its saves. For that
    /// sequence, no other thread may use the same rows of cell `index`.
    #[inline(always)]
    pub(super) unsafe fn cell<L>(
        &self,
        batch: &Batch<L>,
        state: usize,
        index: usize,
    ) -> &[Cell<Floats>] {
        assert!(index < self.cells.len());
        let (cell, page_cells) = (self.cells.start + index, self.layout.page_cells);
        let page = batch.pages[state + cell / page_cells] as usize;
        assert!(page < self.pages);
        let rows = self.shape().cell_bytes() / size_of::<Floats>();
        let offset = page * self.page_floats + cell % page_cells * rows * STRIP_COLUMNS;
        // SAFETY: by the asserts here and in `new`, the cell lies in the pool, which `self` borrows.
        // By `check_pages`, any other sequence or index that reaches it only reads, as this one does.
        unsafe { std::slice::from_raw_parts(self.start.add(offset).cast(), rows) }
    }
}

/// Checks that a page which a save writes has no other use than as the same page of the same
/// sequence's initial state.
fn check_pages<L>(batch: &Batch<L>, state_pages: usize, uses: &mut Vec<PageUse>) {
    for (sequence, states) in batch.sequences.iter().enumerate() {
        let saves = batch.state_saves[states.state_saves.clone()].iter();
        let initial = states.initial_state.map(|start| (start, false));
        for (start, is_saved) in saves.map(|save| (save.pages, true)).chain(initial) {
            let pages = batch.pages[start..][..state_pages].iter().enumerate();
            uses.extend(pages.map(|(index, &page)| PageUse {
                page,
                is_saved,
                sequence,
                index,
            }));
        }
    }
    uses.sort_unstable_by_key(|it| (it.page, it.is_saved));
    for uses in uses.chunk_by(|a, b| a.page == b.page) {
        let is_sound = match uses {
            [read, saved] if saved.is_saved => {
                !read.is_saved && (read.sequence, read.index) == (saved.sequence, saved.index)
            }
            [_, .., last] => !last.is_saved,
            _ => true,
        };
        assert!(is_sound, "a state is saved over another's page");
    }
}
