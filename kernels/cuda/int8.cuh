// Base weights in int8: W[output][input] = scales[output] · weights[output][input].
//
// Activations stay in 16 bits. A row of `weights` is padded with zeros to a multiple of 16 bytes.
// `outputs` counts the padding to a multiple of 8, whose weights, scales and biases are zero.
#pragma once
#include "common.cuh"
#include "rows.cuh"
#include "widen.cuh"

constexpr int INT8_WARPS = 8;
// A block's share of y. A tile of the tensor cores is 16 outputs of 8 rows.
constexpr int INT8_OUTPUT_TILES = 2;
constexpr int INT8_ROW_TILES = 4;
// The inputs that a warp takes at once: 16 for each of four lanes.
constexpr int INT8_STEP = 64;

// W[output][at … at + 7]
__device__ __forceinline__ Eight dequantize8(const signed char* weights, const float* scales,
                                             int inputs, int output, int at) {
  const uint2 bytes = *(const uint2*)(weights + output * int8_stride(inputs) + at);
  Eight v = unpack8(widen8(bytes.x, bytes.y));
#pragma unroll
  for (int i = 0; i < 8; ++i) v.at[i] *= scales[output];
  return v;
}

// `embed`, from an int8 table.
extern "C" __global__ void __launch_bounds__(ROW_THREADS)
embed_int8(const int* __restrict__ tokens, const float* const* __restrict__ patches, int table_rows,
           const signed char* __restrict__ weights, const float* __restrict__ scales, float scale,
           void* out_data, int out_full, int width) {
  embed_row(tokens, patches, table_rows, scale, Output{out_data, out_full}, width,
            [&](int token, int at) { return dequantize8(weights, scales, width, token, at); });
}

// out[blockIdx.x] = W[first_output + blockIdx.x] in 16 bits, for cuBLASLt.
// blockIdx.y picks a run of 8 · ROW_THREADS inputs.
extern "C" __global__ void __launch_bounds__(ROW_THREADS)
dequantize(const signed char* __restrict__ weights, const float* __restrict__ scales, int inputs,
           int first_output, half_t* __restrict__ out) {
  const int at = 8 * (blockIdx.y * ROW_THREADS + threadIdx.x);
  if (at >= inputs) return;
  store8(out + (size_t)blockIdx.x * padded(inputs) + at,
         dequantize8(weights, scales, inputs, first_output + blockIdx.x, at));
}

// y[row] = W x[row] + bias, for so few rows that reading W is the cost. `bias` may be null.
//
// blockIdx.x picks a run of rows, and blockIdx.y a run of outputs. The warps share out the inputs,
// and their sums are added in order. The integers go to the tensor cores unscaled, so no weight is
// rounded a second time, and the sums, which outgrow f16, are scaled while they are still f32.
extern "C" __global__ void __launch_bounds__(32 * INT8_WARPS, 2)
multiply_int8(const signed char* __restrict__ weights, const float* __restrict__ scales,
              const float* __restrict__ bias, int outputs, const half_t* __restrict__ x,
              int x_stride, int rows, void* y_data, int y_full, int y_stride) {
  constexpr int OUTPUTS = 16 * INT8_OUTPUT_TILES, ROUND = INT8_WARPS * INT8_STEP;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
  const int first_row = 8 * INT8_ROW_TILES * blockIdx.x, first_output = OUTPUTS * blockIdx.y;
  const size_t stride = int8_stride(x_stride);
  weights += (first_output + g) * stride;
  x += (size_t)(first_row + g) * x_stride;
  rows -= first_row;

  // Lane (g, t) holds 16 neighbouring inputs of every eighth output and row from g on. That is not
  // the fragments' order of inputs, but a sum needs only that W's and x's agree.
  uint4 next[2 * INT8_OUTPUT_TILES];
  auto fetch = [&](int k) {
#pragma unroll
    for (int i = 0; i < 2 * INT8_OUTPUT_TILES; ++i) {
      const bool inside = k < x_stride && first_output + 8 * i < outputs;
      next[i] = weights_if(inside, (const uint4*)(weights + 8 * i * stride + k));
    }
  };
  float c[INT8_ROW_TILES][INT8_OUTPUT_TILES][4] = {};
  fetch(INT8_STEP * warp + 16 * t);
  for (int first = INT8_STEP * warp; first < x_stride; first += ROUND) {
    const int k = first + 16 * t;
    uint4 w[2 * INT8_OUTPUT_TILES];
#pragma unroll
    for (int i = 0; i < 2 * INT8_OUTPUT_TILES; ++i) w[i] = next[i];
    // The next weights travel while these are used.
    fetch(k + ROUND);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      uint4 a[2 * INT8_OUTPUT_TILES], b[INT8_ROW_TILES];
#pragma unroll
      for (int n = 0; n < INT8_ROW_TILES; ++n) {
        const bool inside = 8 * n + g < rows && k + 8 * half < x_stride;
        b[n] = inputs_if(inside, x + 8 * n * x_stride + k + 8 * half);
      }
#pragma unroll
      for (int i = 0; i < 2 * INT8_OUTPUT_TILES; ++i) {
        a[i] = half ? widen8(w[i].z, w[i].w) : widen8(w[i].x, w[i].y);
      }
#pragma unroll
      for (int n = 0; n < INT8_ROW_TILES; ++n) {
        if (8 * n >= rows) break;
#pragma unroll
        for (int m = 0; m < INT8_OUTPUT_TILES; ++m) {
          const uint4 top = a[2 * m], bottom = a[2 * m + 1];
          mma(c[n][m], top.x, bottom.x, top.y, bottom.y, b[n].x, b[n].y);
          mma(c[n][m], top.z, bottom.z, top.w, bottom.w, b[n].z, b[n].w);
        }
      }
    }
  }

  // The 4 spare words put the rows that a fragment writes in different banks.
  __shared__ float sums[INT8_WARPS][8][OUTPUTS + 4];
  static_assert(INT8_WARPS == 8 && OUTPUTS == 32, "a warp finishes a row, and a lane an output");
  const Output y{y_data, y_full};
  const int output = first_output + lane;
#pragma unroll
  for (int n = 0; n < INT8_ROW_TILES; ++n) {
    if (8 * n >= rows) break;
#pragma unroll
    for (int m = 0; m < INT8_OUTPUT_TILES; ++m) {
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[warp][2 * t + i % 2][16 * m + 8 * (i / 2) + g] = c[n][m][i];
    }
    __syncthreads();
    if (8 * n + warp < rows && output < outputs) {
      float sum = 0.0f;
#pragma unroll
      for (int other = 0; other < INT8_WARPS; ++other) sum += sums[other][warp][lane];
      y.store((size_t)(first_row + 8 * n + warp) * y_stride + output,
              scales[output] * sum + (bias ? bias[output] : 0.0f));
    }
    __syncthreads();  // The next tile overwrites `sums`.
  }
}
