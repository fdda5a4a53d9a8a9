// Turns eight codes into their *levels*: a weight before its scale, in the 16-bit format. Integers
// and FP8 are exact in it, and no level comes near the ends of f16's range, whatever the scale.
//
// A conversion instruction has a fraction of the rate of an addition, so none is used. Unless CODE
// is TABLE, a word has its even columns in its low half and its odd ones in its high half, so that
// one mask picks out a pair of neighbours.
#pragma once
#include "common.cuh"
#include "e4m3.cuh"

// The values of CODE. A table serves every four-bit code that is not an integer.
enum { INT4, INT8, E4M3, TABLE };

// The words that eight codes take.
constexpr int CODE_WORDS = CODE == INT8 || CODE == E4M3 ? 2 : 1;
// What a level of 1 is worth.
constexpr float LEVEL_UNIT = CODE == E4M3 ? 256.0f : 1.0f;

// Sixteen levels, as their low bytes and their high bytes.
struct Table {
  unsigned low[4], high[4];
};

// The levels of the low four nibbles. A permutation picks among 8 bytes by three bits of each
// nibble, and a further one picks between two such results by the fourth.
__device__ __forceinline__ uint2 look_up(const Table& table, unsigned nibbles) {
  const unsigned halves = ptx::and_or(nibbles >> 1, 0x4444, 0x3210);
  const auto pick = [&](const unsigned (&bytes)[4]) {
    return __byte_perm(__byte_perm(bytes[0], bytes[1], nibbles),
                       __byte_perm(bytes[2], bytes[3], nibbles), halves);
  };
  const unsigned low = pick(table.low), high = pick(table.high);
  return uint2{__byte_perm(low, high, 0x5140), __byte_perm(low, high, 0x7362)};
}

// An integer becomes the mantissa of a float whose last bit is worth 1. Its zero point does too, and
// their difference is the level. Both functions take the zero point from byte `i` of `zeros`.

// The levels of the nibbles at bits 0 and 16.
__device__ __forceinline__ unsigned int4_pair(unsigned word, unsigned zeros, int i) {
  const int twice = 0x4040 + 0x0101 * i;
#if BF16
  constexpr unsigned TWO_TO_7 = 0x43004300u, ONES = 0x3f803f80u, NEGATED = 0xc3;
  return ptx::fma_bf16x2(ptx::and_or(word, 0x000f000fu, TWO_TO_7), ONES,
                         __byte_perm(zeros, NEGATED, twice));
#else
  constexpr unsigned TWO_TO_10 = 0x64006400u;
  return ptx::sub_f16x2(ptx::and_or(word, 0x000f000fu, TWO_TO_10),
                        __byte_perm(zeros, TWO_TO_10 >> 24, twice));
#endif
}

// The levels of bytes `byte` and `byte` + 2.
__device__ __forceinline__ unsigned int8_pair(unsigned word, int byte, unsigned zeros, int i) {
#if BF16
  // A bf16's mantissa is too short for that, but the top half of the resulting f32 holds all of it.
  const auto above_two_to_23 = [](unsigned bytes, int at) {
    return __uint_as_float(__byte_perm(bytes, 0x4b000000u, 0x7650 + at));
  };
  const float zero = above_two_to_23(zeros, i);
  const float low = above_two_to_23(word, byte) - zero;
  const float high = above_two_to_23(word, byte + 2) - zero;
  return __byte_perm(__float_as_uint(low), __float_as_uint(high), 0x7632);
#else
  constexpr unsigned TWO_TO_10 = 0x64;
  return ptx::sub_f16x2(__byte_perm(word, TWO_TO_10, 0x4240 + 0x0101 * byte),
                        __byte_perm(zeros, TWO_TO_10, 0x4040 + 0x0101 * i));
#endif
}

// Four-bit codes are all in `first`.
__device__ __forceinline__ uint4 levels_of(unsigned first, unsigned second, unsigned zeros, int i,
                                           const Table& table) {
  if constexpr (CODE == INT4) {
    return uint4{int4_pair(first, zeros, i), int4_pair(first >> 4, zeros, i),
                 int4_pair(first >> 8, zeros, i), int4_pair(first >> 12, zeros, i)};
  } else if constexpr (CODE == INT8) {
    return uint4{int8_pair(first, 0, zeros, i), int8_pair(first, 1, zeros, i),
                 int8_pair(second, 0, zeros, i), int8_pair(second, 1, zeros, i)};
  } else if constexpr (CODE == E4M3) {
    return uint4{widen_even_codes(first), widen_odd_codes(first), widen_even_codes(second),
                 widen_odd_codes(second)};
  } else {
    const uint2 early = look_up(table, first), late = look_up(table, first >> 16);
    return uint4{early.x, early.y, late.x, late.y};
  }
}
