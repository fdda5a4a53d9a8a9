//! Where a product's inputs and outputs lie, and how its rows are cut into tiles.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::memory::{Address, NULL};
use super::module::{Argument, Parameter};
use super::tensor::Buffer;

/// The size of a `Tile` in kernels/cuda/tiles.cuh.
pub(super) const TILE_BYTES: usize = 16;
/// The rows of a dense product's tile: as many as `multiply_32_slots` takes.
pub(super) const DENSE_SLOTS: usize = 32;
/// The slots, and the outputs, of a block of kernels/cuda/tall_tiles.cuh.
pub(super) const TALL_SIDE: usize = 128;

/// kernels/cuda/tiles.cuh has the same fields, and says what they mean.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct TiledProduct {
    pub tiles: Address,
    pub sorted: Address,
    pub x: Address,
    pub y: Address,
    pub biases: Address,
    pub rows: u32,
    pub tile_slots: u32,
    pub x_stride: u32,
    pub input_stride: u32,
    pub inputs: u32,
    pub is_gathered: u32,
    pub y_full: u32,
    pub y_stride: u32,
    pub outputs: u32,
    pub tile_count: u32,
}

impl TiledProduct {
    /// One matrix by the first `rows` rows of `x`, into the columns `outputs` of `y`. It has no bias.
    pub(super) fn dense(x: &Buffer, y: &Buffer, rows: usize, outputs: &Range<usize>) -> Self {
        assert!(rows <= x.rows.min(y.rows) && outputs.end <= y.stride());
        Self {
            x: x.halves(),
            y: y.address() + (outputs.start * y.dtype.bytes()) as Address,
            rows: rows as u32,
            tile_slots: DENSE_SLOTS as u32,
            tile_count: rows.div_ceil(DENSE_SLOTS) as u32,
            x_stride: x.stride() as u32,
            inputs: x.stride() as u32,
            y_full: y.is_full().into(),
            y_stride: y.stride() as u32,
            outputs: outputs.len() as u32,
            ..Self::zeroed()
        }
    }

    /// The bytes of each result.
    pub(super) fn y_bytes(&self) -> u64 {
        if self.y_full == 0 { 2 } else { 4 }
    }

    /// Cuts it into products of at most `most_tiles` tiles.
    pub(super) fn parts(self, most_tiles: usize) -> impl Iterator<Item = Self> {
        (0..self.tile_count).step_by(most_tiles).map(move |first| {
            let mut part = self;
            part.tile_count = (self.tile_count - first).min(most_tiles as u32);
            if self.tiles == NULL {
                let first_row = first * self.tile_slots;
                part.rows = (self.rows - first_row).min(part.tile_count * self.tile_slots);
                part.x += u64::from(first_row) * u64::from(self.x_stride) * 2;
                part.y += u64::from(first_row) * u64::from(self.y_stride) * self.y_bytes();
            } else {
                part.tiles += u64::from(first) * TILE_BYTES as u64;
            }
            part
        })
    }
}

impl Argument for TiledProduct {
    fn parameter(&self) -> Parameter {
        Parameter::of(self)
    }
}
