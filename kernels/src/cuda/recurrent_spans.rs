//! Cuts sequences into the pieces of work of the recurrent layers.

use bytemuck::{Pod, Zeroable};

use crate::{Batch, Sequence};

/// The most rows of a span: the width of a tensor-core tile.
pub(super) const SPAN_ROWS: usize = 16;
/// The kernels read it as -1.
const NO_STATE: u32 = u32::MAX;

/// `Span` in kernels/cuda/recurrent.cuh.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Span {
    first_row: u32,
    pub rows: u32,
    save: u32,
    earlier_rows: u32,
    sequence_rows: u32,
    sequence_spans: u32,
    initial: u32,
    unused: u32,
}

/// Appends the spans of `sequence`. One ends at each save, so a state is only stored between two.
pub(super) fn push_spans<L>(spans: &mut Vec<Span>, batch: &Batch<L>, sequence: &Sequence) {
    let (first, mut row) = (spans.len(), sequence.rows.start);
    for save in &batch.state_saves[sequence.state_saves.clone()] {
        assert!(row < save.end_row && save.end_row <= sequence.rows.end);
        while row < save.end_row {
            let end = save.end_row.min(row + SPAN_ROWS);
            spans.push(Span {
                first_row: row as u32,
                rows: (end - row) as u32,
                save: if end == save.end_row {
                    save.pages as u32
                } else {
                    NO_STATE
                },
                earlier_rows: (row - sequence.rows.start) as u32,
                sequence_rows: sequence.rows.len() as u32,
                initial: sequence
                    .initial_state
                    .map_or(NO_STATE, |pages| pages as u32),
                ..Span::zeroed()
            });
            row = end;
        }
    }
    assert_eq!(row, sequence.rows.end, "the last save follows the last row");
    let own = &mut spans[first..];
    let count = own.len() as u32;
    own.iter_mut().for_each(|span| span.sequence_spans = count);
}
