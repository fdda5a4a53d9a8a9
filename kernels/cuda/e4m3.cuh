// Widens FP8 codes for the tensor cores. A code becomes 2⁻⁸ of its value, which in f16 takes only a
// shift.
#pragma once
#include "ptx.cuh"

// 2⁻⁸ of the codes in the odd bytes of `word`, exactly, in the 16-bit format.
__device__ __forceinline__ unsigned widen_odd_codes(unsigned word) {
  constexpr unsigned SIGNS = 0x80008000u;
#if BF16
  // The fields in a bf16's places are 2⁻¹²⁰ of the value. Adding -0 changes nothing.
  constexpr unsigned TWO_TO_112 = 0x77807780u;
  return ptx::fma_bf16x2((word & SIGNS) | (word >> 4 & 0x07f007f0u), TWO_TO_112, SIGNS);
#else
  return (word & SIGNS) | (word >> 1 & 0x3f803f80u);
#endif
}

__device__ __forceinline__ unsigned widen_even_codes(unsigned word) {
  return widen_odd_codes(word << 8);
}
