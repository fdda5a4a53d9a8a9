//! The threads, scratch space and batch of a running step.

use std::ops::Range;
use std::sync::Arc;

use super::adapter::Adapter;
use super::memory::Scratch;
use super::pool::Pool;
use super::{attention, linear};
use crate::error::Result;
use crate::{Batch, KernelError, PAGE_TOKENS};

pub struct Step {
    pub(super) batch: Batch<Arc<Adapter>>,
    pub(super) pool: Pool,
    pub(super) scratch: Vec<ThreadScratch>,
    pub(super) page_writes: Vec<PageWrite>,
    pub(super) linear: linear::Workspace,
    pub(super) attention_tasks: Vec<attention::Task>,
}

#[derive(Default)]
pub(super) struct ThreadScratch {
    pub(super) operands: Scratch,
    pub(super) floats: Scratch,
    pub(super) totals: Scratch,
}

/// Consecutive rows whose keys and values go to one page.
pub(super) struct PageWrite {
    pub(super) page: usize,
    pub(super) first_slot: usize,
    pub(super) rows: Range<usize>,
}

impl Step {
    pub(super) fn new(threads: usize) -> Result<Self> {
        let pool = Pool::new(threads).map_err(|cause| {
            KernelError::Unsupported(format!(
                "cannot start {threads} threads ({cause}); lower --threads"
            ))
        })?;
        Ok(Self {
            batch: Batch::default(),
            scratch: (0..pool.threads())
                .map(|_| ThreadScratch::default())
                .collect(),
            pool,
            page_writes: Vec::new(),
            linear: linear::Workspace::default(),
            attention_tasks: Vec::new(),
        })
    }

    /// Takes `batch` on, after checking what lets threads write side by side: no two sequences or
    /// segments share a row, and no two writes share a page.
    pub(super) fn begin(&mut self, batch: &Batch<Arc<Adapter>>) {
        assert!(are_ascending(
            batch.sequences.iter().map(|sequence| &sequence.rows)
        ));
        assert!(are_ascending(
            batch.segments.iter().map(|segment| &segment.rows)
        ));
        assert!(are_ascending(
            batch.segments.iter().map(|segment| &segment.outputs)
        ));
        assert!(batch.output_rows.is_sorted_by(|a, b| a < b));
        let mut writes = std::mem::take(&mut self.page_writes);
        writes.clear();
        for (row, position, sequence) in batch.positions() {
            let first_slot = position % PAGE_TOKENS;
            match writes.last_mut() {
                Some(write) if first_slot > 0 && row > sequence.rows.start => write.rows.end += 1,
                _ => {
                    let page = batch.page_table(sequence)[position / PAGE_TOKENS] as usize;
                    writes.push(PageWrite {
                        page,
                        first_slot,
                        rows: row..row + 1,
                    });
                }
            }
        }
        writes.sort_unstable_by_key(|write| write.page);
        assert!(writes.windows(2).all(|pair| pair[0].page < pair[1].page));
        self.page_writes = writes;
        self.batch.copy_from(batch);
    }

    /// Lets go of the batch, so that an idle engine keeps no adapter alive.
    pub(super) fn end(&mut self) {
        self.batch.clear();
        self.page_writes.clear();
    }
}

fn are_ascending<'a>(ranges: impl Iterator<Item = &'a Range<usize>>) -> bool {
    ranges
        .flat_map(|range| [range.start, range.end])
        .is_sorted()
}
