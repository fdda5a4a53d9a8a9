// Adapters' updates of a stack: y[slot] += scale · B (A x[slot]), for each (adapter, matrix) run.
//
// A step has many runs and their matrices are small, so one block does both the shrink and the expand
// of a pair. That takes one launch, and no scratch space for every slot at the highest rank.
#pragma once
#include "adapter.cuh"
#include "slots.cuh"

constexpr int UPDATE_WARPS = 8;
constexpr int UPDATE_THREADS = 32 * UPDATE_WARPS;
// The 4 spare words put the 8 rows that a fragment reads in different banks.
constexpr int SHRUNK_WORDS = MAX_RANK / 2 + 4;

// shrunk[slot] = A x[slot], two ranks to a word, with zeros for the ranks of other matrices' pairs.
__device__ __forceinline__ void shrink(unsigned (&shrunk)[RUN_SLOTS][SHRUNK_WORDS],
                                       const StackedPair& pair, const uint4* a,
                                       const Operands& operands) {
  constexpr int BATCH = 4;
  __shared__ float2 sums[UPDATE_WARPS][RUN_SLOTS][8];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
  const int steps = (operands.inputs + 31) / 32;
  const half_t *top_x = operands.x_of(g), *bottom_x = operands.x_of(g + 8);
  for (int first_rank = 0; first_rank < pair.end_rank; first_rank += 16, a += 2 * 32 * steps) {
    float c[2][4] = {};
    for (int first = warp * BATCH; first < steps; first += UPDATE_WARPS * BATCH) {
      // All of a batch's loads are in flight before the first is needed.
      uint4 w[BATCH][2], top[BATCH], bottom[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        const int step = first + i, k = 32 * step + 8 * t;
        const bool inside = k < operands.inputs, two_groups = first_rank + 8 < pair.end_rank;
        w[i][0] = weights_if(inside, a + 32 * step + lane);
        w[i][1] = weights_if(inside && two_groups, a + 32 * (steps + step) + lane);
        top[i] = inputs_if(inside && g < operands.count, top_x + k);
        bottom[i] = inputs_if(inside && g + 8 < operands.count, bottom_x + k);
      }
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        mma32(c[0], top[i], bottom[i], w[i][0]);
        mma32(c[1], top[i], bottom[i], w[i][1]);
      }
    }
#pragma unroll
    for (int group = 0; group < 2; ++group) {
      sums[warp][g][4 * group + t] = float2{c[group][0], c[group][1]};
      sums[warp][g + 8][4 * group + t] = float2{c[group][2], c[group][3]};
    }
    __syncthreads();
    if (threadIdx.x < 8 * RUN_SLOTS) {
      const int slot = threadIdx.x / 8, word = threadIdx.x % 8, rank = first_rank + 2 * word;
      float2 sum{0.0f, 0.0f};
#pragma unroll
      for (int other = 0; other < UPDATE_WARPS; ++other) {
        sum.x += sums[other][slot][word].x;
        sum.y += sums[other][slot][word].y;
      }
      shrunk[slot][rank / 2] =
          pack(pair.has(rank) ? sum.x : 0.0f, pair.has(rank + 1) ? sum.y : 0.0f);
    }
    __syncthreads();  // The next ranks overwrite `sums`, and the expand reads `shrunk`.
  }
}

