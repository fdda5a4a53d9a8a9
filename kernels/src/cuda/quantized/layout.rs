//! Packs quantised weights into strips, which kernels/cuda/strips.cuh describes.

use bytemuck::{Pod, Zeroable};

use crate::cuda::memory::Address;
use crate::cuda::module::{Argument, Parameter};
use crate::cuda::tensor::narrow;
use crate::{Code, Dtype, MIN_GROUP, QuantizedMatrix, Scheme};

pub(super) const STRIP_OUTPUTS: usize = 32;
pub(super) const CHUNK_COLUMNS: usize = MIN_GROUP;
/// A warp reads a chunk 16 bytes to a lane.
const LANE_WORDS: usize = 4;
const WARP_WORDS: usize = 32 * LANE_WORDS;

/// kernels/cuda/strips.cuh has the same fields, and says what they mean.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Strips {
    data: Address,
    matrix_strips: u32,
    strip_bytes: u32,
    chunks: u32,
    group_reciprocal: u32,
    scale_type: u32,
    scales_at: u32,
    zeros_at: u32,
    default_zeros: [u8; 4],
    table: Table,
    f16_table: Table,
}

/// Sixteen levels, as their low bytes and their high bytes.
type Table = [[u8; 16]; 2];

fn table_of(code: Code, dtype: Dtype) -> Table {
    let mut levels = [0; 16];
    if let Some(table) = code.table() {
        narrow(dtype, table, &mut levels);
    }
    [0, 1].map(|byte| levels.map(|level| level.to_le_bytes()[byte]))
}

impl Argument for Strips {
    fn parameter(&self) -> Parameter {
        Parameter::of(self)
    }
}

#[derive(Clone, Copy)]
pub(super) struct StripLayout {
    pub scheme: Scheme,
    pub columns: usize,
}

impl StripLayout {
    pub(super) fn chunks(self) -> usize {
        self.columns.div_ceil(CHUNK_COLUMNS)
    }

    fn scales_at(self) -> usize {
        STRIP_OUTPUTS * self.scheme.code.row_bytes(self.chunks() * CHUNK_COLUMNS)
    }

    fn zeros_at(self) -> usize {
        self.scales_at() + self.strip_groups() * self.scheme.scales.bytes()
    }

    fn strip_groups(self) -> usize {
        STRIP_OUTPUTS * self.scheme.groups(self.columns)
    }

    pub(super) fn strip_bytes(self) -> usize {
        self.zeros_at() + usize::from(self.scheme.has_zeros) * self.strip_groups()
    }

    /// Describes matrices at `data` to kernels whose 16-bit format is `dtype`.
    pub(super) fn describe(self, data: Address, matrix_strips: usize, dtype: Dtype) -> Strips {
        let Scheme { code, group, .. } = self.scheme;
        let group_chunks = (group / CHUNK_COLUMNS).min(self.chunks());
        Strips {
            data,
            matrix_strips: matrix_strips as u32,
            strip_bytes: self.strip_bytes() as u32,
            chunks: self.chunks() as u32,
            group_reciprocal: (1u32 << 31).div_ceil(group_chunks as u32),
            scale_type: match self.scheme.scales {
                Dtype::Bf16 => 0,
                Dtype::F16 => 1,
                Dtype::F32 => 2,
            },
            scales_at: self.scales_at() as u32,
            zeros_at: u32::from(self.scheme.has_zeros) * self.zeros_at() as u32,
            default_zeros: [code.default_zero(); 4],
            table: table_of(code, dtype),
            f16_table: table_of(code, Dtype::F16),
        }
    }

    /// Writes `matrix`'s `row` as the strip's `output`. The row may have fewer columns than the strip.
    pub(super) fn pack_row(
        self,
        matrix: &QuantizedMatrix,
        row: usize,
        strip: &mut [u8],
        output: usize,
    ) {
        let (codes, rest) = strip.split_at_mut(self.scales_at());
        match self.scheme.code {
            Code::Int4 => pack_codes::<4>(matrix.codes(row), codes, output, part_nibbles),
            Code::Int8 | Code::Fp8 => pack_codes::<8>(matrix.codes(row), codes, output, part_bytes),
            _ => pack_codes::<4>(matrix.codes(row), codes, output, |word| word),
        }
        let (scales, zeros) = rest.split_at_mut(self.zeros_at() - self.scales_at());
        let bytes = self.scheme.scales.bytes();
        for (group, scale) in matrix.scales().row_bytes(row).chunks(bytes).enumerate() {
            let at = STRIP_OUTPUTS * group + output;
            scales[at * bytes..][..bytes].copy_from_slice(scale);
            if self.scheme.has_zeros {
                zeros[at] = matrix.zero(row, group);
            }
        }
    }
}

/// Spreads one output's codes over a strip's chunks, with each word as `arrange` leaves it.
fn pack_codes<const BITS: usize>(
    row: &[u8],
    chunks: &mut [u8],
    output: usize,
    arrange: impl Fn(u32) -> u32,
) {
    // A row has `BITS` words in a chunk, and each of four lanes takes a quarter of them.
    let places: [usize; BITS] = std::array::from_fn(|word| {
        let lane = output / 4 * 4 + word / (BITS / 4);
        let of_lane = output % 4 * (BITS / 4) + word % (BITS / 4);
        of_lane / LANE_WORDS * WARP_WORDS + lane * LANE_WORDS + of_lane % LANE_WORDS
    });
    let chunks = chunks.as_chunks_mut::<4>().0;
    let mut put = |index: usize, word: [u8; 4]| {
        let at = index / BITS * STRIP_OUTPUTS * BITS + places[index % BITS];
        chunks[at] = arrange(u32::from_le_bytes(word)).to_le_bytes();
    };
    let (words, rest) = row.as_chunks::<4>();
    for (index, &word) in words.iter().enumerate() {
        put(index, word);
    }
    if !rest.is_empty() {
        let mut word = [0; 4];
        word[..rest.len()].copy_from_slice(rest);
        put(words.len(), word);
    }
}

/// Moves the even bytes to the low half, and the odd ones to the high half.
fn part_bytes(word: u32) -> u32 {
    swap_bits(word, 0x0000_ff00, 8)
}

/// The same for nibbles.
fn part_nibbles(word: u32) -> u32 {
    part_bytes(swap_bits(word, 0x00f0_00f0, 4))
}

/// Swaps the bits in `mask` with those `distance` above them.
fn swap_bits(word: u32, mask: u32, distance: u32) -> u32 {
    let differing = (word ^ word >> distance) & mask;
    word ^ differing ^ differing << distance
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn real_widths_have_no_padding() {
        let mxfp4 = Scheme {
            code: Code::Fp4,
            group: 32,
            scales: Dtype::Bf16,
            has_zeros: false,
        };
        for columns in [576, 1440, 2880, 4096, 14_336] {
            for scheme in [Scheme::INT4, Scheme::fp8(columns), mxfp4] {
                let bytes = StripLayout { scheme, columns }.strip_bytes();
                assert_eq!(bytes, STRIP_OUTPUTS * scheme.row_bytes(columns));
            }
        }
    }
}
