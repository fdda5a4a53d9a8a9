// Quantised weights, as kernels/src/cuda/quantized/layout.rs packs them.
//
// A *strip* is 32 outputs of a matrix: their codes, then their scales as [group][output], and then
// any zero points likewise. The codes are cut into *chunks* of 32 columns, so a chunk lies in one
// group. Lane (g, t) has columns 8t to 8t + 7 of outputs 4g to 4g + 3, and reads them 16 bytes at a
// time, which makes 512 adjoining bytes for the warp. Padding outputs have a scale of zero.
#pragma once
#include "codes.cuh"

constexpr int STRIP_OUTPUTS = 32;
constexpr int CHUNK_COLUMNS = 32;

// What a lane holds of one chunk, as it was loaded.
struct Share {
  uint4 codes[CODE_WORDS];
  // 16-bit scales take the first alone.
  uint2 scales[2];
  unsigned zeros;
};

struct Scales {
  float of[4];
};

// Matrices of one shape and scheme, as their strips end to end. layout.rs has the same fields.
struct Strips {
  enum { BF16_SCALES, F16_SCALES, F32_SCALES };

  const char* data;
  int matrix_strips, strip_bytes, chunks;
  // 2³¹ divided by the chunks of a group, rounded up.
  unsigned group_reciprocal;
  int scale_type;
  // Offsets in a strip. Where `zeros_at` is 0, each byte of `default_zeros` is the zero point.
  int scales_at, zeros_at;
  unsigned default_zeros;
  // In the 16-bit format, and in f16.
  Table table, f16_table;

  __device__ __forceinline__ const char* strip(int matrix, int index) const {
    return data + ((size_t)matrix * matrix_strips + index) * strip_bytes;
  }

  // Starts the loads, and uses none of them.
  __device__ __forceinline__ void fetch(Share& share, const char* strip, unsigned chunk,
                                        unsigned lane) const {
#pragma unroll
    for (int i = 0; i < CODE_WORDS; ++i) {
      share.codes[i] = ptx::ld_stream((const uint4*)strip + (32 * (CODE_WORDS * chunk + i) + lane));
    }
    const unsigned group = (unsigned long long)chunk * group_reciprocal >> 31;
    const unsigned at = STRIP_OUTPUTS / 4 * group + lane / 4;
    const uint2* scales = (const uint2*)(strip + scales_at) + (at << (scale_type == F32_SCALES));
    share.scales[0] = scales[0];
    if (scale_type == F32_SCALES) share.scales[1] = scales[1];
    if (CODE == INT4 || CODE == INT8) {
      share.zeros = zeros_at ? ((const unsigned*)(strip + zeros_at))[at] : default_zeros;
    }
  }

  // The eight levels of the lane's output `i`.
  __device__ __forceinline__ uint4 levels(const Share& share, int i) const {
    return levels(share, i, table);
  }

  // The same in f32. A table's levels come by way of f16, since in bf16 a weight that is scaled and
  // then stored would be rounded to 8 bits twice.
  __device__ __forceinline__ Eight wide_levels(const Share& share, int i) const {
    if (CODE != TABLE) return unpack8(levels(share, i));
    const uint4 bits = levels(share, i, f16_table);
    const unsigned pairs[4] = {bits.x, bits.y, bits.z, bits.w};
    Eight wide;
#pragma unroll
    for (int at = 0; at < 8; ++at) {
      wide.at[at] = ptx::cvt_f32_f16((half_t)(pairs[at / 2] >> 16 * (at % 2)));
    }
    return wide;
  }

  __device__ __forceinline__ uint4 levels(const Share& share, int i, const Table& from) const {
    const auto word = [&](int at) {
      const uint4 four = share.codes[at / 4];
      return at % 4 == 0 ? four.x : at % 4 == 1 ? four.y : at % 4 == 2 ? four.z : four.w;
    };
    return levels_of(word(CODE_WORDS * i), word(CODE_WORDS * (i + 1) - 1), share.zeros, i, from);
  }

  // What a level of 1 is worth, for each of the lane's outputs.
  __device__ __forceinline__ Scales scales(const Share& share) const {
    const uint4 bits{share.scales[0].x, share.scales[0].y, share.scales[1].x, share.scales[1].y};
    Scales scales{{__uint_as_float(bits.x), __uint_as_float(bits.y), __uint_as_float(bits.z),
                   __uint_as_float(bits.w)}};
    if (scale_type == BF16_SCALES) {
      scales = Scales{{__uint_as_float(bits.x << 16), __uint_as_float(bits.x & 0xffff0000u),
                       __uint_as_float(bits.y << 16), __uint_as_float(bits.y & 0xffff0000u)}};
    } else if (scale_type == F16_SCALES) {
      scales = Scales{{ptx::cvt_f32_f16((half_t)bits.x), ptx::cvt_f32_f16((half_t)(bits.x >> 16)),
                       ptx::cvt_f32_f16((half_t)bits.y), ptx::cvt_f32_f16((half_t)(bits.y >> 16))}};
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) scales.of[i] *= LEVEL_UNIT;
    return scales;
  }

  // Calls use(i, weights) for each of the lane's outputs.
  template <typename Use>
  __device__ __forceinline__ void for_each_output(const Share& share, Use use) const {
    const Scales own = scales(share);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Eight weights = wide_levels(share, i);
#pragma unroll
      for (int column = 0; column < 8; ++column) weights.at[column] *= own.of[i];
      use(i, weights);
    }
  }
};
