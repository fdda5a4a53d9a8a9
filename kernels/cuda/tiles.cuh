// Where a block finds the inputs and outputs of its share of a product.
#pragma once
#include "common.cuh"

struct alignas(8) Slot {
  // `index` is its place among its row's slots.
  int row, index;
};

// Neighbours in the sorted slots that take one matrix.
struct alignas(16) Tile {
  int matrix, first, count, unused;
};

// The inputs and outputs of a tile's or a run's slots. Inputs start on 16 bytes, and `inputs` counts
// their padding. Outputs start anywhere, and have no padding between them.
struct Operands {
  // If it is null, the slots are the rows from `first_row` on.
  const Slot* slots;
  int count;
  const half_t* x;
  int x_stride, input_stride, inputs;
  Output y;
  int y_stride, outputs;
  int first_row = 0;
  // Whether `x` is a copy that has just these slots' inputs, a row for each.
  bool is_gathered = false;

  // Past the last slot it gives the last, whose results the caller must drop.
  __device__ __forceinline__ Slot slot(int i) const {
    return slots ? slots[min(i, count - 1)] : Slot{first_row + min(i, count - 1), 0};
  }

  __device__ __forceinline__ const half_t* x_of(int i) const {
    const Slot own = is_gathered ? Slot{min(i, count - 1), 0} : slot(i);
    return x + (size_t)own.row * x_stride + own.index * input_stride;
  }

  __device__ __forceinline__ size_t y_of(int i) const {
    const Slot own = slot(i);
    return (size_t)own.row * y_stride + own.index * outputs;
  }
};

// y[slot] = W x[slot] + bias, with the matrix of the slot's tile. kernels/src/cuda/tiles.rs has the
// same fields.
struct TiledProduct {
  // Both are null in a dense product, whose tiles are runs of `tile_slots` out of `rows` rows.
  const Tile* tiles;
  const Slot* sorted;
  const half_t* x;
  void* y;
  // It may be null. Each matrix's is padded to a multiple of 8.
  const float* biases;
  int rows, tile_slots;
  int x_stride, input_stride, inputs;
  // If so, `x` has `tile_slots` rows for each tile.
  int is_gathered;
  int y_full, y_stride, outputs;
  int tile_count;

  __device__ __forceinline__ Tile tile(int index) const {
    const int first = index * tile_slots;
    return tiles ? tiles[index] : Tile{0, first, min(tile_slots, rows - first), 0};
  }

  // `tile` is tile(index).
  __device__ __forceinline__ Operands operands(const Tile& tile, int index) const {
    const Slot* slots = sorted ? sorted + tile.first : nullptr;
    const half_t* own = is_gathered ? x + (size_t)index * tile_slots * x_stride : x;
    return Operands{slots, tile.count, own, x_stride, input_stride, inputs,
                    Output{y, y_full}, y_stride, outputs, tile.first, is_gathered != 0};
  }

  __device__ __forceinline__ float bias(const Tile& tile, int output) const {
    return biases ? biases[(size_t)tile.matrix * padded(outputs) + output] : 0.0f;
  }
};

// The first `count` of the eight elements from `at` on, which need no alignment, and then zeros.
__device__ __forceinline__ Eight load_up_to_eight(Output from, size_t at, int count) {
  if (count >= 8 && at % 8 == 0) return from.load_eight(at);
  Eight v;
#pragma unroll
  for (int i = 0; i < 8; ++i) v.at[i] = i < count ? from.load(at + i) : 0.0f;
  return v;
}

__device__ __forceinline__ void store_up_to_eight(Output to, size_t at, int count, const Eight& v) {
  if (count >= 8 && at % 8 == 0) return to.store_eight(at, v);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (i < count) to.store(at + i, v.at[i]);
  }
}
