// Sampling, as kernels/src/sampling.rs defines it. One block takes one row of logits.
//
// Nothing is sorted. top_k, top_p and typical_p each come down to a threshold, which a search finds
// 4 bits at a time. Every sum has a fixed order, so a seed always gives the same token.
#pragma once
#include "common.cuh"

// One warp for each bin of a search.
constexpr int BINS = 16;
constexpr int SAMPLE_THREADS = 32 * BINS;
constexpr int NO_CHOICE = 0x7fffffff;
constexpr float LARGEST_FLOAT = 3.402823466e38f;
constexpr float SMALLEST_NORMAL_FLOAT = 1.175494351e-38f;

enum Choice { GREEDY, DRAW, GIVEN };
enum Filter { TOP_K, TOP_P, TYPICAL_P };

struct SampleRow {
  int vocabulary, choice, given;
  float temperature;
  // min_p, as the least (logit - largest) / temperature that is kept.
  float least_exponent;
  int top_k;
  float top_p, typical_p, uniform;
  int first_adjustment, adjustments;
  // Where the row's mask starts, or -1 for none. It covers the whole vocabulary.
  int first_allowed;
  // How many of the likeliest tokens to report, or -1 for no log-probabilities at all.
  int logprobs;
  // Where the row's results start: the chosen token, its rank, then the likeliest.
  int first_result;
};

struct Adjustment {
  int token;
  float bias, repetition, penalty;
  // The kernel keeps the logit here while the adjusted one stands in its place.
  float raw;
};

struct Scored {
  int token;
  float value;
};

// One row. A token whose bit in `allowed` is clear reads as -∞, so the raw logit survives.
struct Logits {
  const float* values;
  int count;
  const unsigned* allowed;

  // The mask from `token`'s bit on, up to the end of its word.
  __device__ __forceinline__ unsigned bits(int token) const {
    return allowed ? allowed[token / 32] >> token % 32 : ~0u;
  }

  __device__ __forceinline__ float at(int token) const {
    const float value = values[token];
    return bits(token) & 1 ? value : NEGATIVE_INFINITY;
  }

  // Calls visit(token, logit) for this thread's share, with several loads in flight.
  template <typename Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
    constexpr int BATCH = 4, SPAN = 4 * SAMPLE_THREADS;
    for (int first = 4 * threadIdx.x; first < count; first += BATCH * SPAN) {
      float4 loaded[BATCH] = {};
      unsigned masks[BATCH] = {};
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        if (first + i * SPAN < count) {
          loaded[i] = *(const float4*)(values + first + i * SPAN);
          masks[i] = bits(first + i * SPAN);
        }
      }
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        const float four[4] = {loaded[i].x, loaded[i].y, loaded[i].z, loaded[i].w};
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const int token = first + i * SPAN + j;
          if (token < count) visit(token, masks[i] >> j & 1 ? four[j] : NEGATIVE_INFINITY);
        }
      }
    }
  }
};

// The larger value comes first, and the lower id among equals.
__device__ __forceinline__ bool precedes(Scored a, Scored b) {
  return a.value > b.value || (a.value == b.value && a.token < b.token);
}

// Every thread gets the first of all threads' candidates.
__device__ __forceinline__ Scored block_first(Scored best) {
  __shared__ Scored of_warp[BINS];
#pragma unroll
  for (int mask = 16; mask > 0; mask /= 2) {
    const Scored other{exchange(best.token, mask), exchange(best.value, mask)};
    if (precedes(other, best)) best = other;
  }
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = best;
  __syncthreads();
  for (int warp = 0; warp < BINS; ++warp) {
    if (precedes(of_warp[warp], best)) best = of_warp[warp];
  }
  __syncthreads();
  return best;
}

// The likeliest token that comes after `previous`.
__device__ __forceinline__ Scored next_likeliest(Logits logits, Scored previous) {
  Scored best{NO_CHOICE, NEGATIVE_INFINITY};
  logits.for_each([&](int token, float logit) {
    const Scored candidate{token, logit};
    if (precedes(previous, candidate) && precedes(candidate, best)) best = candidate;
  });
  return block_first(best);
}

// An unsigned that orders as the floats do. Adding zero makes -0 equal to +0.
__device__ __forceinline__ unsigned order_key(float logit) {
  const unsigned bits = __float_as_uint(logit + 0.0f);
  return bits & 0x80000000u ? ~bits : bits | 0x80000000u;
}

// The tokens that a draw may still pick, and their weights.
struct Candidates {
  float largest, temperature, least_exponent;
  // The weighted mean of logit - largest, from which typical_p measures.
  float centre;
  // Thresholds on the two keys.
  unsigned least_likelihood, least_typicality;

