// Products with quantised weights, which are unpacked in registers.
#pragma once
#include "strips.cuh"
#include "tall_tiles.cuh"
#include "tiles.cuh"

// Short tiles, for which reading W is the cost. A block takes one strip, and its warps take turns at
// the chunks. The host gives a block more warps where there are too few blocks to fill the card.

constexpr int MAX_STRIP_WARPS = 16;

// A lane's operands for one chunk. The tensor cores take 8 slots at a time, RUNS times over.
template <int RUNS>
struct Turn {
  Share weights;
  uint4 x[RUNS];
};

// c[n][slot][i] += one warp's share of output 4g + i of slot 8n + 2t + slot.
//
// Levels go to the tensor cores unscaled, and each chunk's sums are scaled in f32. So no weight is
// rounded a second time, and no scale has to fit 16 bits.
template <int RUNS>
__device__ __forceinline__ void sum_strip(float (&c)[RUNS][2][4], const Strips& weights,
                                          const char* strip, const Operands& operands) {
  // For one run, a warp has 2 or 3 KiB of codes on their way, and a multiprocessor 16 times that.
  constexpr int TURNS = RUNS > 1 ? 2 : CODE_WORDS == 1 ? 4 : 3;
  const int warps = blockDim.x / 32, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const half_t* x[RUNS];
#pragma unroll
  for (int n = 0; n < RUNS; ++n) x[n] = operands.x_of(8 * n + lane / 4);

  // Inputs are fetched as early as their weights. Fetched later, they could queue behind the weights
  // of later turns.
  const auto fetch = [&](Turn<RUNS>& turn, int chunk) {
    if (chunk >= weights.chunks) return;
    weights.fetch(turn.weights, strip, chunk, lane);
    const int column = CHUNK_COLUMNS * chunk + 8 * (lane % 4);
#pragma unroll
    for (int n = 0; n < RUNS; ++n) {
      turn.x[n] = inputs_if(8 * n < operands.count && column < operands.inputs, x[n] + column);
    }
  };
  Turn<RUNS> turns[TURNS] = {};
#pragma unroll
  for (int i = 0; i < TURNS; ++i) fetch(turns[i], warp + i * warps);

  for (int chunk = warp;;) {
#pragma unroll
    for (int next = 0; next < TURNS; ++next, chunk += warps) {
      if (chunk >= weights.chunks) return;
      Turn<RUNS>& turn = turns[next];
      const Scales scales = weights.scales(turn.weights);
#pragma unroll
      for (int top = 0; top < 4; top += 2) {
        const uint4 a[2] = {weights.levels(turn.weights, top),
                            weights.levels(turn.weights, top + 1)};
#pragma unroll
        for (int n = 0; n < RUNS; ++n) {
          if (n > 0 && 8 * n >= operands.count) break;
          float sums[4] = {};
          mma32(sums, a[0], a[1], turn.x[n]);
#pragma unroll
          for (int i = 0; i < 4; ++i) c[n][i % 2][top + i / 2] += scales.of[top + i / 2] * sums[i];
        }
      }
      fetch(turn, chunk + TURNS * warps);
    }
  }
}

// blockIdx.x is the tile, so the tiles that take one strip run together and share it in L2.
// blockIdx.y is the strip. The warps' sums are added in order.
template <int RUNS>
__device__ __forceinline__ void multiply_strip(const TiledProduct& product, const Strips& weights) {
  const Tile tile = product.tile(blockIdx.x);
  if (tile.count == 0) return;
  const Operands operands = product.operands(tile, blockIdx.x);
  float c[RUNS][2][4] = {};
  sum_strip(c, weights, weights.strip(tile.matrix, blockIdx.y), operands);

  // The 4 spare words put the slots that a warp writes at once in different banks.
  __shared__ float4 sums[MAX_STRIP_WARPS][8][STRIP_OUTPUTS / 4 + 1];
  const int warps = blockDim.x / 32, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int output = STRIP_OUTPUTS * blockIdx.y + lane;
#pragma unroll
  for (int n = 0; n < RUNS; ++n) {
    if (8 * n >= tile.count) break;
    if (n > 0) __syncthreads();  // These slots overwrite the last ones' sums.
#pragma unroll
    for (int slot = 0; slot < 2; ++slot) {
      const float(&own)[4] = c[n][slot];
      sums[warp][2 * (lane % 4) + slot][lane / 4] = float4{own[0], own[1], own[2], own[3]};
    }
    __syncthreads();
    const int slots = output < product.outputs ? min(8, tile.count - 8 * n) : 0;
#pragma unroll 1
    for (int slot = warp; slot < slots; slot += warps) {
      float sum = product.bias(tile, output);
#pragma unroll 4
      for (int other = 0; other < warps; ++other) sum += ((const float*)sums[other][slot])[lane];
      operands.y.store(operands.y_of(8 * n + slot) + output, sum);
    }
  }
}

extern "C" __global__ void __launch_bounds__(32 * MAX_STRIP_WARPS, 1)
multiply_8_slots(const TiledProduct product, const Strips weights) {
  multiply_strip<1>(product, weights);
}

extern "C" __global__ void __launch_bounds__(32 * MAX_STRIP_WARPS, 1)
multiply_32_slots(const TiledProduct product, const Strips weights) {
  multiply_strip<4>(product, weights);
}

// One thread's share of filling a tall tile's stages, a chunk of four strips to each. Four warps take
// the even stages and four the odd ones, so a load has two steps in which to arrive.
struct Unpacker {
  const Strips& weights;
  const char* strip;
  int first_step;
  Share share;

  __device__ __forceinline__ void fetch(int step) {
    if (step < weights.chunks) weights.fetch(share, strip, step, threadIdx.x % 32);
  }

  __device__ __forceinline__ void start(uint4*, int) {}

  __device__ __forceinline__ void finish(uint4* stage, int step) {
    if (step % 2 != first_step) return;
    // The order only moves bits, so it maps the two terms of an output apart, and one address serves.
    stage += 4 * stage_order(threadIdx.x % 128 / 4 * 4) + threadIdx.x % 4;
    weights.for_each_output(share, [&](int i, const Eight& values) {
      store8((half_t*)&stage[4 * stage_order(i)], values);
    });
    fetch(step + 2);
  }
};

extern "C" __global__ void __launch_bounds__(TALL_THREADS, 2)
multiply_tall_quantized(const TiledProduct product, const Strips weights) {
  static_assert(TALL_STEP == CHUNK_COLUMNS && TALL_SIDE == 4 * STRIP_OUTPUTS, "");
  const Tile tile = product.tile(blockIdx.y);
  if (tile.count == 0) return;
  // The shuffle shows the compiler that all lanes agree, so the strip's address takes none of their
  // registers.
  const int warp = __shfl_sync(0xffffffffu, (int)threadIdx.x / 32, 0);
  // Past the last strip it takes the last, whose results are dropped.
  const int strip = min(4 * (int)blockIdx.x + warp % 4, weights.matrix_strips - 1);
  Unpacker unpacker{weights, weights.strip(tile.matrix, strip), warp / 4, Share{}};
  unpacker.fetch(unpacker.first_step);
  multiply_tall_tile(product, unpacker);
}
