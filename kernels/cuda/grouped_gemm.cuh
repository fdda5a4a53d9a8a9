// y[slot] = W x[slot] + bias, with the matrix of the slot's tile. blockIdx.y is the tile, and
// blockIdx.x picks a run of outputs, so the tiles of one matrix run together and share it in L2.
//
// A stack is its matrices end to end. Each is row-major, with zeros up to a multiple of 8 rows, and
// of 16 bytes in a row. `scales` and `bias` are padded likewise. With `scales` the weights are int8,
// and go to the tensor cores unscaled. `bias` may be null.
//
// A lane (g, t) loads 8 neighbouring inputs at once. That is not the fragments' order of inputs, but
// a sum needs only that W's and x's agree.
#pragma once
#include "slots.cuh"
#include "widen.cuh"

// One matrix of a stack.
struct Matrix {
  const char* weights;
  const float *scales, *bias;
  size_t row_bytes;

  __device__ __forceinline__ Matrix(const char* all_weights, const float* all_scales,
                                    const float* all_biases, int index, int outputs, int inputs) {
    const size_t first_row = (size_t)index * padded(outputs);
    row_bytes = all_scales ? int8_stride(inputs) : 2 * (size_t)inputs;
    weights = all_weights + first_row * row_bytes;
    scales = all_scales ? all_scales + first_row : nullptr;
    bias = all_biases ? all_biases + first_row : nullptr;
  }

  __device__ __forceinline__ float finish(int output, float sum) const {
    return (scales ? scales[output] : 1.0f) * sum + (bias ? bias[output] : 0.0f);
  }
};

// Short tiles, for which reading W is the cost. Weights go straight into registers. A block has few
// outputs and its warps share out the inputs, so that even one row keeps every multiprocessor busy.

constexpr int SHORT_SLOTS = 16;
constexpr int SHORT_OUTPUTS = 32;
constexpr int SHORT_WARPS = 4;
// The inputs that a warp takes at once.
constexpr int SHORT_STEP = 64;

