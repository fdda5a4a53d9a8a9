// Choosing each row's experts, and adding up their outputs. blockIdx.x is the row.
#pragma once
#include "slots.cuh"

constexpr int MAX_EXPERTS = 1024;
constexpr int COMBINE_THREADS = 128;

// Orders scores, with the lower index first where they tie. NaN has its place too, and none is 0.
__device__ __forceinline__ unsigned long long merit(float score, int index) {
  const unsigned bits = __float_as_uint(score), ordered = bits >> 31 ? ~bits : bits | 0x80000000u;
  return (unsigned long long)ordered << 32 | (MAX_EXPERTS - index);
}

// Takes the experts of all but the `kept` best groups out of the choice. A lane takes whole groups.
__device__ __forceinline__ void keep_best_groups(float* scores, int experts, int groups, int kept) {
  __shared__ float group_scores[MAX_EXPERTS / 2];
  const int size = experts / groups;
  __syncwarp();
  for (int group = threadIdx.x; group < groups; group += 32) {
    float best = NEGATIVE_INFINITY, second = NEGATIVE_INFINITY;
    for (int i = 0; i < size; ++i) {
      const float score = scores[group * size + i];
      second = fmaxf(second, fminf(best, score));
      best = fmaxf(best, score);
    }
    group_scores[group] = best + second;
  }
  __syncwarp();
  for (int group = threadIdx.x; group < groups; group += 32) {
    int better = 0;
    for (int other = 0; other < groups; ++other) {
      better += merit(group_scores[other], other) > merit(group_scores[group], group);
    }
    if (better < kept) continue;
    for (int i = 0; i < size; ++i) scores[group * size + i] = NEGATIVE_INFINITY;
  }
  __syncwarp();
}

// The `top_k` best experts, one to each of the first lanes. Lane l looks at experts l, l + 32, …
__device__ __forceinline__ int choose_best(const float* scores, int experts, int top_k) {
  static_assert(MAX_EXPERTS <= 32 * 32, "a word has a bit for each of a lane's experts");
  const int lane = threadIdx.x;
  unsigned taken = 0;
  int own = 0;
  for (int slot = 0; slot < top_k; ++slot) {
    unsigned long long best = 0;
    for (int expert = lane; expert < experts; expert += 32) {
      if (!(taken >> expert / 32 & 1)) best = max(best, merit(scores[expert], expert));
    }
#pragma unroll
    for (int mask = 16; mask > 0; mask /= 2) best = max(best, exchange(best, mask));
    const int expert = MAX_EXPERTS - (int)(unsigned)best;
    if (expert % 32 == lane) taken |= 1u << expert / 32;
    if (slot == lane) own = expert;
  }
  return own;
}

// choices[row] and weights[row], each of `top_k`, from logits[row]. A block is one warp.
//
// Scores are a softmax, or else sigmoids. `choice_bias` counts for the choice alone. It may be null,
// and so may `expert_scales`.
extern "C" __global__ void __launch_bounds__(32)
route(const float* __restrict__ logits, int experts, int top_k, int softmax,
      const float* __restrict__ choice_bias, int groups, int kept_groups, int renormalize,
      float scale, const float* __restrict__ expert_scales, int* __restrict__ choices,
      float* __restrict__ weights) {
  __shared__ float scores[MAX_EXPERTS];
  const int lane = threadIdx.x;
  logits += (size_t)blockIdx.x * padded(experts);
  float largest = NEGATIVE_INFINITY, total = 0.0f;
  if (softmax) {
    for (int i = lane; i < experts; i += 32) largest = fmaxf(largest, logits[i]);
#pragma unroll
    for (int mask = 16; mask > 0; mask /= 2) largest = fmaxf(largest, exchange(largest, mask));
    for (int i = lane; i < experts; i += 32) total += expf(logits[i] - largest);
    total = lane_sum<32>(total);
  }
  const auto score = [&](int i) {
    return softmax ? expf(logits[i] - largest) / total : 1.0f / (1.0f + expf(-logits[i]));
  };
  for (int i = lane; i < experts; i += 32) {
    scores[i] = score(i) + (choice_bias ? choice_bias[i] : 0.0f);
  }
  if (kept_groups < groups) keep_best_groups(scores, experts, groups, kept_groups);

  const int expert = choose_best(scores, experts, top_k);
  float weight = lane < top_k ? score(expert) : 0.0f;
  if (renormalize) weight /= lane_sum<32>(weight) + 1e-20f;
  if (lane >= top_k) return;
  const size_t slot = (size_t)blockIdx.x * top_k + lane;
  choices[slot] = expert;
  weights[slot] = weight * scale * (expert_scales ? expert_scales[expert] : 1.0f);
}

// out[row] = Σ weights[row][slot] · x[row][slot], where a slot of x is `width` wide.
// blockIdx.y picks a run of 8 · COMBINE_THREADS columns.
extern "C" __global__ void __launch_bounds__(COMBINE_THREADS)
combine(const float* __restrict__ weights, int slots, float* x_data, void* out_data, int out_full,
        int width) {
  const int column = 8 * (blockIdx.y * COMBINE_THREADS + threadIdx.x);
  if (column >= width) return;
  const Output x{x_data, true}, out{out_data, out_full};
  const size_t start = (size_t)blockIdx.x * padded(slots * width) + column;
  Eight sum = {};
#pragma unroll 4
  for (int slot = 0; slot < slots; ++slot) {
    const Eight v = load_up_to_eight(x, start + slot * width, width - column);
    const float weight = weights[(size_t)blockIdx.x * slots + slot];
#pragma unroll
    for (int i = 0; i < 8; ++i) sum.at[i] += weight * v.at[i];
  }
  // The row's padding must be zero, though a weight may be NaN, or an earlier step may have left one.
#pragma unroll
  for (int i = 0; i < 8; ++i) sum.at[i] = column + i < width ? sum.at[i] : 0.0f;
  out.store_eight((size_t)blockIdx.x * padded(width) + column, sum);
}
