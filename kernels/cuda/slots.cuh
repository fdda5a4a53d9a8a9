// A step's slots in the order of their matrices, cut into the pieces that thread blocks take.
//
// The host knows only how many pieces there can be at most, and launches a block for each. Pieces
// that a routing does not need are empty. So a recorded launch serves any routing and any adapters.
#pragma once
#include "tiles.cuh"

constexpr int SORT_THREADS = 256;
constexpr int ALIGN_THREADS = 128;
// The most slots in a Run: the height of a tensor-core tile.
constexpr int RUN_SLOTS = 16;
constexpr int PADDING_TOKEN = -1;

// Neighbours in the sorted slots that take one matrix and one adapter.
struct alignas(16) Run {
  const uint4* adapter;
  int first;
  unsigned short count, matrix;
};

// Gives consecutive places from `next` on to the threads that want one, and moves `next` past them.
__device__ __forceinline__ int take_place(bool wanted, int& next) {
  __shared__ int of_warp[SORT_THREADS / 32];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const unsigned votes = __ballot_sync(0xffffffffu, wanted);
  if (lane == 0) of_warp[warp] = __popc(votes);
  __syncthreads();
  int place = next + __popc(votes & ((1u << lane) - 1));
#pragma unroll
  for (int other = 0; other < SORT_THREADS / 32; ++other) {
    if (other < warp) place += of_warp[other];
    next += of_warp[other];
  }
  __syncthreads();  // The next call overwrites `of_warp`.
  return place;
}

// The most pieces that the first `matrices` matrices can have, if they have `slots` slots in all.
// A piece has up to `size` slots, and each matrix has at most `short_pieces` with fewer.
//
// A matrix's pieces start there, so that its block needs no count of any other matrix's.
__device__ __forceinline__ int most_pieces(int matrices, int slots, int size, int short_pieces) {
  return min(slots, slots / size + matrices * short_pieces);
}

// Lists the slots by matrix and then by row, without those of padding rows, and cuts them into
// `tiles` and `runs`. blockIdx.x is the matrix, which no row takes twice.
//
// adapters[row] may be null, and changes to another adapter at most `segments` times. Each list is
// as long as most_pieces() says for all `rows`.
extern "C" __global__ void __launch_bounds__(SORT_THREADS)
sort_slots(const int* __restrict__ choices, const int* __restrict__ tokens,
           const uint4* const* __restrict__ adapters, int rows, int row_slots, int tile_slots,
           int segments, Slot* sorted, Tile* __restrict__ tiles, Run* __restrict__ runs) {
  const int matrix = blockIdx.x;
  int first = 0, count = 0;
  for (int row = threadIdx.x; row < rows; row += SORT_THREADS) {
    const bool live = tokens[row] != PADDING_TOKEN;
    for (int index = 0; index < row_slots; ++index) {
      const int choice = choices[row * row_slots + index];
      first += live && choice < matrix;
      count += live && choice == matrix;
    }
  }
  first = block_sum<SORT_THREADS>(first);
  count = block_sum<SORT_THREADS>(count);

  for (int start = 0, next = first; count > 0 && start < rows; start += SORT_THREADS) {
    Slot slot{start + (int)threadIdx.x, -1};
    if (slot.row < rows && tokens[slot.row] != PADDING_TOKEN) {
      for (int index = 0; index < row_slots; ++index) {
        if (choices[slot.row * row_slots + index] == matrix) slot.index = index;
      }
    }
    const int place = take_place(slot.index >= 0, next);
    if (slot.index >= 0) sorted[place] = slot;
  }

  // The last matrix also empties the pieces that padding rows leave over.
  const int end = matrix + 1 < (int)gridDim.x ? first + count : rows * row_slots;
  const int first_tile = most_pieces(matrix, first, tile_slots, 1);
  const int tile_count = most_pieces(matrix + 1, end, tile_slots, 1) - first_tile;
  for (int tile = threadIdx.x; tile < tile_count; tile += SORT_THREADS) {
    const int before = min(count, tile * tile_slots);
    tiles[first_tile + tile] = Tile{matrix, first + before, min(tile_slots, count - before), 0};
  }
  if (segments == 0) return;

  __syncthreads();  // Below, threads read each other's part of `sorted`.
  const auto adapter_of = [&](int i) {
    return i < count ? adapters[sorted[first + i].row] : nullptr;
  };
  int next = most_pieces(matrix, first, RUN_SLOTS, segments);
  for (int start = 0; start < count; start += SORT_THREADS) {
    const int i = start + threadIdx.x;
    const uint4* adapter = adapter_of(i);
    // A run ends where the adapter changes, and at each multiple of RUN_SLOTS. So none leaves a warp.
    const bool is_cut = i % RUN_SLOTS == 0 || adapter != adapter_of(i - 1);
    const unsigned long long cuts = __ballot_sync(0xffffffffu, is_cut) | 1ull << 32;
    const int length = __ffs((unsigned)(cuts >> (threadIdx.x % 32 + 1)));
    const int place = take_place(is_cut && adapter, next);
    if (is_cut && adapter) {
      runs[place] = Run{adapter, first + i, (unsigned short)length, (unsigned short)matrix};
    }
  }
  const int end_run = most_pieces(matrix + 1, end, RUN_SLOTS, segments);
  for (int run = next + threadIdx.x; run < end_run; run += SORT_THREADS) runs[run] = Run{};
}

// out[row][slot] = the slot's inputs, padded, for sizes at which they do not start on 16 bytes in x.
// blockIdx.x is the row, and blockIdx.y the slot.
extern "C" __global__ void __launch_bounds__(ALIGN_THREADS)
align_inputs(const half_t* __restrict__ x, int x_stride, int input_stride, int inputs,
             half_t* __restrict__ out) {
  x += (size_t)blockIdx.x * x_stride + blockIdx.y * input_stride;
  out += ((size_t)blockIdx.x * gridDim.y + blockIdx.y) * padded(inputs);
  for (int i = threadIdx.x; i < padded(inputs); i += ALIGN_THREADS) out[i] = i < inputs ? x[i] : 0;
}