// c[n][m] += one warp's share of outputs 16m … of slots 8n …
template <bool INT8>
__device__ __forceinline__ void multiply_short(float (&c)[2][2][4], const Matrix& matrix,
                                               const Operands& operands) {
  constexpr int PIECES = INT8 ? 1 : 2, ROUND = SHORT_WARPS * SHORT_STEP;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
  const int first_output = SHORT_OUTPUTS * blockIdx.x, inputs = operands.inputs;
  const char* weights = matrix.weights + (first_output + g) * matrix.row_bytes;
  // Either way, one load of four lanes covers 64 adjoining bytes of W.
  const auto own_inputs = [&](int half) { return INT8 ? 16 * t + 8 * half : 8 * t + 32 * half; };

  uint4 next[4][PIECES];
  const auto fetch = [&](int first) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int piece = 0; piece < PIECES; ++piece) {
        const int k = first + own_inputs(piece);
        const char* from = weights + 8 * i * matrix.row_bytes + PIECES * k;
        const bool inside = k < inputs && first_output + 8 * i < operands.outputs;
        next[i][piece] = weights_if(inside, (const uint4*)from);
      }
    }
  };
  fetch(SHORT_STEP * warp);
  const half_t* x[2] = {operands.x_of(g), operands.x_of(g + 8)};
  for (int first = SHORT_STEP * warp; first < inputs; first += ROUND) {
    uint4 a[2][4], b[2][2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int k = first + own_inputs(half);
#pragma unroll
      for (int n = 0; n < 2; ++n) {
        b[half][n] = inputs_if(8 * n + g < operands.count && k < inputs, x[n] + k);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint4 w = next[i][half % PIECES];
        a[half][i] = !INT8 ? w : half ? widen8(w.z, w.w) : widen8(w.x, w.y);
      }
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
multiply_short_tiles(const Tile* __restrict__ tiles, const Slot* __restrict__ sorted,
                     const char* __restrict__ weights, const float* __restrict__ scales,
                     const float* __restrict__ bias, const half_t* __restrict__ x, int x_stride,
                     int input_stride, int inputs, void* y_data, int y_full, int y_stride,
                     int outputs) {
  const Tile tile = tiles[blockIdx.y];
  if (tile.count == 0) return;
  const Matrix matrix(weights, scales, bias, tile.matrix, outputs, inputs);
  const Operands operands{sorted + tile.first,    tile.count, x,      x_stride, input_stride, inputs,
                          Output{y_data, y_full}, y_stride,   outputs};
  float c[2][2][4] = {};
  if (scales) {
    multiply_short<true>(c, matrix, operands);
  } else {
    multiply_short<false>(c, matrix, operands);
  }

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
  for (int slot = warp; slot < tile.count && output < outputs; slot += SHORT_WARPS) {
    float sum = 0.0f;
#pragma unroll
    for (int other = 0; other < SHORT_WARPS; ++other) sum += sums[other][slot][lane];
    operands.y.store(operands.y_of(slot) + output, matrix.finish(output, sum));
  }
}

// Tall tiles, for prompts. A block has as many outputs as a tile has slots, and both operands pass
// through a ring in shared memory, 32 inputs to a stage. A warp has 32 outputs, and every other 16
// slots, so that a tile that is not full still keeps all warps equally busy.

constexpr int TALL_SIDE = 128;
constexpr int TALL_THREADS = 256;
constexpr int TALL_STEP = 32;
constexpr int TALL_STAGES = __CUDA_ARCH__ >= 800 ? 3 : 2;

// Rows of 64 bytes, or of 32 for int8 weights. A warp reads 8 whole rows, and so has no conflicts.
struct Stage {
  uint4 x[4 * TALL_SIDE], w[4 * TALL_SIDE];
};

// One thread's share of copying TALL_SIDE rows of PIECES · 16 bytes into each stage. With no
// cp.async, the bytes wait in registers between `start` and `finish`.
template <int PIECES>
struct Copier {
  static constexpr int COPIES = TALL_SIDE * PIECES / TALL_THREADS;
  const uint4* rows[COPIES];
  bool wanted[COPIES];
  uint4 held[COPIES];

  __device__ __forceinline__ static int row(int copy) {
    return (threadIdx.x + copy * TALL_THREADS) / PIECES;
  }

  __device__ __forceinline__ void start(uint4* stage, int step, int inputs) {
    const int piece = step * PIECES + threadIdx.x % PIECES;
    const bool inside = piece * (TALL_STEP / PIECES) < inputs;
#pragma unroll
    for (int i = 0; i < COPIES; ++i) {
      const uint4* from = rows[i] + (inside ? piece : 0);
#if __CUDA_ARCH__ >= 800
      ptx::cp_async_16(stage + threadIdx.x + i * TALL_THREADS, from, inside && wanted[i] ? 16 : 0);
#else
      held[i] = weights_if(inside && wanted[i], from);
#endif
    }
  }

  __device__ __forceinline__ void finish(uint4* stage) {
#if __CUDA_ARCH__ < 800
#pragma unroll
    for (int i = 0; i < COPIES; ++i) stage[threadIdx.x + i * TALL_THREADS] = held[i];
#endif
  }
};

// The first of the 16 slots of a warp's sums c[m].
__device__ __forceinline__ int first_tall_slot(int m) { return 16 * (2 * m + threadIdx.x / 128); }

template <bool INT8>
__device__ __forceinline__ void multiply_tall(float (&c)[4][4][4], Stage* stages,
                                              const Matrix& matrix, const Operands& operands) {
  Copier<4> x;
  Copier<INT8 ? 2 : 4> w;
#pragma unroll
  for (int i = 0; i < x.COPIES; ++i) {
    x.rows[i] = (const uint4*)operands.x_of(x.row(i));
    x.wanted[i] = x.row(i) < operands.count;
  }
#pragma unroll
  for (int i = 0; i < w.COPIES; ++i) {
    // Row 8j + g of a warp's 32 holds output 8(g/2) + 2j + g%2, which leaves each lane with the sums
    // of 8 neighbouring outputs.
    const int row = w.row(i), j = row % 32 / 8, g = row % 8;
    const int output = TALL_SIDE * blockIdx.x + row / 32 * 32 + g / 2 * 8 + 2 * j + g % 2;
    w.wanted[i] = output < operands.outputs;
    w.rows[i] = (const uint4*)(matrix.weights + (w.wanted[i] ? output : 0) * matrix.row_bytes);
  }
  const auto start = [&](int step) {
    x.start(stages[step % TALL_STAGES].x, step, operands.inputs);
    w.start(stages[step % TALL_STAGES].w, step, operands.inputs);
#if __CUDA_ARCH__ >= 800
    ptx::cp_async_commit();
#endif
  };
  const auto finish = [&](int step) {
    x.finish(stages[step % TALL_STAGES].x);
    w.finish(stages[step % TALL_STAGES].w);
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
    for (int j = 0; j < 4; ++j) {
      const int at = 4 * (first_row + 8 * j) + lane;
      if constexpr (INT8) {
        const uint2 bytes = ((const uint2*)stage.w)[at];
        b[j] = widen8(bytes.x, bytes.y);
      } else {
        b[j] = stage.w[at];
      }
    }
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

extern "C" __global__ void __launch_bounds__(TALL_THREADS, 2)
multiply_tall_tiles(const Tile* __restrict__ tiles, const Slot* __restrict__ sorted,
                    const char* __restrict__ weights, const float* __restrict__ scales,
                    const float* __restrict__ bias, const half_t* __restrict__ x, int x_stride,
                    int input_stride, int inputs, void* y_data, int y_full, int y_stride,
                    int outputs) {
  __shared__ Stage stages[TALL_STAGES];
  const Tile tile = tiles[blockIdx.y];
  if (tile.count == 0) return;
  const Matrix matrix(weights, scales, bias, tile.matrix, outputs, inputs);
  const Operands operands{sorted + tile.first,    tile.count, x,      x_stride, input_stride, inputs,
                          Output{y_data, y_full}, y_stride,   outputs};
  float c[4][4][4] = {};
  if (scales) {
    multiply_tall<true>(c, stages, matrix, operands);
  } else {
    multiply_tall<false>(c, stages, matrix, operands);
  }

  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const int output = TALL_SIDE * blockIdx.x + threadIdx.x % 128 / 32 * 32 + 8 * t;
#pragma unroll
  for (int m = 0; m < 4; ++m) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int slot = first_tall_slot(m) + 8 * half + g;
      if (slot >= tile.count || output >= outputs) return;
      Eight v;
#pragma unroll
      for (int i = 0; i < 8; ++i) v.at[i] = matrix.finish(output + i, c[m][i / 2][2 * half + i % 2]);
      store_up_to_eight(operands.y, operands.y_of(slot) + output, outputs - output, v);
    }
  }
}
