//! How a sequence's recurrent state lies in the pages of the KV pool.
//!
//! The state is f32, and is cut into *cells* of one size, none of which straddles two pages. A layer
//! has a cell for each value head's matrix, and then cells for its convolution's last inputs.

/// Rows within a cell are padded to this many floats: one cache line.
const ROW_FLOATS: usize = 16;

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

    pub(crate) fn cell_bytes(self) -> usize {
        let matrix = self.key_size * self.value_size.next_multiple_of(ROW_FLOATS);
        size_of::<f32>() * matrix.max(self.conv_width * ROW_FLOATS)
    }

    /// How many channels' last inputs fit in one cell.
    pub(crate) fn cell_channels(self) -> usize {
        let floats = self.cell_bytes() / size_of::<f32>() / (self.conv_width - 1).max(1);
        floats / ROW_FLOATS * ROW_FLOATS
    }

    pub(crate) fn layer_cells(self) -> usize {
        self.value_heads + self.channels().div_ceil(self.cell_channels())
    }
}

impl RecurrentLayers {
    pub(crate) fn pages(self, page_bytes: usize) -> usize {
        (self.count * self.shape.layer_cells()).div_ceil(page_bytes / self.shape.cell_bytes())
    }
}
