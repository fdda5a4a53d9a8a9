//! Cutting a linear layer into tasks.

use std::ops::Range;

use crate::cpu::grid::split;
use crate::cpu::math::LANES;

/// Rows in one task: enough to pay for streaming the weights, and few enough to stay in L2.
pub(in crate::cpu) const BLOCK_ROWS: usize = 96;

/// The weights that a task multiplies.
#[derive(Clone, Copy)]
pub(super) enum Owner {
    /// One of the base matrix's.
    Band(usize),
    /// Its adapter's.
    Segment(usize),
}

/// One task's rectangle of outputs.
pub(super) struct Block {
    pub(super) rows: Range<usize>,
    pub(super) panels: Range<usize>,
    pub(super) owner: Owner,
}

impl Block {
    /// Covers `rows` by `0..panels` with disjoint blocks, consecutive ones on consecutive weights.
    pub(super) fn cover(
        rows: Range<usize>,
        panels: usize,
        width: usize,
        owner: Owner,
    ) -> impl Iterator<Item = Self> {
        split(rows, BLOCK_ROWS).flat_map(move |rows| {
            (0..panels).step_by(width).map(move |first| Self {
                rows: rows.clone(),
                panels: first..panels.min(first + width),
                owner,
            })
        })
    }

    pub(super) fn columns(&self) -> Range<usize> {
        self.panels.start * LANES..self.panels.end * LANES
    }
}

/// Orders `0..all` so that each thread's run of tasks has its share of the first `large`, and then
/// its share of the small ones. Idle threads steal from the end of a run, so the small ones even
/// out the finish, and the large ones keep reading their weights in order.
pub(super) fn balance_tasks(large: usize, all: usize, threads: usize, order: &mut Vec<usize>) {
    order.clear();
    for thread in 0..threads {
        let share = |count: usize| count * thread / threads..count * (thread + 1) / threads;
        order.extend(share(large));
        order.extend(share(all - large).map(|small| large + small));
    }
}
