//! A rectangle of a checkpoint's tensor that is part of one matrix.

use std::ops::Range;

#[derive(Debug, Clone)]
pub(crate) struct TensorSlice {
    /// The layout's name for the tensor.
    pub(crate) tensor: String,
    /// Of the whole tensor, as floats.
    pub(crate) shape: Vec<usize>,
    /// All of the tensor's dimensions but the last count as rows.
    pub(crate) rows: Range<usize>,
    pub(crate) columns: Range<usize>,
    /// Whether the columns are the matrix's outputs, and the rows its inputs.
    pub(crate) is_transposed: bool,
}

impl TensorSlice {
    /// These `rows` of a tensor, with all their columns.
    pub(super) fn of_rows(tensor: String, shape: Vec<usize>, rows: Range<usize>) -> Self {
        Self {
            tensor,
            columns: 0..shape[shape.len() - 1],
            shape,
            rows,
            is_transposed: false,
        }
    }

    /// `[outputs, inputs]`
    pub(crate) fn size(&self) -> [usize; 2] {
        match self.is_transposed {
            true => [self.columns.len(), self.rows.len()],
            false => [self.rows.len(), self.columns.len()],
        }
    }

    /// The part with these outputs and inputs, counted from this slice's first.
    pub(super) fn part(&self, outputs: Range<usize>, inputs: Range<usize>) -> Self {
        let (rows, columns) = match self.is_transposed {
            true => (inputs, outputs),
            false => (outputs, inputs),
        };
        let within =
            |all: &Range<usize>, part: Range<usize>| all.start + part.start..all.start + part.end;
        Self {
            rows: within(&self.rows, rows),
            columns: within(&self.columns, columns),
            ..self.clone()
        }
    }
}
