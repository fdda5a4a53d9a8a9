//! Quantised weights, which stay packed in memory.
//!
//! Outputs go in *strips* of 32, and a product reads each strip as one sequential stream. For each
//! group in turn, it holds the outputs' scales, any zero points, and then the codes. Only the last
//! strip and the last group are padded, to 32 outputs and to 32 columns.

mod decoder;
mod levels;
mod product;

use std::ops::Range;

use half::{bf16, f16};

use super::isa::Line;
pub(super) use super::isa::vectors::STRIP;
use super::isa::vectors::{Chunk, nibble_place};
use crate::{Band, Dtype, MIN_GROUP, Order, QuantizedMatrix, Scheme};

/// Codes are packed this many chunks at a time, which stay in L1 while each output adds its own.
const PACKED_TOGETHER: usize = 256;

/// Where a band's weights lie. A strip has one chunk for each byte that one of its outputs takes.
pub(super) struct Strips {
    scheme: Scheme,
    order: Option<Order>,
    /// With the padding.
    columns: usize,
    count: usize,
}

impl Strips {
    pub(super) fn new(scheme: Scheme, band: &Band, inputs: usize) -> Self {
        let columns = band.columns(inputs).next_multiple_of(MIN_GROUP);
        Self {
            scheme: Scheme {
                group: scheme.group.min(columns),
                ..scheme
            },
            order: band.order.clone(),
            columns,
            count: band.outputs.div_ceil(STRIP),
        }
    }

    pub(super) fn lines(&self) -> usize {
        (self.count * self.strip_chunks() * size_of::<Chunk>()).div_ceil(size_of::<Line>())
    }

    fn strip_chunks(&self) -> usize {
        self.scheme.row_bytes(self.columns)
    }

    fn chunks_of(&self, strip: usize) -> Range<usize> {
        strip * self.strip_chunks()..(strip + 1) * self.strip_chunks()
    }

    /// A group's scales and zero points.
    #[inline(always)]
    fn header_chunks(&self) -> usize {
        self.scheme.scales.bytes() + usize::from(self.scheme.has_zeros)
    }

    /// A whole group's codes.
    #[inline(always)]
    fn code_chunks(&self) -> usize {
        self.scheme.code.row_bytes(self.scheme.group)
    }

    /// Each group's header, as bytes, and its codes.
    #[inline(always)]
    fn groups<'a>(
        &self,
        lines: &'a [Line],
        strip: usize,
    ) -> impl Iterator<Item = (&'a [u8], &'a [Chunk])> {
        let header = self.header_chunks();
        let chunks: &[Chunk] = &bytemuck::cast_slice(lines)[self.chunks_of(strip)];
        chunks
            .chunks(header + self.code_chunks())
            .map(move |group| {
                let (header, codes) = group.split_at(header);
                (bytemuck::cast_slice(header), codes)
            })
    }

    /// Writes `rows` as the outputs from `first` on.
    pub(super) fn fill(&self, lines: &mut [Line], first: usize, rows: &QuantizedMatrix) {
        assert_eq!(rows.columns().next_multiple_of(MIN_GROUP), self.columns);
        let (end, width) = (first + rows.rows(), self.scheme.scales.bytes());
        for strip in first / STRIP..end.div_ceil(STRIP) {
            let outputs = first.max(strip * STRIP)..end.min((strip + 1) * STRIP);
            let places = outputs.map(|output| (output - first, output % STRIP));
            let chunks: &mut [Chunk] = &mut bytemuck::cast_slice_mut(lines)[self.chunks_of(strip)];
            let groups = chunks.chunks_mut(self.header_chunks() + self.code_chunks());
            for (group, chunks) in groups.enumerate() {
                let (header, codes) = chunks.split_at_mut(self.header_chunks());
                let (scales, zeros) = bytemuck::cast_slice_mut(header).split_at_mut(STRIP * width);
                for (row, place) in places.clone() {
                    let scale = &rows.scales().row_bytes(row)[group * width..][..width];
                    scales[place * width..][..width].copy_from_slice(scale);
                    if let Some(zero) = zeros.get_mut(place) {
                        *zero = rows.zero(row, group);
                    }
                }
                for (part, codes) in codes.chunks_mut(PACKED_TOGETHER).enumerate() {
                    let start = group * self.code_chunks() + part * PACKED_TOGETHER;
                    for (row, place) in places.clone() {
                        match self.scheme.code.bits() {
                            4 => write_nibbles(codes, place, &rows.codes(row)[start..]),
                            _ => write_bytes(codes, place, &rows.codes(row)[start..]),
                        }
                    }
                }
            }
        }
    }

    /// Calls `write` with each element of `out` and `output`'s weight in that column.
    pub(super) fn read_row(
        &self,
        lines: &[Line],
        output: usize,
        out: &mut [f32],
        write: impl Fn(&mut f32, f32),
    ) {
        assert!(self.order.is_none());
        let (scheme, place) = (self.scheme, output % STRIP);
        let (word, shift) = nibble_place(place);
        let groups = self.groups(lines, output / STRIP);
        for ((header, codes), out) in groups.zip(out.chunks_mut(scheme.group)) {
            let (scales, zeros) = header.split_at(STRIP * scheme.scales.bytes());
            let scale = match scheme.scales {
                Dtype::Bf16 => bf16::from_le_bytes(scales.as_chunks().0[place]).to_f32(),
                Dtype::F16 => f16::from_le_bytes(scales.as_chunks().0[place]).to_f32(),
                Dtype::F32 => f32::from_le_bytes(scales.as_chunks().0[place]),
            };
            let zero = f32::from(*zeros.get(place).unwrap_or(&scheme.code.default_zero()));
            for (column, out) in out.iter_mut().enumerate() {
                let bits = match scheme.code.bits() {
                    4 => codes[column / 2][word][column % 2] >> shift & 0xf,
                    _ => codes.as_flattened()[column / 2 * STRIP + place][column % 2],
                };
                write(out, scale * (scheme.code.value(bits) - zero));
            }
        }
    }
}

/// Writes as many of `codes` as fit, for the output at `place` in its strip.
fn write_nibbles(chunks: &mut [Chunk], place: usize, codes: &[u8]) {
    let (word, shift) = nibble_place(place);
    let neighbour = !(0x0f0f << shift);
    for (chunk, &pair) in chunks.iter_mut().zip(codes) {
        let own = (u16::from(pair) | u16::from(pair) << 4) & 0x0f0f;
        chunk[word] = (u16::from_le_bytes(chunk[word]) & neighbour | own << shift).to_le_bytes();
    }
}

fn write_bytes(chunks: &mut [Chunk], place: usize, codes: &[u8]) {
    let steps = chunks.as_flattened_mut().as_chunks_mut::<STRIP>().0;
    let (pairs, last) = codes.as_chunks();
    for (step, &pair) in steps.iter_mut().zip(pairs) {
        step[place] = pair;
    }
    if let (Some(step), &[last]) = (steps.get_mut(pairs.len()), last) {
        step[place] = [last, 0];
    }
}
