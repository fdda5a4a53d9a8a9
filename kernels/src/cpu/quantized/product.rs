//! Products with quantised weights.
//!
//! A few rows each unpack the codes in registers. More rows share a copy of one block, unpacked into
//! L1. Either way a block's sum takes the same products in the same order, and the blocks are added
//! in order, so a row's result never depends on its batch.

use bytemuck::{Zeroable, cast};

use super::decoder::{Decoder, Fp8, Int4, Int8, table_of};
use super::levels::{BLOCK, HEADER_WORDS, Header};
use super::{STRIP, Strips};
use crate::cpu::grid::{Grid, GridMut};
use crate::cpu::isa::Line;
use crate::cpu::isa::vectors::{Chunk, Vectors};
use crate::cpu::math::from_bf16;
use crate::cpu::multiply::TILE_ROWS;
use crate::cpu::prefetch::{Prefetcher, Span};
use crate::{Code, Dtype, Scheme};

/// Up to this many rows, unpacking for each costs less than a copy.
const FEW_ROWS: usize = 3;
/// The rows whose sums stay in registers together.
const TILE: usize = 2;
/// Steps in one turn of an inner loop.
const UNROLL: usize = 4;
/// How far ahead to prefetch, in bytes.
const LOOKAHEAD: usize = 3072;

/// Four bytes for each output of a strip.
type Wide<V> = [<V as Vectors>::Vector; 4];

impl Strips {
    /// `y = x · Wᵀ`, for the whole strips from `first_strip` on that `y` has columns for.
    #[inline(never)]
    pub(in crate::cpu) fn multiply<V: Vectors>(
        &self,
        isa: V,
        lines: &[Line],
        first_strip: usize,
        x: Grid<'_, u32>,
        mut y: GridMut<'_, f32>,
        prefetcher: &mut Prefetcher<'_>,
    ) {
        for index in 0..y.columns() / STRIP {
            let product = Product {
                isa,
                strips: self,
                lines,
                strip: first_strip + index,
                x,
            };
            let y = y.columns_mut(index * STRIP..(index + 1) * STRIP);
            match self.scheme.code {
                Code::Int4 => product.run(Int4, y, prefetcher),
                Code::Int8 => product.run(Int8, y, prefetcher),
                Code::Fp8 => product.run(Fp8, y, prefetcher),
                code => product.run(table_of(code), y, prefetcher),
            }
        }
    }
}

/// One strip times some rows.
struct Product<'a, V> {
    isa: V,
    strips: &'a Strips,
    lines: &'a [Line],
    strip: usize,
    x: Grid<'a, u32>,
}

impl<V: Vectors> Product<'_, V> {
    fn run<D: Decoder>(&self, decoder: D, mut y: GridMut<'_, f32>, others: &mut Prefetcher<'_>) {
        (0..y.rows()).for_each(|row| y.row(row).fill(0.0));
        match y.rows() <= FEW_ROWS {
            true => self.isa.vectorize(
                #[inline(always)]
                || self.few_rows(decoder, y),
            ),
            false => self.isa.vectorize(
                #[inline(always)]
                || self.many_rows(decoder, y, others),
            ),
        }
    }

    /// Calls `add` with each block's group and codes, and the rows from that block on.
    #[inline(always)]
    fn for_each_block<D: Decoder>(&self, mut add: impl FnMut(&Group, &[Chunk], Grid<'_, u32>)) {
        let (mut x, scheme) = (self.x, self.strips.scheme);
        for (header, codes) in self.strips.groups(self.lines, self.strip) {
            let group = Group::read::<V, D>(self.isa, scheme, header);
            for codes in codes.chunks(BLOCK / 2 * D::CHUNKS) {
                add(&group, codes, x);
                x = x.from(0, HEADER_WORDS + codes.len() / D::CHUNKS * D::WORDS);
            }
        }
    }

    #[inline(always)]
    fn few_rows<D: Decoder>(&self, decoder: D, mut y: GridMut<'_, f32>) {
        let isa = self.isa;
        self.for_each_block::<D>(
            #[inline(always)]
            |group, codes, x| {
                for row in 0..y.rows() {
                    let (header, x) = block_of(x, row);
                    let mut sums = Wide::<V>::zeroed();
                    let turns = codes.chunks_exact(UNROLL * D::CHUNKS);
                    for (codes, x) in turns.zip(x.chunks_exact(UNROLL * D::WORDS)) {
                        for line in 0..size_of_val(codes) / size_of::<Line>() {
                            let ahead = codes.as_ptr().wrapping_byte_add(LOOKAHEAD);
                            isa.prefetch_near(ahead.cast::<Line>().wrapping_add(line));
                        }
                        for (word, &x) in x.iter().enumerate() {
                            let step = &codes[word / D::WORDS * D::CHUNKS..];
                            let weights = decoder.unpack(isa, step, word % D::WORDS);
                            match D::IS_FLOAT {
                                true => isa.add_floats(&mut sums, weights, cast(x)),
                                false => isa.add_pairs_once(&mut sums, weights, cast(x)),
                            }
                        }
                    }
                    group.add::<V, D>(sums, header, y.row(row));
                }
            },
        );
    }

    #[inline(always)]
    fn many_rows<D: Decoder>(&self, decoder: D, mut y: GridMut<'_, f32>, others: &mut Prefetcher) {
        let (isa, rows) = (self.isa, y.rows());
        let mut copy = [Wide::<V>::zeroed(); BLOCK];
        self.for_each_block::<D>(
            #[inline(always)]
            |group, codes, x| {
                let copy = &mut copy[..codes.len() / D::CHUNKS * D::WORDS];
                let steps = codes.chunks_exact(D::CHUNKS);
                for (step, copy) in steps.zip(copy.chunks_exact_mut(D::WORDS)) {
                    for (word, weights) in copy.iter_mut().enumerate() {
                        *weights = decoder.unpack(isa, step, word);
                    }
                }
                // Each tile fetches a share of the next weights, and of what is read after them.
                let lines = (codes.len() + self.strips.header_chunks()).div_ceil(2);
                let own = Span {
                    address: codes.as_ptr().addr() + LOOKAHEAD,
                    lines,
                };
                let later = others.next(lines * rows.div_ceil(TILE_ROWS), usize::MAX);
                let mut spans = [own, later].map(|it| it.pieces(it.lines.div_ceil(rows / TILE)));
                for row in (0..rows - rows % TILE).step_by(TILE) {
                    for span in &mut spans {
                        span.next().unwrap_or_default().prefetch(isa);
                    }
                    add_tile::<V, D, TILE>(isa, group, copy, x, row, &mut y);
                }
                for row in rows - rows % TILE..rows {
                    add_tile::<V, D, 1>(isa, group, copy, x, row, &mut y);
                }
            },
        );
    }
}

