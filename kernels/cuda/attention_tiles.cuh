// Bringing tiles of keys and values from the cache into shared memory.
#pragma once
#include "attention_layout.cuh"

struct alignas(16) Piece {
  half_t at[8];
};

// One spare piece a row puts the 8 rows of an ldmatrix in different banks.
template <int KEYS>
struct Tile {
  Piece rows[KEYS][KEY_WIDTH / 8 + 1];
};

// Starts copying the keys or values from `first` on into `tile`.
//
// Positions outside [begin, end) become zeros and are never read. Masking their scores would not
// do: a reused page may hold NaN there, and a weight of 0 times NaN is NaN. The table has no
// entry for a page that lies wholly outside.
template <int WARPS, int KEYS>
__device__ __forceinline__ void fetch(Tile<KEYS>& tile, const half_t* plane, int page_stride,
                                      const int* page_table, int first, int begin, int end) {
  constexpr int ROWS = KEYS / WARPS, ROW_PIECES = KEY_WIDTH / 8;
  static_assert(PAGE_TOKENS % ROWS == 0, "a warp's rows lie in one page");
  const int first_row = threadIdx.x / 32 * ROWS, position = first + first_row;
  const bool is_listed = position + ROWS > begin && position < end;
  const int page = is_listed ? page_table[position / PAGE_TOKENS] : 0;
  const uint4* from =
      (const uint4*)(plane + (size_t)page * page_stride + position % PAGE_TOKENS * KEY_WIDTH);
#pragma unroll
  for (int pass = 0; pass < (ROWS * ROW_PIECES + 31) / 32; ++pass) {
    const int i = 32 * pass + threadIdx.x % 32, row = i / ROW_PIECES;
    if (ROWS * ROW_PIECES % 32 != 0 && row >= ROWS) break;
    const bool wanted = position + row >= begin && position + row < end;
    Piece* to = &tile.rows[first_row + row][i % ROW_PIECES];
#if __CUDA_ARCH__ >= 800
    ptx::cp_async_16(to, from + i, wanted ? 16 : 0);
#else
    *(uint4*)to = wanted ? from[i] : uint4{0, 0, 0, 0};
#endif
  }
}

// Closes the copies started since the last call into one group, even if there were none.
__device__ __forceinline__ void close_fetch() {
#if __CUDA_ARCH__ >= 800
  ptx::cp_async_commit();
#endif
}

// Waits until every thread's groups but the latest have arrived.
__device__ __forceinline__ void await_older_fetch() {
#if __CUDA_ARCH__ >= 800
  ptx::cp_async_wait<1>();
#endif
  __syncthreads();
}
