// Reads memory as fast as the device can, to measure its bandwidth.
#pragma once
#include "ptx.cuh"

constexpr int PROBE_THREADS = 256;

// Each block reads 4 · PROBE_THREADS words.
extern "C" __global__ void __launch_bounds__(PROBE_THREADS)
read_memory(const uint4* words, unsigned* sink) {
  words += (size_t)blockIdx.x * 4 * PROBE_THREADS + threadIdx.x;
  unsigned folded = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint4 v = ptx::ld_stream(words + i * PROBE_THREADS);
    folded |= v.x | v.y | v.z | v.w;
  }
  // No word is zero, but the compiler cannot know that and so keeps the loads.
  if (folded == 0) *sink = 1;
}
