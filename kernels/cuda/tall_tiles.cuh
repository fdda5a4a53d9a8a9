// A grouped product's tall tiles, for prompts, with weights of any format. blockIdx.y is the tile,
// and blockIdx.x picks a run of outputs, so the tiles of one matrix run together and share it in L2.
//
// A block has as many outputs as a tile has slots, and both operands pass through a ring in shared
// memory, 32 inputs to a stage. A warp has 32 outputs, and every other 16 slots, so that a tile that
// is not full still keeps all warps equally busy.
#pragma once
#include "tiles.cuh"

constexpr int TALL_SIDE = 128;
constexpr int TALL_THREADS = 256;
constexpr int TALL_STEP = 32;
constexpr int TALL_STAGES = __CUDA_ARCH__ >= 800 ? 3 : 2;

// Rows of 64 bytes. A warp reads 8 whole rows, and so has no conflicts.
struct Stage {
  uint4 x[4 * TALL_SIDE], w[4 * TALL_SIDE];
};

// Row 8j + g of each 32 in Stage::w holds output 8(g/2) + 2j + g%2, which leaves each lane with the
// sums of 8 neighbouring outputs. That swaps two pairs of bits, so it maps outputs to rows as well.
__device__ __forceinline__ int stage_order(int row) {
  return (row & ~0x1e) | (row & 0x6) << 2 | (row & 0x18) >> 2;
}

// One thread's share of copying TALL_SIDE rows of 16-bit values into each stage. With no cp.async,
// the bytes wait in registers between `start` and `finish`.
struct Copier {
  static constexpr int COPIES = 4 * TALL_SIDE / TALL_THREADS;
  const half_t* base;
  int inputs;
  // Where each row starts, in 16 bytes from `base`. Pointers would take twice the registers.
  unsigned rows[COPIES];
  bool wanted[COPIES];
  uint4 held[COPIES];

  __device__ __forceinline__ static int row(int copy) {
    return (threadIdx.x + copy * TALL_THREADS) / 4;
  }

  __device__ __forceinline__ void start(uint4* stage, int step) {
    const int piece = 4 * step + threadIdx.x % 4;
    const bool inside = 8 * piece < inputs;
#pragma unroll
    for (int i = 0; i < COPIES; ++i) {
      const uint4* from = (const uint4*)base + (rows[i] + (inside ? piece : 0));
#if __CUDA_ARCH__ >= 800
      ptx::cp_async_16(stage + threadIdx.x + i * TALL_THREADS, from, inside && wanted[i] ? 16 : 0);
#else
      held[i] = weights_if(inside && wanted[i], from);
#endif
    }
  }

  __device__ __forceinline__ void finish(uint4* stage, int) {
#if __CUDA_ARCH__ < 800
#pragma unroll
    for (int i = 0; i < COPIES; ++i) stage[threadIdx.x + i * TALL_THREADS] = held[i];
#endif
  }
};

// The first of the 16 slots of a warp's sums c[m].
__device__ __forceinline__ int first_tall_slot(int m) { return 16 * (2 * m + threadIdx.x / 128); }

// `w` fills Stage::w, with the two methods of a Copier.
template <typename Weights>
__device__ __forceinline__ void sum_tall_tile(float (&c)[4][4][4], Weights& w,
                                              const Operands& operands) {
  __shared__ Stage stages[TALL_STAGES];
  Copier x{operands.x, operands.inputs};
#pragma unroll
  for (int i = 0; i < x.COPIES; ++i) {
    x.rows[i] = (operands.x_of(x.row(i)) - x.base) / 8;
    x.wanted[i] = x.row(i) < operands.count;
  }
  const auto start = [&](int step) {
    x.start(stages[step % TALL_STAGES].x, step);
    w.start(stages[step % TALL_STAGES].w, step);
#if __CUDA_ARCH__ >= 800
    ptx::cp_async_commit();
#endif
  };
  const auto finish = [&](int step) {
    x.finish(stages[step % TALL_STAGES].x, step);
    w.finish(stages[step % TALL_STAGES].w, step);
  };
#pragma unroll
  for (int step = 0; step < TALL_STAGES - 1; ++step) {
    start(step);
    finish(step);
  }

  const int lane = threadIdx.x % 32, first_row = threadIdx.x % 128 / 32 * 32;
#pragma unroll 1
  for (int step = 0; TALL_STEP * step < operands.inputs; ++step) {
#if __CUDA_ARCH__ >= 800
    ptx::cp_async_wait<TALL_STAGES - 2>();
#endif
    // This step's stage is full, and every warp is done with the last one's.
    __syncthreads();
    start(step + TALL_STAGES - 1);
    const Stage& stage = stages[step % TALL_STAGES];
    uint4 b[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) b[j] = stage.w[4 * (first_row + 8 * j) + lane];
#pragma unroll
    for (int m = 0; m < 4; ++m) {
      const int slot = first_tall_slot(m);
      if (slot >= operands.count) break;
      const uint4 top = stage.x[4 * slot + lane], bottom = stage.x[4 * (slot + 8) + lane];
#pragma unroll
      for (int j = 0; j < 4; ++j) mma32(c[m][j], top, bottom, b[j]);
    }
    finish(step + TALL_STAGES - 1);
  }
#if __CUDA_ARCH__ >= 800
  ptx::cp_async_wait<0>();  // The copies past the last step must not outlive the block.
#endif
}

template <typename Weights>
__device__ __forceinline__ void multiply_tall_tile(const TiledProduct& product, Weights& weights) {
  float c[4][4][4] = {};
  sum_tall_tile(c, weights, product.operands(product.tile(blockIdx.y), blockIdx.y));

  // Read again, since the loop has no registers to keep it in.
  const Tile tile = product.tile(blockIdx.y);
  const Operands operands = product.operands(tile, blockIdx.y);
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const int output = TALL_SIDE * blockIdx.x + threadIdx.x % 128 / 32 * 32 + 8 * t;
#pragma unroll
  for (int m = 0; m < 4; ++m) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int slot = first_tall_slot(m) + 8 * half + g;
      if (slot >= tile.count || output >= product.outputs) return;
      Eight v;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        v.at[i] = c[m][i / 2][2 * half + i % 2] + product.bias(tile, output + i);
      }
      store_up_to_eight(operands.y, operands.y_of(slot) + output, product.outputs - output, v);
    }
  }
}
