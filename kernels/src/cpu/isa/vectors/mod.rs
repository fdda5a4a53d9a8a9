//! What an instruction set supplies for [quantised weights](crate::cpu::quantized).

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

use bytemuck::{Pod, cast};

use super::Isa;
use crate::cpu::math::from_bf16;

/// The outputs whose codes are unpacked together: eight in each of four vectors.
pub(in crate::cpu) const STRIP: usize = 32;

/// 32 bytes. Each *word* of two holds one output's codes for two consecutive inputs, or in four
/// bits those of two outputs.
pub(in crate::cpu) type Chunk = [[u8; 2]; CHUNK_WORDS];
pub(in crate::cpu) const CHUNK_WORDS: usize = 16;

/// Four bytes for each output of a strip.
pub(in crate::cpu) type Wide<V> = [<V as Vectors>::Vector; 4];

/// The 16-bit integers that four-bit codes stand for.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Table {
    pub(in crate::cpu) low_bytes: [u8; 16],
    pub(in crate::cpu) high_bytes: [u8; 16],
}

/// FP8 is unpacked by moving its bits into an f16, subnormals included. The exponents' biases
/// differ, so the result is this many times too small.
pub(in crate::cpu) const FP8_FACTOR: f32 = 256.0;
/// The bits of that f16 which a code supplies.
const FP8_BITS: u16 = 0xbf80;

/// The word of a chunk that holds an output's four-bit codes, and how far they are shifted in its
/// bytes. This is the order in which x86 widens bytes: each half of a register by itself.
#[inline(always)]
pub(in crate::cpu) fn nibble_place(output: usize) -> (usize, usize) {
    let (vector, lane) = (output / 8, output % 8);
    (lane / 4 * 8 + vector / 2 * 4 + lane % 4, vector % 2 * 4)
}

/// Unpacked integers are *pairs* of i16: an output's weights for two inputs. How they lie in a vector
/// is the set's own affair.
pub(in crate::cpu) trait Vectors: Isa {
    /// Four bytes for each of eight outputs: a pair, an i32 or an f32.
    type Vector: Pod;

    /// The pairs of four-bit codes, as unsigned integers. Vectors 0 and 2 have whole bytes: 16 times
    /// the next vector too much. Masking that off would cost an eighth of a row's speed.
    fn unpack_nibbles(self, codes: &Chunk) -> Wide<Self>;

    /// The pairs of four-bit codes, as `table` has them.
    fn look_up(self, codes: &Chunk, table: &Table) -> Wide<Self>;

    /// The pairs of eight-bit codes, as unsigned integers.
    fn unpack_bytes(self, codes: &[[u8; 2]; 8]) -> Self::Vector;

    /// Byte `input` of each word, in f32 and divided by [`FP8_FACTOR`].
    fn unpack_fp8(self, codes: &[[u8; 2]; 8], input: usize) -> Self::Vector;

    /// To f32, as are the next two.
    fn widen_f16(self, values: &[[u8; 2]; 8]) -> Self::Vector;

    #[inline(always)]
    fn widen_bf16(self, values: &[[u8; 2]; 8]) -> Self::Vector {
        cast(values.map(|bytes| from_bf16(u16::from_le_bytes(bytes))))
    }

    #[inline(always)]
    fn widen_u8(self, values: &[u8; 8]) -> Self::Vector {
        cast(values.map(f32::from))
    }

    /// `counts += pairs · x`, in i32.
    fn add_pairs(self, counts: &mut Wide<Self>, pairs: Wide<Self>, x: [i16; 2]);

    /// The same, for `pairs` that have just been unpacked and are not needed again.
    #[inline(always)]
    fn add_pairs_once(self, counts: &mut Wide<Self>, pairs: Wide<Self>, x: [i16; 2]) {
        self.add_pairs(counts, pairs, x);
    }

    /// `sums += weights · x`, in f32.
    fn add_floats(self, sums: &mut Wide<Self>, weights: Wide<Self>, x: f32);
}
