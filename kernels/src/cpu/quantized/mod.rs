//! Quantised weights, which stay packed in memory.
//!
//! Outputs go in *strips* of 32, and a product reads each strip as one sequential stream. For each
//! group in turn, it holds the outputs' scales, any zero points, and then the codes. Only the last
//! strip and the last group are padded, to 32 outputs and to 32 columns.

mod decoder;
mod fill;
mod group;
mod levels;
mod product;

use std::ops::Range;

use half::{bf16, f16};

use super::isa::Line;
pub(super) use super::isa::vectors::STRIP;
use super::isa::vectors::{Chunk, nibble_place};
use crate::{Band, Dtype, MIN_GROUP, Order, Scheme};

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

    /// A whole group, with its header.
    #[inline(always)]
    fn group_chunks(&self) -> usize {
        self.header_chunks() + self.scheme.code.row_bytes(self.scheme.group)
    }

    /// Each group's header and its codes.
    #[inline(always)]
    fn groups<'a>(
        &self,
        lines: &'a [Line],
        strip: usize,
    ) -> impl Iterator<Item = (&'a [Chunk], &'a [Chunk])> {
        let header = self.header_chunks();
        let chunks: &[Chunk] = &bytemuck::cast_slice(lines)[self.chunks_of(strip)];
        chunks
            .chunks(self.group_chunks())
            .map(move |group| group.split_at(header))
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
            let (scales, zeros) =
                bytemuck::cast_slice(header).split_at(STRIP * scheme.scales.bytes());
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Code, WeightFormat};

    #[test]
    fn weights_take_no_more_than_their_codes_and_scales() {
        let nf4 = Scheme {
            code: Code::Nf4,
            group: 64,
            scales: Dtype::F32,
            has_zeros: false,
        };
        for scheme in [nf4, Scheme::INT4, Scheme::fp8(2880)] {
            let band = Band {
                outputs: 576,
                format: WeightFormat::Quantized(scheme),
                order: None,
            };
            let bytes = Strips::new(scheme, &band, 2880).lines() * size_of::<Line>();
            assert_eq!(bytes, band.format.bytes(576, 2880));
        }
    }
}
