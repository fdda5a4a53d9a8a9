//! Packs rows of codes into strips.

use bytemuck::{cast, cast_slice_mut};

use super::{STRIP, Strips};
use crate::cpu::grid::stride_for;
use crate::cpu::isa::Line;
use crate::cpu::isa::vectors::{CHUNK_WORDS, Chunk, nibble_place};
use crate::{MIN_GROUP, QuantizedMatrix};

/// Steps that are transposed together. Every group has a multiple of it.
const STEPS: usize = MIN_GROUP / 2;

/// A strip's codes before they are transposed: a row for each word of a step.
struct Staged {
    words: Vec<u16>,
    stride: usize,
    /// The bits of each word that belong to the outputs at hand. The others' must stay as they are.
    own_bits: [u16; STRIP],
}

impl Staged {
    fn add_nibbles(&mut self, place: usize, codes: &[u8]) {
        let (word, shift) = nibble_place(place);
        self.own_bits[word] |= 0x0f0f << shift;
        for (staged, &pair) in self.words[word * self.stride..].iter_mut().zip(codes) {
            let apart = (u16::from(pair) | u16::from(pair) << 4) & 0x0f0f;
            *staged |= (apart << shift).to_le();
        }
    }

    fn add_bytes(&mut self, place: usize, codes: &[u8]) {
        self.own_bits[place] = u16::MAX;
        let staged: &mut [u8] = cast_slice_mut(&mut self.words[place * self.stride..]);
        staged[..codes.len()].copy_from_slice(codes);
    }

    /// Fills `chunks` with the [`STEPS`] steps from `first` on.
    fn write(&self, first: usize, chunks: &mut [Chunk]) {
        let step_chunks = chunks.len() / STEPS;
        for part in 0..step_chunks {
            let own_bits: [u16; CHUNK_WORDS] = self.own_bits.as_chunks().0[part];
            let mut square = [[0; STEPS]; CHUNK_WORDS];
            for (word, steps) in square.iter_mut().enumerate() {
                let start = (part * CHUNK_WORDS + word) * self.stride + first;
                steps.copy_from_slice(&self.words[start..start + STEPS]);
            }
            for step in 0..STEPS {
                let chunk = &mut chunks[step * step_chunks + part];
                let old: [u16; CHUNK_WORDS] = cast(*chunk);
                let merge = |word: usize| old[word] & !own_bits[word] | square[word][step];
                *chunk = cast::<[u16; CHUNK_WORDS], _>(std::array::from_fn(merge));
            }
        }
    }
}

impl Strips {
    /// Writes `rows` as the outputs from `first` on.
    pub(in crate::cpu) fn fill(&self, lines: &mut [Line], first: usize, rows: &QuantizedMatrix) {
        assert_eq!(rows.columns().next_multiple_of(MIN_GROUP), self.columns);
        let (end, step_chunks) = (first + rows.rows(), self.scheme.code.row_bytes(2));
        let stride = stride_for(self.columns / 2);
        let mut staged = Staged {
            words: vec![0; step_chunks * CHUNK_WORDS * stride],
            stride,
            own_bits: [0; STRIP],
        };
        for strip in first / STRIP..end.div_ceil(STRIP) {
            let chunks: &mut [Chunk] = &mut cast_slice_mut(lines)[self.chunks_of(strip)];
            staged.words.fill(0);
            staged.own_bits.fill(0);
            for output in first.max(strip * STRIP)..end.min((strip + 1) * STRIP) {
                let (row, place) = (output - first, output % STRIP);
                match self.scheme.scales.bytes() {
                    2 => self.write_headers::<2>(chunks, place, rows, row),
                    _ => self.write_headers::<4>(chunks, place, rows, row),
                }
                match self.scheme.code.bits() {
                    4 => staged.add_nibbles(place, rows.codes(row)),
                    _ => staged.add_bytes(place, rows.codes(row)),
                }
            }
            let groups = chunks.chunks_mut(self.group_chunks());
            let codes = groups.map(|group| &mut group[self.header_chunks()..]);
            let runs = codes.flat_map(|codes| codes.chunks_mut(STEPS * step_chunks));
            for (run, chunks) in runs.enumerate() {
                staged.write(run * STEPS, chunks);
            }
        }
    }

    /// Writes `row`'s scales, of `WIDTH` bytes, and any zero points, for the output at `place`.
    fn write_headers<const WIDTH: usize>(
        &self,
        strip: &mut [Chunk],
        place: usize,
        rows: &QuantizedMatrix,
        row: usize,
    ) {
        let scales = rows.scales().row_bytes(row).as_chunks::<WIDTH>().0;
        let groups = strip.chunks_mut(self.group_chunks());
        for (group, (chunks, &scale)) in groups.zip(scales).enumerate() {
            let bytes: &mut [u8] = cast_slice_mut(chunks);
            bytes.as_chunks_mut().0[place] = scale;
            if self.scheme.has_zeros {
                bytes[STRIP * WIDTH + place] = rows.zero(row, group);
            }
        }
    }
}
