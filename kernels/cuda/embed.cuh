// Looking up a token, in a table of any format. blockIdx.x is the row.
#pragma once
#include "common.cuh"

constexpr int ROW_THREADS = 256;

// out[row] = scale · (table[tokens[row]] + patches[row]), where read(token, at) gives eight of the
// table. A token with its sign bit set embeds as zeros, and a row's patch may be null. Patches have
// no padding.
//
// Where `patches` itself is null, out[row] += scale · table[tokens[row]], whatever the sign bit.
template <typename Read>
__device__ __forceinline__ void embed_row(const int* tokens, const float* const* patches,
                                          int table_rows, float scale, Output out, int width,
                                          Read read) {
  const int token = patches ? tokens[blockIdx.x] : tokens[blockIdx.x] & 0x7fffffff;
  const float* patch = patches ? patches[blockIdx.x] : nullptr;
  const size_t start = (size_t)blockIdx.x * padded(width);
  for (int at = 8 * threadIdx.x; at < width; at += 8 * ROW_THREADS) {
    const Eight v = token >= 0 && token < table_rows ? read(token, at) : Eight{};
    Eight sum = patches ? Eight{} : out.load_eight(start + at);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      sum.at[i] += scale * (v.at[i] + (patch && at + i < width ? patch[at + i] : 0.0f));
    }
    out.store_eight(start + at, sum);
  }
}
