// The FP8 cache: rounding to e4m3 as kernels/src/kv_scale.rs does, and the scales.
//
// Of each 16 elements, the first 8 are the even bytes and the last 8 the odd ones. Whether it
// transposes or not, ldmatrix then gives a lane the four codes of two of its registers.
//
// A code widens to 2⁻⁸ of its value. So the stored scale, a bf16 whatever the model's format, is
// 2⁸ times the one that the elements were divided by.
#pragma once
#include "attention_layout.cuh"
#include "e4m3.cuh"

// Scales stay within 2 to the power of ± this, which leaves f32 room for products and sums.
constexpr int MAX_SCALE_EXPONENT = 100;
constexpr half_t BF16_NAN = 0x7fc0;

// The nearest code to a value within ±448, and the even one at a tie.
__device__ __forceinline__ unsigned to_e4m3(float value) {
  const float magnitude = fminf(fabsf(value), 448.0f);
  const unsigned bits = __float_as_uint(magnitude);
  // Adding 2¹⁴ leaves a count of 2⁻⁹, the subnormals' step, in the low bits.
  const unsigned subnormal = __float_as_uint(magnitude + 16384.0f) & 0xf;
  const unsigned normal = ((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - (120 << 3);
  return (magnitude < 1.0f / 64 ? subnormal : normal) | (__float_as_uint(value) >> 24 & 0x80);
}

// A warp stores the codes and the scale of one key, value or latent, whose element `i` is
// `element(i)`. The scale is NaN if an element is not finite, or is too large for any scale.
template <typename Element>
__device__ __forceinline__ void store_codes(half_t* codes, half_t* scale, Element element) {
  constexpr int PAIRS = VALUE_WIDTH / 2, PASSES = (PAIRS + 31) / 32;
  const int lane = threadIdx.x % 32;
  float held[PASSES][2];
  // As integers, NaN is above infinity, where fmaxf would drop it.
  unsigned largest = 0;
#pragma unroll
  for (int pass = 0; pass < PASSES; ++pass) {
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      const int at = 64 * pass + lane / 8 * 16 + 8 * odd + lane % 8;
      held[pass][odd] = at < VALUE_SIZE ? element(at) : 0.0f;
      largest = max(largest, __float_as_uint(held[pass][odd]) & 0x7fffffffu);
    }
  }
#pragma unroll
  for (int mask = 16; mask > 0; mask /= 2) largest = max(largest, exchange(largest, mask));

  // The range ends at 1.75 · 2⁸, and a larger mantissa carries into the exponent.
  const int exponent = max((int)((largest + 0x1fffff) >> 23) - 127 - 8, -MAX_SCALE_EXPONENT);
  if (lane == 0) *scale = exponent > MAX_SCALE_EXPONENT ? BF16_NAN : (127 + exponent + 8) << 7;
  const float inverse = __uint_as_float((127 - exponent) << 23);
#pragma unroll
  for (int pass = 0; pass < PASSES; ++pass) {
    if (32 * pass + lane >= PAIRS) break;
    codes[32 * pass + lane] =
        to_e4m3(held[pass][0] * inverse) | to_e4m3(held[pass][1] * inverse) << 8;
  }
}

// The scales of a tile's keys or values, for a lane's scores: s[n][2 · half + i] has position
// 8n + 2t + i. A hidden position's scale may be anything. In a 16-bit cache, all are 1.
template <int KEYS>
struct Scales {
  unsigned pairs[KEYS / 8];

  __device__ __forceinline__ float at(int n, int i) const {
    return __uint_as_float(i ? pairs[n] & 0xffff0000u : pairs[n] << 16);
  }

  // The logarithm of what a value adds to the output, if its weight is 2 to the power `score`. With
  // the largest of these as the softmax's shift, scaled weights reach 1 and never pass it, so f16
  // holds them however large or small the values are.
  __device__ __forceinline__ float contribution(float score, int n, int i) const {
    if constexpr (!FP8) return score;
    else return score + (float)((int)(__float_as_uint(at(n, i)) >> 23 & 0xff) - 127);
  }

  __device__ __forceinline__ float scaled(float weight, float score, int n, int i) const {
    if constexpr (!FP8) return weight;
    else return score == NEGATIVE_INFINITY ? 0.0f : weight * at(n, i);
  }
};
