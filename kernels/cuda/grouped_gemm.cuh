// Grouped products with 16-bit weights. blockIdx.y is the tile, and blockIdx.x picks a run of
// outputs, so the tiles of one matrix run together and share it in L2.
//
// A stack is its matrices end to end. Each is row-major, with zeros up to a multiple of 8 rows and
// columns.
//
// A lane (g, t) loads 8 neighbouring inputs at once. That is not the fragments' order of inputs, but
// a sum needs only that W's and x's agree.
#pragma once
#include "tall_tiles.cuh"
#include "tiles.cuh"

__device__ __forceinline__ const half_t* row_of(const half_t* weights, const TiledProduct& product,
                                                const Tile& tile, int output) {
  return weights + ((size_t)tile.matrix * padded(product.outputs) + output) * product.inputs;
}

// Short tiles, for which reading W is the cost. Weights go straight into registers. A block has few
// outputs and its warps share out the inputs, so that even one row keeps every multiprocessor busy.

constexpr int SHORT_SLOTS = 16;
constexpr int SHORT_OUTPUTS = 32;
constexpr int SHORT_WARPS = 4;
// The inputs that a warp takes at once.
constexpr int SHORT_STEP = 64;

// c[n][m] += one warp's share of outputs 16m … of slots 8n …, where `weights` is the block's first row.
__device__ __forceinline__ void multiply_short(float (&c)[2][2][4], const half_t* weights,
                                               const Operands& operands) {
  constexpr int ROUND = SHORT_WARPS * SHORT_STEP;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
  const int first_output = SHORT_OUTPUTS * blockIdx.x, inputs = operands.inputs;
  weights += (size_t)g * inputs;

  uint4 next[2][4];
  const auto fetch = [&](int first) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int k = first + 32 * half + 8 * t;
        const bool inside = k < inputs && first_output + 8 * i < operands.outputs;
        next[half][i] = weights_if(inside, (const uint4*)(weights + (8 * i * inputs + k)));
      }
    }
  };
  fetch(SHORT_STEP * warp);
  const half_t* x[2] = {operands.x_of(g), operands.x_of(g + 8)};
  for (int first = SHORT_STEP * warp; first < inputs; first += ROUND) {
    uint4 a[2][4], b[2][2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int k = first + 32 * half + 8 * t;
#pragma unroll
      for (int n = 0; n < 2; ++n) {
        b[half][n] = inputs_if(8 * n + g < operands.count && k < inputs, x[n] + k);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) a[half][i] = next[half][i];
    }
    // The next weights travel while these are used.
    fetch(first + ROUND);
#pragma unroll
    for (int n = 0; n < 2; ++n) {
      if (8 * n >= operands.count) break;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
#pragma unroll
        for (int m = 0; m < 2; ++m) mma32(c[n][m], a[half][2 * m], a[half][2 * m + 1], b[half][n]);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(32 * SHORT_WARPS, 4)
multiply_short_tiles(const TiledProduct product, const half_t* __restrict__ weights) {
  const Tile tile = product.tile(blockIdx.y);
  if (tile.count == 0) return;
  const Operands operands = product.operands(tile, blockIdx.y);
  float c[2][2][4] = {};
  multiply_short(c, row_of(weights, product, tile, SHORT_OUTPUTS * blockIdx.x), operands);

  // The 4 spare words put the rows that a fragment writes in different banks.
  __shared__ float sums[SHORT_WARPS][SHORT_SLOTS][SHORT_OUTPUTS + 4];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
#pragma unroll
  for (int n = 0; n < 2; ++n) {
#pragma unroll
    for (int m = 0; m < 2; ++m) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        sums[warp][8 * n + 2 * t + i % 2][16 * m + 8 * (i / 2) + g] = c[n][m][i];
      }
    }
  }
  __syncthreads();
  const int output = SHORT_OUTPUTS * blockIdx.x + lane;
  for (int slot = warp; slot < tile.count && output < product.outputs; slot += SHORT_WARPS) {
    float sum = 0.0f;
#pragma unroll
    for (int other = 0; other < SHORT_WARPS; ++other) sum += sums[other][slot][lane];
    operands.y.store(operands.y_of(slot) + output, sum + product.bias(tile, output));
  }
}

extern "C" __global__ void __launch_bounds__(TALL_THREADS, 2)
multiply_tall_tiles(const TiledProduct product, const half_t* __restrict__ weights) {
  const Tile tile = product.tile(blockIdx.y);
  if (tile.count == 0) return;
  Copier w{row_of(weights, product, tile, 0), product.inputs};
#pragma unroll
  for (int i = 0; i < w.COPIES; ++i) {
    const int output = TALL_SIDE * blockIdx.x + stage_order(w.row(i));
    w.wanted[i] = output < product.outputs;
    w.rows[i] = w.wanted[i] ? output * (product.inputs / 8) : 0;
  }
  multiply_tall_tile(product, w);
}
