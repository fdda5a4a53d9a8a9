// Reading int8 weights into the 16-bit format.
#pragma once
#include "common.cuh"

// The bytes of a row, with its padding.
__device__ __forceinline__ size_t int8_stride(int inputs) { return (inputs + 15) & ~15; }

// Bytes 2·PAIR and 2·PAIR + 1 of `word`, exactly, in the 16-bit format.
//
// A conversion instruction has a fraction of the rate of an addition. So each byte, with 128 added,
// becomes the mantissa of a float whose last bit is worth 1, and a subtraction leaves its value.
template <int PAIR>
__device__ __forceinline__ unsigned widen_pair(unsigned word) {
  word ^= 0x80808080u;
#if BF16
  // A bf16's mantissa is too short for that, but the top half of the resulting f32 holds all of it.
  constexpr unsigned TWO_TO_23 = 0x4b000000u;
  const float offset = __uint_as_float(TWO_TO_23 + 128);
  const float low = __uint_as_float(__byte_perm(word, TWO_TO_23, 0x7650 + 2 * PAIR)) - offset;
  const float high = __uint_as_float(__byte_perm(word, TWO_TO_23, 0x7651 + 2 * PAIR)) - offset;
  return __byte_perm(__float_as_uint(low), __float_as_uint(high), 0x7632);
#else
  constexpr unsigned TWO_TO_10 = 0x64006400u;
  return ptx::sub_f16x2(__byte_perm(word, TWO_TO_10, PAIR ? 0x7352 : 0x7150),
                        TWO_TO_10 + 0x00800080u);
#endif
}

__device__ __forceinline__ uint4 widen8(unsigned first, unsigned second) {
  return uint4{widen_pair<0>(first), widen_pair<1>(first), widen_pair<0>(second),
               widen_pair<1>(second)};
}
