//! How a sequence's recurrent state lies in the pages of the KV pool.
//!
//! The state is f32, and is cut into *cells* of one size, none of which straddles two pages. A layer
//! first has a cell for each *strip*: 16 columns of one value head's matrix, as `[key_size, 16]`.
//! Columns never mix, so a strip is also the unit of work. Then come the cells of the convolution's
//! last inputs, each `[conv_width − 1, cell_channels]` with the oldest first.

use std::ops::Range;

/// The columns of a strip. One row of it is a cache line.
pub(crate) const STRIP_COLUMNS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StateShape {
    pub key_heads: usize,
    /// A multiple of `key_heads`.
    pub value_heads: usize,
    pub key_size: usize,
    pub value_size: usize,
    /// The positions that the convolution reads, the current one included.
    pub conv_width: usize,
}

/// A model's recurrent layers, which all have one shape.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RecurrentLayers {
    pub count: usize,
    pub shape: StateShape,
}

impl StateShape {
    /// The width of all queries, and of all keys.
    pub fn keys(self) -> usize {
        self.key_heads * self.key_size
    }

    /// The width of all values, and of the layer's output.
    pub fn values(self) -> usize {
        self.value_heads * self.value_size
    }

    /// The convolution's channels: the queries, keys and values.
    pub fn channels(self) -> usize {
        2 * self.keys() + self.values()
    }

    /// The strips of one value head. The last may have spare columns.
    pub(crate) fn head_strips(self) -> usize {
        self.value_size.div_ceil(STRIP_COLUMNS)
    }

    pub(crate) fn strips(self) -> usize {
        self.value_heads * self.head_strips()
    }

    fn cell_rows(self) -> usize {
        self.key_size.max(self.conv_width)
    }

    pub(crate) fn cell_bytes(self) -> usize {
        self.cell_rows() * STRIP_COLUMNS * size_of::<f32>()
    }

    /// How many channels' last inputs fit in one cell.
    pub(crate) fn cell_channels(self) -> usize {
        self.cell_rows() / (self.conv_width - 1).max(1) * STRIP_COLUMNS
    }

    fn layer_cells(self) -> usize {
        self.strips() + self.channels().div_ceil(self.cell_channels())
    }
}

/// Cell `i` of a state, counted over all layers, is cell `i % page_cells` of its page
/// `i / page_cells`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct StateLayout {
    pub(crate) shape: StateShape,
    layers: usize,
    pub(crate) page_cells: usize,
}

impl StateLayout {
    pub(crate) fn new(layers: RecurrentLayers, page_bytes: usize) -> Self {
        Self {
            shape: layers.shape,
            layers: layers.count,
            page_cells: page_bytes / layers.shape.cell_bytes(),
        }
    }

    /// The pages of one state.
    pub(crate) fn pages(self) -> usize {
        (self.layers * self.shape.layer_cells()).div_ceil(self.page_cells)
    }

    pub(crate) fn cells(self, layer: usize) -> Range<usize> {
        assert!(layer < self.layers);
        layer * self.shape.layer_cells()..(layer + 1) * self.shape.layer_cells()
    }
}
