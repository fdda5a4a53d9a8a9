// How attention's data lie in memory.
//
// A key has KEY_SIZE elements, and a value VALUE_SIZE. In the cache and in scratch space they are
// padded to KEY_WIDTH and VALUE_WIDTH, which fit the tiles, and a key's padding is zero. Latent
// attention has one KV head with keys alone: a latent, which is the value too, and a rotated part.
//
//   queries  [row][head][KEY_WIDTH]
//   cache    [KV head][keys, values][PAGE_TOKENS][KEY_WIDTH], for one layer in one page
//   out      [row][head][VALUE_SIZE]
//
// With FP8, the first VALUE_WIDTH elements of each row in the cache are codes of a byte each. A
// latent's rotated part follows that padding, in the queries too, and stays in 16 bits. Each KV
// head ends with its scales, as [keys, values][PAGE_TOKENS].
//
// kernels/src/cuda/attention/tiling.rs repeats what the host needs to know of this.
#pragma once
#include "common.cuh"

constexpr bool IS_LATENT = KEY_SIZE > VALUE_SIZE;
// One warp has no registers for the outputs of the largest heads, so several take a slice each.
constexpr int SLICES = KEY_SIZE > 256 ? 4 : 1;
constexpr int WIDTH_STEP = 16 * SLICES;
constexpr int VALUE_WIDTH = (VALUE_SIZE + WIDTH_STEP - 1) / WIDTH_STEP * WIDTH_STEP;
constexpr int CODES = FP8 ? VALUE_WIDTH : 0;
constexpr int ROPE_START = FP8 ? VALUE_WIDTH : VALUE_SIZE;
constexpr int KEY_WIDTH =
    (ROPE_START + KEY_SIZE - VALUE_SIZE + WIDTH_STEP - 1) / WIDTH_STEP * WIDTH_STEP;
// The cache is addressed in 16-bit elements, each of which may be two codes.
constexpr int ROW_ELEMENTS = KEY_WIDTH - CODES / 2;
// A plane is one KV head's keys in one page, or its values.
constexpr int PLANES = IS_LATENT ? 1 : 2;
constexpr int PLANE_ELEMENTS = PAGE_TOKENS * ROW_ELEMENTS;
constexpr int FIRST_SCALE = PLANES * PLANE_ELEMENTS;
constexpr int HEAD_ELEMENTS = FIRST_SCALE + (FP8 ? 2 * PAGE_TOKENS : 0);
constexpr int STORE_THREADS = 512;

// Where the first KV head's key lies for `slot`, which is page · PAGE_TOKENS + offset.
__device__ __forceinline__ half_t* key_in_slot(half_t* cache, int page_stride, int slot) {
  return cache + (size_t)(slot / PAGE_TOKENS) * page_stride + slot % PAGE_TOKENS * ROW_ELEMENTS;
}

// Where that key's scale lies. Its value's is PAGE_TOKENS further on.
__device__ __forceinline__ half_t* scale_in_slot(half_t* cache, int page_stride, int slot) {
  return cache + (size_t)(slot / PAGE_TOKENS) * page_stride + FIRST_SCALE + slot % PAGE_TOKENS;
}
