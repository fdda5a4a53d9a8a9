// What comes before latent attention: storing the new latents, and putting the queries together.
#pragma once
#include "adapter.cuh"
#include "attention_fp8.cuh"

constexpr int RANK = VALUE_SIZE;
constexpr int ROPE = KEY_SIZE - VALUE_SIZE;
static_assert(RANK <= STORE_THREADS, "a thread takes one element of the latent");

__device__ __forceinline__ float to_float(float value) { return value; }

// Element `i` of `x` once it is rotated, or 0 outside it. Its partner is its neighbour if
// `is_interleaved`, and else half of ROPE away.
template <typename T>
__device__ __forceinline__ float rotated(const T* x, int i, const float* angles,
                                         int is_interleaved) {
  if (i < 0 || i >= ROPE) return 0.0f;
  const int pair = is_interleaved ? i / 2 : i % (ROPE / 2);
  const int low = is_interleaved ? 2 * pair : pair, high = low + (is_interleaved ? 1 : ROPE / 2);
  const float a = to_float(x[low]), b = to_float(x[high]);
  const float c = angles[pair], s = angles[ROPE / 2 + pair];
  return i == low ? a * c - b * s : b * c + a * s;
}

// Caches each row's normalised latent and rotated key, and writes each head's query to match: its
// absorbed part, and then the last ROPE elements of its `head_size` in `unrotated`, rotated.
// blockIdx.x is the row, and slots[row] is -1 for a padding row.
extern "C" __global__ void __launch_bounds__(STORE_THREADS, 1)
rotate_and_store(const int* __restrict__ slots, const uint4* const* __restrict__ adapters,
                 const float* __restrict__ angles, int is_interleaved, const float* __restrict__ kv,
                 const half_t* __restrict__ absorbed, const half_t* __restrict__ unrotated,
                 int head_size, half_t* __restrict__ queries, half_t* __restrict__ cache,
                 int page_stride, int heads, const float* weight, int norm_id, float epsilon) {
  const size_t row = blockIdx.x;
  const int slot = slots[row];
  if (slot < 0) return;
  angles += row * padded(ROPE);
  kv += row * padded(KEY_SIZE);
  half_t* scale = scale_in_slot(cache, page_stride, slot);
  cache = key_in_slot(cache, page_stride, slot);

  const float own = threadIdx.x < RANK ? kv[threadIdx.x] : 0.0f;
  const float inverse = 1.0f / sqrtf(block_sum<STORE_THREADS>(own * own) / RANK + epsilon);
  weight = norm_weights(adapters[row], norm_id, NormWeights{weight, nullptr}).weight;
  if (FP8 && threadIdx.x < 32) {
    store_codes(cache, scale, [&](int i) { return kv[i] * inverse * weight[i]; });
  }
  for (int i = CODES + threadIdx.x; i < KEY_WIDTH; i += STORE_THREADS) {
    cache[i - CODES / 2] =
        to_half(i < RANK ? own * inverse * weight[i]
                         : rotated(kv + RANK, i - ROPE_START, angles, is_interleaved));
  }

  absorbed += row * padded(heads * RANK);
  unrotated += row * padded(heads * head_size) + head_size - ROPE;
  queries += row * heads * KEY_WIDTH;
  // A rank that keeps each head aligned is copied 16 bytes at a time.
  constexpr int COPIED = RANK % 8 == 0 ? RANK : 0, REST = KEY_WIDTH - COPIED;
  for (int i = 8 * threadIdx.x; i < heads * COPIED; i += 8 * STORE_THREADS) {
    *(uint4*)(queries + i / RANK * KEY_WIDTH + i % RANK) = *(const uint4*)(absorbed + i);
  }
  for (int i = threadIdx.x; i < heads * REST; i += STORE_THREADS) {
    const int head = i / REST, at = COPIED + i % REST;
    const half_t* query = unrotated + head * head_size;
    queries[head * KEY_WIDTH + at] =
        at < RANK ? absorbed[head * RANK + at]
                  : to_half(rotated(query, at - ROPE_START, angles, is_interleaved));
  }
}