  // The nearer the centre, the larger.
  __device__ __forceinline__ unsigned typicality(float logit) const {
    return ~__float_as_uint(fabsf(logit - largest - centre));
  }

  // 0 for a token that has been dropped, and above 0 for any other, however unlikely.
  __device__ __forceinline__ float weight(float logit) const {
    if (order_key(logit) < least_likelihood || typicality(logit) < least_typicality) return 0.0f;
    const float exponent = (logit - largest) / temperature;
    return exponent >= least_exponent ? fmaxf(expf(exponent), SMALLEST_NORMAL_FLOAT) : 0.0f;
  }
};

// Walks through ever finer bins to the one where a running sum reaches a goal.
struct Search {
  // The goal is `count` plus `share` of the first round's total.
  double count, share;
  // Whether the sum must exceed the goal, or only meet it.
  bool exceed;
  double before;

  // Each lane gives its part of its warp's bin. Every thread gets the bin, or -1 if all are empty.
  // Should rounding leave the goal just out of reach, that is the last bin with anything in it.
  __device__ __forceinline__ int narrow(double part) {
    __shared__ double bins[BINS];
    part = lane_sum<32>(part);
    if (threadIdx.x % 32 == 0) bins[threadIdx.x / 32] = part;
    __syncthreads();
    if (share != 0.0) {
      double total = 0.0;
      for (int bin = 0; bin < BINS; ++bin) total += bins[bin];
      count += share * total;
      share = 0.0;
    }
    int found = -1;
    double running = before;
    for (int bin = 0; bin < BINS; ++bin) {
      if (bins[bin] == 0.0) continue;
      found = bin;
      before = running;
      running += bins[bin];
      if (exceed ? running > count : running >= count) break;
    }
    __syncthreads();
    return found;
  }
};

// The key of the candidate, largest key first, at which `search` reaches its goal.
__device__ __forceinline__ unsigned find_threshold(Logits logits, const Candidates& candidates,
                                                   Search search, int filter) {
  // A column for each thread, so that there are neither atomics nor bank conflicts.
  __shared__ float histogram[BINS][SAMPLE_THREADS];
  // The search runs over inverted keys, so that bin 0 holds the largest.
  unsigned prefix = 0;
#pragma unroll 1
  for (int shift = 28; shift >= 0; shift -= 4) {
    for (int bin = 0; bin < BINS; ++bin) histogram[bin][threadIdx.x] = 0.0f;
    logits.for_each([&](int, float logit) {
      const unsigned key = filter == TYPICAL_P ? candidates.typicality(logit) : order_key(logit);
      const unsigned bin = (~key ^ prefix) >> shift;
      if (bin >= BINS) return;
      const float weight = candidates.weight(logit);
      histogram[bin][threadIdx.x] += filter == TOP_K && weight > 0.0f ? 1.0f : weight;
    });
    __syncthreads();
    double part = 0.0;
    for (int i = threadIdx.x % 32; i < SAMPLE_THREADS; i += 32) {
      part += histogram[threadIdx.x / 32][i];
    }
    prefix |= (unsigned)max(search.narrow(part), 0) << shift;
  }
  return ~prefix;
}

__device__ __forceinline__ float find_centre(Logits logits, const Candidates& candidates) {
  float total = 0.0f, moment = 0.0f;
  logits.for_each([&](int, float logit) {
    const float weight = candidates.weight(logit);
    total += weight;
    if (weight > 0.0f) moment += weight * (logit - candidates.largest);
  });
  const double block_total = block_sum<SAMPLE_THREADS>((double)total);
  return (float)(block_sum<SAMPLE_THREADS>((double)moment) / block_total);
}

// The first token, in id order, at which the running weight exceeds `uniform` times the total.
__device__ __forceinline__ int draw(Logits logits, const SampleRow& row, float largest) {
  Candidates candidates{largest, row.temperature, row.least_exponent, 0.0f, 0, 0};
#pragma unroll 1
  for (int filter = TOP_K; filter <= TYPICAL_P; ++filter) {
    const float share = filter == TOP_K ? 0.0f : filter == TOP_P ? row.top_p : row.typical_p;
    if (filter == TOP_K ? row.top_k == 0 : share >= 1.0f) continue;
    if (filter == TYPICAL_P) candidates.centre = find_centre(logits, candidates);
    const Search search{filter == TOP_K ? row.top_k : 0.0, share, false, 0.0};
    const unsigned threshold = find_threshold(logits, candidates, search, filter);
    if (filter == TYPICAL_P) {
      candidates.least_typicality = threshold;
    } else {
      candidates.least_likelihood = threshold;
    }
  }

  Search search{0.0, row.uniform, true, 0.0};
  int begin = 0, end = logits.count;
  while (end - begin > 1) {
    constexpr int BATCH = 8;
    const int span = (end - begin + BINS - 1) / BINS, own = begin + threadIdx.x / 32 * span;
    const int own_end = min(own + span, end);
    double part = 0.0;
    for (int first = own + threadIdx.x % 32; first < own_end; first += 32 * BATCH) {
      float loaded[BATCH], sum = 0.0f;
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        loaded[i] = first + 32 * i < own_end ? logits.at(first + 32 * i) : NEGATIVE_INFINITY;
      }
#pragma unroll
      for (int i = 0; i < BATCH; ++i) sum += candidates.weight(loaded[i]);
      part += sum;
    }
    const int bin = search.narrow(part);
    if (bin < 0) return NO_CHOICE;
    begin += bin * span;
    end = min(begin + span, end);
  }
  return begin;
}