/// The header of a row's first block, and the words after it.
#[inline(always)]
fn block_of(x: Grid<'_, u32>, row: usize) -> (Header, &[u32]) {
    let words = x.values[row * x.stride..].split_first_chunk::<HEADER_WORDS>();
    let (header, words) = words.expect("a block has a header");
    (cast(*header), words)
}

/// Adds one block to the `R` rows from `first` on.
#[inline(always)]
fn add_tile<V: Vectors, D: Decoder, const R: usize>(
    isa: V,
    group: &Group,
    weights: &[Wide<V>],
    x: Grid<'_, u32>,
    first: usize,
    y: &mut GridMut<'_, f32>,
) {
    let mut rows = [&x.values[..0]; R];
    for (r, row) in rows.iter_mut().enumerate() {
        *row = &block_of(x, first + r).1[..weights.len()];
    }
    let mut sums = [Wide::<V>::zeroed(); R];
    for word in 0..weights.len() {
        for (sums, row) in sums.iter_mut().zip(rows) {
            match D::IS_FLOAT {
                true => isa.add_floats(sums, weights[word], cast(row[word])),
                false => isa.add_pairs(sums, weights[word], cast(row[word])),
            }
        }
    }
    for (r, sums) in sums.into_iter().enumerate() {
        group.add::<V, D>(sums, block_of(x, first + r).0, y.row(first + r));
    }
}

/// The scales and zero points of one group of a strip.
struct Group {
    scales: [f32; STRIP],
    zeros: [f32; STRIP],
}

impl Group {
    #[inline(always)]
    fn read<V: Vectors, D: Decoder>(isa: V, scheme: Scheme, header: &[u8]) -> Self {
        let mut group = Self {
            scales: [0.0; STRIP],
            zeros: [f32::from(scheme.code.default_zero()); STRIP],
        };
        let (scales, zeros) = header.split_at(STRIP * scheme.scales.bytes());
        match scheme.scales {
            Dtype::Bf16 => {
                for (scale, bytes) in group.scales.iter_mut().zip(scales.as_chunks().0) {
                    *scale = from_bf16(u16::from_le_bytes(*bytes));
                }
            }
            Dtype::F16 => {
                let vectors = group.scales.as_chunks_mut::<8>().0.iter_mut();
                for (scales, halves) in vectors.zip(scales.as_chunks().0.as_chunks().0) {
                    *scales = cast(isa.widen_f16(halves));
                }
            }
            Dtype::F32 => {
                for (scale, bytes) in group.scales.iter_mut().zip(scales.as_chunks().0) {
                    *scale = f32::from_le_bytes(*bytes);
                }
            }
        }
        if let Some(zeros) = zeros.first_chunk::<STRIP>().filter(|_| D::HAS_ZERO_POINT) {
            for (zero, &bits) in group.zeros.iter_mut().zip(zeros) {
                *zero = f32::from(bits);
            }
        }
        group
    }

    /// Adds a block's `sums` to one row's outputs.
    #[inline(always)]
    fn add<V: Vectors, D: Decoder>(&self, sums: Wide<V>, header: Header, y: &mut [f32]) {
        let (sums, y) = (cast::<_, [i32; STRIP]>(sums), &mut y[..STRIP]);
        let mut totals = [0.0; STRIP];
        for output in 0..STRIP {
            let mut sum = match D::IS_FLOAT {
                true => cast(sums[output]),
                false => sums[output] as f32,
            };
            if D::HAS_ZERO_POINT {
                sum = V::mul_add(self.zeros[output], header.per_zero, sum);
            }
            totals[output] = V::mul_add(sum * header.scale, self.scales[output], y[output]);
        }
        y.copy_from_slice(&totals);
    }
}
