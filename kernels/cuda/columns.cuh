// Moves a shard's logits between its buffer and the packed rows that NCCL carries.
#pragma once

constexpr int COLUMN_THREADS = 256;

// to[row][column] = from[row][column], with a block for each row (x) and each run of columns (y).
// Strides count floats, and nothing needs to be aligned.
extern "C" __global__ void __launch_bounds__(COLUMN_THREADS)
copy_columns(const float* from, int from_stride, float* to, int to_stride, int columns) {
  const int column = blockIdx.y * COLUMN_THREADS + threadIdx.x;
  if (column >= columns) return;
  to[(size_t)blockIdx.x * to_stride + column] = from[(size_t)blockIdx.x * from_stride + column];
}
