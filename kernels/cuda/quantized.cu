// The kernels for quantised weights. Compile with -DBF16=0 or 1, and -DCODE=INT4, INT8, E4M3 or
// TABLE. Groups, scales and zero points are known only at run time, so a model needs few programs.
#include "embed.cuh"
#include "quantized_gemm.cuh"
#include "strips.cuh"

// `embed`, from a quantised table.
extern "C" __global__ void __launch_bounds__(ROW_THREADS)
embed_quantized(const int* __restrict__ tokens, const float* const* __restrict__ patches,
                int table_rows, const Strips table, float scale, void* out_data, int out_full,
                int width) {
  const auto read = [&](int token, int at) {
    const int lane = token % STRIP_OUTPUTS / 4 * 4 + at % CHUNK_COLUMNS / 8;
    Share share{};
    table.fetch(share, table.strip(0, token / STRIP_OUTPUTS), at / CHUNK_COLUMNS, lane);
    Eight row{};
    table.for_each_output(share, [&](int i, const Eight& weights) {
#pragma unroll
      for (int column = 0; column < 8; ++column) {
        // A padding code need not stand for zero.
        if (i == token % 4 && at + column < width) row.at[column] = weights.at[column];
      }
    });
    return row;
  };
  embed_row(tokens, patches, table_rows, scale, Output{out_data, out_full}, width, read);
}

// Writes the strips from `first_strip` on in 16 bits, row-major, for cuBLASLt. `columns` counts the
// padding to a multiple of 8. blockIdx.x picks a run of chunks, one for each warp, and blockIdx.y
// the strip.
extern "C" __global__ void __launch_bounds__(ROW_THREADS)
dequantize(const Strips weights, int first_strip, int columns, half_t* __restrict__ out) {
  const int chunk = (blockIdx.x * ROW_THREADS + threadIdx.x) / 32, lane = threadIdx.x % 32;
  const int column = CHUNK_COLUMNS * chunk + 8 * (lane % 4);
  if (column >= columns) return;
  Share share{};
  weights.fetch(share, weights.strip(0, first_strip + blockIdx.y), chunk, lane);
  out += (size_t)(STRIP_OUTPUTS * blockIdx.y + lane / 4 * 4) * columns + column;
  weights.for_each_output(share, [&](int i, const Eight& values) {
    store8(out + (size_t)i * columns, values);
  });
}

// out[tile][slot][column] = x[slot][orders[matrix of the tile][column]], or 0 where that is negative.
// `columns` is a multiple of 8. blockIdx.x is the row of `out`, and blockIdx.y picks a run of columns.
extern "C" __global__ void __launch_bounds__(ROW_THREADS)
gather_inputs(const TiledProduct product, const int* __restrict__ orders, int columns,
              half_t* __restrict__ out) {
  const int index = blockIdx.x / product.tile_slots, slot = blockIdx.x % product.tile_slots;
  const int column = 8 * (blockIdx.y * ROW_THREADS + threadIdx.x);
  const Tile tile = product.tile(index);
  if (slot >= tile.count || column >= columns) return;
  const half_t* x = product.operands(tile, index).x_of(slot);
  const int4* order = (const int4*)(orders + (size_t)tile.matrix * columns + column);
  const auto pair = [&](int low, int high) {
    return (low < 0 ? 0u : x[low]) | (high < 0 ? 0u : x[high]) << 16;
  };
  const int4 a = order[0], b = order[1];
  *(uint4*)(out + (size_t)blockIdx.x * columns + column) =
      uint4{pair(a.x, a.y), pair(a.z, a.w), pair(b.x, b.y), pair(b.z, b.w)};
}
