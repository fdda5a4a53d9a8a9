// Moving tiles of keys and values from the cache into shared memory, and from there into registers.
#pragma once
#include "attention_fp8.cuh"

struct alignas(16) Piece {
  half_t at[8];
};

constexpr int ROW_PIECES = ROW_ELEMENTS / 8;

// An odd number of pieces to a row puts the 8 rows of an ldmatrix in different banks.
template <int KEYS>
struct Tile {
  Piece rows[KEYS][ROW_PIECES | 1];
#if FP8
  // A tile of keys has the values' scales too, because the softmax needs them.
  Piece scales[PLANES][KEYS / 8];
#endif
};

// Starts copying a piece, or zeros if it is not wanted.
__device__ __forceinline__ void fetch_piece(Piece* to, const uint4* from, bool wanted) {
#if __CUDA_ARCH__ >= 800
  ptx::cp_async_16(to, from, wanted ? 16 : 0);
#else
  *(uint4*)to = wanted ? *from : uint4{0, 0, 0, 0};
#endif
}

// Starts copying the keys or values from `first` on into `tile`.
//
// Positions outside [begin, end) become zeros and are never read. Masking their scores would not
// do: a reused page may hold NaN there, and a weight of 0 times NaN is NaN. The table has no
// entry for a page that lies wholly outside.
template <int WARPS, int KEYS>
__device__ __forceinline__ void fetch(Tile<KEYS>& tile, const half_t* plane, int page_stride,
                                      const int* page_table, int first, int begin, int end) {
  constexpr int ROWS = KEYS / WARPS;
  static_assert(PAGE_TOKENS % ROWS == 0, "a warp's rows lie in one page");
  const int first_row = threadIdx.x / 32 * ROWS, position = first + first_row;
  const bool is_listed = position + ROWS > begin && position < end;
  const int page = is_listed ? page_table[position / PAGE_TOKENS] : 0;
  const uint4* from =
      (const uint4*)(plane + (size_t)page * page_stride + position % PAGE_TOKENS * ROW_ELEMENTS);
#pragma unroll
  for (int pass = 0; pass < (ROWS * ROW_PIECES + 31) / 32; ++pass) {
    const int i = 32 * pass + threadIdx.x % 32, row = i / ROW_PIECES;
    if (ROWS * ROW_PIECES % 32 != 0 && row >= ROWS) break;
    const bool wanted = position + row >= begin && position + row < end;
    fetch_piece(&tile.rows[first_row + row][i % ROW_PIECES], from + i, wanted);
  }
}

// The same for the scales of `head`. They come 8 at a time, so some may lie outside.
template <int KEYS>
__device__ __forceinline__ void fetch_scales(Tile<KEYS>& tile, const half_t* head, int page_stride,
                                             const int* page_table, int first, int begin, int end) {
#if FP8
  const int plane = threadIdx.x / (KEYS / 8), piece = threadIdx.x % (KEYS / 8);
  if (plane >= PLANES) return;
  const int position = first + 8 * piece;
  const bool wanted = position + 8 > begin && position < end;
  const int page = wanted ? page_table[position / PAGE_TOKENS] : 0;
  const half_t* from = head + (size_t)page * page_stride + FIRST_SCALE + plane * PAGE_TOKENS;
  fetch_piece(&tile.scales[plane][piece], (const uint4*)(from + position % PAGE_TOKENS), wanted);
#endif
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

template <int KEYS>
__device__ __forceinline__ Scales<KEYS> load_scales(const Tile<KEYS>& tile, int plane) {
  Scales<KEYS> scales = {};
#if FP8
#pragma unroll
  for (int n = 0; n < KEYS / 8; ++n) {
    scales.pairs[n] = ((const unsigned*)&tile.scales[plane][n])[threadIdx.x % 4];
  }
#endif
  return scales;
}

// The elements from 16 · `step` on of 16 keys, as mma's `b` for the first 8 keys and for the last.
template <int KEYS>
__device__ __forceinline__ void load_keys(unsigned (&b)[4], const Tile<KEYS>& tile, int first_row,
                                          int step, bool are_codes) {
  const int lane = threadIdx.x % 32;
  if (are_codes) {
    unsigned codes[2];
    ptx::ldmatrix_x2(codes, &tile.rows[first_row + lane % 16][step]);
    b[0] = widen_even_codes(codes[0]), b[1] = widen_odd_codes(codes[0]);
    b[2] = widen_even_codes(codes[1]), b[3] = widen_odd_codes(codes[1]);
  } else {
    const int piece = 2 * step - CODES / 16 + lane / 8 % 2;
    ptx::ldmatrix_x4(b, &tile.rows[first_row + lane / 16 * 8 + lane % 8][piece]);
  }
}

// The same of 16 values, for the first 8 of those elements and for the last.
template <int KEYS>
__device__ __forceinline__ void load_values(unsigned (&b)[4], const Tile<KEYS>& tile, int first_row,
                                            int step) {
  const int lane = threadIdx.x % 32;
  if constexpr (FP8) {
    unsigned codes[2];
    ptx::ldmatrix_x2_trans(codes, &tile.rows[first_row + lane % 16][step]);
    b[0] = widen_even_codes(codes[0]), b[1] = widen_even_codes(codes[1]);
    b[2] = widen_odd_codes(codes[0]), b[3] = widen_odd_codes(codes[1]);
  } else {
    ptx::ldmatrix_x4_trans(b, &tile.rows[first_row + lane % 16][2 * step + lane / 16]);
  }
}