// y[slot][first_output + n] += scale · B[n] · shrunk[slot]. Warps take turns at tiles of 32 outputs.
__device__ __forceinline__ void expand(const unsigned (&shrunk)[RUN_SLOTS][SHRUNK_WORDS],
                                       const StackedPair& pair, const uint4* b,
                                       const Operands& operands) {
  constexpr int TILES = 2, GROUPS = 2;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
  const int groups = (pair.end_rank + 7) / 8;
  const size_t starts[2] = {operands.y_of(g) + pair.first_output,
                            operands.y_of(g + 8) + pair.first_output};
  // How many outputs one of this lane's two slots has from `column` on.
  const auto left = [&](int half, int column) {
    return g + 8 * half < operands.count ? pair.outputs - column : 0;
  };
  for (int first_tile = TILES * warp; 32 * first_tile < pair.outputs;
       first_tile += TILES * UPDATE_WARPS) {
    float c[TILES][4][4] = {};
    for (int first = 0; first < groups; first += GROUPS) {
      uint4 w[GROUPS][TILES];
#pragma unroll
      for (int i = 0; i < GROUPS; ++i) {
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile) {
          const bool inside = first + i < groups && 32 * (first_tile + tile) < pair.outputs;
          w[i][tile] = weights_if(inside, b + 32 * ((first_tile + tile) * groups + first + i) + lane);
        }
      }
#pragma unroll
      for (int i = 0; i < GROUPS; ++i) {
        // The shrink wrote whole runs of 16 ranks.
        const int word = 4 * (first + i) + t;
        const unsigned top = shrunk[g][word], bottom = shrunk[g + 8][word];
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile) {
          ptx::mma_m16n8k8(c[tile][0], top, bottom, w[i][tile].x);
          ptx::mma_m16n8k8(c[tile][1], top, bottom, w[i][tile].y);
          ptx::mma_m16n8k8(c[tile][2], top, bottom, w[i][tile].z);
          ptx::mma_m16n8k8(c[tile][3], top, bottom, w[i][tile].w);
        }
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Eight v[TILES];
#pragma unroll
      for (int tile = 0; tile < TILES; ++tile) {
        const int column = 32 * (first_tile + tile) + 8 * t;
        v[tile] = load_up_to_eight(operands.y, starts[half] + column, left(half, column));
      }
#pragma unroll
      for (int tile = 0; tile < TILES; ++tile) {
        const int column = 32 * (first_tile + tile) + 8 * t;
#pragma unroll
        for (int i = 0; i < 8; ++i) v[tile].at[i] += pair.scale * c[tile][i / 2][2 * half + i % 2];
        store_up_to_eight(operands.y, starts[half] + column, left(half, column), v[tile]);
      }
    }
  }
}

// blockIdx.x is the run, and blockIdx.y the pair. Each block first applies the gain and shift: the
// second to its pair's outputs, and the first to all others.
extern "C" __global__ void __launch_bounds__(UPDATE_THREADS, 2)
update_runs(const Run* __restrict__ runs, const Slot* __restrict__ sorted, int stack_id,
            const half_t* __restrict__ x, int x_stride, int input_stride, int inputs, void* y_data,
            int y_full, int y_stride, int outputs) {
  __shared__ unsigned shrunk[RUN_SLOTS][SHRUNK_WORDS];
  const Run run = runs[blockIdx.x];
  const MatrixEntry* entry = run.adapter ? matrix_entry(run.adapter, stack_id, run.matrix) : nullptr;
  if (!entry) return;
  const Operands operands{sorted + run.first,     run.count, x,      x_stride, input_stride, inputs,
                          Output{y_data, y_full}, y_stride,  outputs};
  const StackedPair pair = entry->pairs[blockIdx.y], &second = entry->pairs[1];

  for (int column = threadIdx.x; column < entry->affine_outputs; column += UPDATE_THREADS) {
    const bool in_second = (unsigned)(column - second.first_output) < (unsigned)second.outputs;
    if (in_second != (blockIdx.y == 1)) continue;
    const float2 affine = ((const float2*)(run.adapter + entry->affine_offset))[column];
    for (int slot = 0; slot < run.count; ++slot) {
      const size_t at = operands.y_of(slot) + column;
      operands.y.store(at, affine.x == 0.0f ? affine.y : affine.x * operands.y.load(at) + affine.y);
    }
  }
  if (pair.outputs == 0) return;
  // The shrink's barriers also put those writes before the expand's reads.
  shrink(shrunk, pair, run.adapter + pair.a_offset, operands);
  expand(shrunk, pair, run.adapter + pair.b_offset, operands);
}