// A row's first result is the chosen token, or NO_CHOICE, with its log-probability. The second has
// its rank in place of a token. A `softcap` of 0 is none.
extern "C" __global__ void __launch_bounds__(SAMPLE_THREADS, 1)
sample(const SampleRow* __restrict__ rows, Adjustment* adjustments,
       const unsigned* __restrict__ masks, float* logits, int stride, float softcap,
       Scored* __restrict__ results) {
  const SampleRow row = rows[blockIdx.x];
  logits += (size_t)blockIdx.x * stride;
  const Logits raw{logits, row.vocabulary, nullptr};
  adjustments += row.first_adjustment;
  results += row.first_result;
  const Scored before_all{-1, -NEGATIVE_INFINITY};

  // A logit that is not finite stands in as +∞, so one pass both checks the row and finds its peak.
  Scored best{NO_CHOICE, NEGATIVE_INFINITY};
  raw.for_each([&](int token, float logit) {
    if (softcap > 0.0f) logits[token] = logit = softcap * tanhf(logit / softcap);
    const float value = fabsf(logit) <= LARGEST_FLOAT ? logit : before_all.value;
    if (value > best.value) best = Scored{token, value};
  });
  best = block_first(best);
  if (best.value > LARGEST_FLOAT) {
    if (threadIdx.x == 0) results[0] = Scored{NO_CHOICE, 0.0f};
    return;
  }

  const float raw_largest = best.value;
  float log_total = 0.0f;
  if (row.logprobs >= 0) {
    float part = 0.0f;
    raw.for_each([&](int, float logit) { part += expf(logit - raw_largest); });
    log_total = (float)log(block_sum<SAMPLE_THREADS>((double)part));
    Scored likely = best;
    for (int i = 0; i < row.logprobs; ++i) {
      if (i > 0) likely = next_likeliest(raw, likely);
      if (threadIdx.x == 0) {
        results[2 + i] = Scored{likely.token, likely.value - raw_largest - log_total};
      }
    }
  }

  int token = row.given;
  if (row.choice != GIVEN) {
    for (int i = threadIdx.x; i < row.adjustments; i += SAMPLE_THREADS) {
      Adjustment& adjustment = adjustments[i];
      adjustment.raw = logits[adjustment.token];
      const float biased = adjustment.raw + adjustment.bias;
      // A fused multiply-add would round differently from the CPU, and could break a tie.
      const float repeated = biased > 0.0f ? fminf(biased / adjustment.repetition, LARGEST_FLOAT)
                                           : __fmul_rn(biased, adjustment.repetition);
      logits[adjustment.token] = repeated - adjustment.penalty;
    }
    __syncthreads();
    const unsigned* allowed = row.first_allowed < 0 ? nullptr : masks + row.first_allowed;
    const Logits adjusted{logits, row.vocabulary, allowed};
    if (row.adjustments > 0 || allowed) best = next_likeliest(adjusted, before_all);
    token = best.value == NEGATIVE_INFINITY ? NO_CHOICE : best.token;
    if (token != NO_CHOICE && row.choice == DRAW) token = draw(adjusted, row, best.value);

    for (int i = threadIdx.x; i < row.adjustments; i += SAMPLE_THREADS) {
      logits[adjustments[i].token] = adjustments[i].raw;
    }
    __syncthreads();
  }
  float logprob = 0.0f;
  int rank = 0;
  if (token != NO_CHOICE && row.logprobs >= 0) {
    const float chosen = logits[token];
    logprob = chosen - raw_largest - log_total;
    if (chosen < raw_largest) {
      raw.for_each([&](int, float logit) { rank += logit > chosen; });
    }
    rank = 1 + block_sum<SAMPLE_THREADS>(rank);
  }
  if (threadIdx.x == 0) {
    results[0] = Scored{token, logprob};
    results[1] = Scored{rank, 0.0f};
  }
}
