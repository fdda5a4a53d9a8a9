// Paged attention. Compile with -DBF16=0 or -DBF16=1, and -DHEAD_SIZE=N for a multiple of 16.
//
//   qkv    [row][query heads, key heads, value heads][HEAD_SIZE]
//   cache  [page][KV head][keys, values][PAGE_TOKENS][HEAD_SIZE], for one layer
//   out    [row][query head][HEAD_SIZE]
#include "adapter.cuh"
#include "common.cuh"

constexpr int PAGE_ELEMENTS = PAGE_TOKENS * HEAD_SIZE;
// A row of `partials`: an unnormalised output, its largest score, and its sum of weights.
constexpr int PARTIAL_STRIDE = HEAD_SIZE + 2;
constexpr int STORE_THREADS = 512;
constexpr int MERGE_THREADS = 128;
constexpr int COPY_THREADS = 512;
constexpr int PREFILL_WARPS = 4;
// A tile of 64 keys leaves room for too few blocks on a T4, and for too few registers at 256.
constexpr int PREFILL_KEYS = __CUDA_ARCH__ >= 800 && HEAD_SIZE <= 128 ? 64 : 32;
// The steps of 16 elements of a query that stay in registers. The largest heads read the rest again
// from L1 for each tile, the more so where keys and values pass through registers too. On
// Blackwell the compiler would spill registers with 8.
constexpr int HELD_STEPS_OF_LARGE_HEADS =
    __CUDA_ARCH__ >= 1000 ? 4 : __CUDA_ARCH__ >= 800 ? 8 : 1;
constexpr int HELD_STEPS = HEAD_SIZE <= 192 ? HEAD_SIZE / 16 : HELD_STEPS_OF_LARGE_HEADS;
constexpr float LOG2_E = 1.4426950409f;

// Up to 64 rows of one sequence, against one of `splits` equal shares of the keys that they see.
// Items with no rows pad the list to the size that a graph was recorded with.
struct alignas(16) Item {
  int first_row, rows, first_position;
  int sequence;  // Its page `i` is pages[table_starts[sequence] + i].
  int split, splits, unused[2];
};

struct alignas(16) Piece {
  half_t at[8];
};

// RMS-normalises `count` heads in place. A warp takes one at a time.
__device__ __forceinline__ void normalise_heads(float* heads, int count, const float* weight,
                                                float epsilon) {
  const int at = 8 * (threadIdx.x % 32);
  const Eight w = at < HEAD_SIZE ? load8(weight + at) : Eight{};
  for (int head = threadIdx.x / 32; head < count; head += STORE_THREADS / 32) {
    Eight v = at < HEAD_SIZE ? load8(heads + head * HEAD_SIZE + at) : Eight{};
    float squares = 0.0f;
#pragma unroll
    for (int i = 0; i < 8; ++i) squares += v.at[i] * v.at[i];
    const float inverse = 1.0f / sqrtf(lane_sum<32>(squares) / HEAD_SIZE + epsilon);
#pragma unroll
    for (int i = 0; i < 8; ++i) v.at[i] *= inverse * w.at[i];
    if (at < HEAD_SIZE) store8(heads + head * HEAD_SIZE + at, v);
  }
}

// Normalises (unless the weights are null) and rotates each query and key head in place, then
// rounds them, once: the queries to `rounded_queries`, and the keys and values to the cache.
// blockIdx.x is the row. slots[row] is page · PAGE_TOKENS + offset, or -1 for a padding row.
extern "C" __global__ void __launch_bounds__(STORE_THREADS, 1)
rotate_and_store(const int* __restrict__ slots, const float* __restrict__ angles, int pairs,
                 float* qkv, half_t* __restrict__ rounded_queries, half_t* __restrict__ cache,
                 int heads, int kv_heads,
                 const uint4* const* __restrict__ adapters, const float* query_weight,
                 int query_norm_id, float query_epsilon, const float* key_weight, int key_norm_id,
                 float key_epsilon) {
  const int slot = slots[blockIdx.x];
  if (slot < 0) return;
  qkv += (size_t)blockIdx.x * (heads + 2 * kv_heads) * HEAD_SIZE;
  if (query_weight) {
    const uint4* adapter = adapters[blockIdx.x];
    query_weight = norm_weights(adapter, query_norm_id, NormWeights{query_weight, nullptr}).weight;
    key_weight = norm_weights(adapter, key_norm_id, NormWeights{key_weight, nullptr}).weight;
    normalise_heads(qkv, heads, query_weight, query_epsilon);
    normalise_heads(qkv + heads * HEAD_SIZE, kv_heads, key_weight, key_epsilon);
    __syncthreads();
  }

  const float* cosines = angles + (size_t)blockIdx.x * padded(2 * pairs);
  const float* sines = cosines + pairs;
  if (pairs % 8 == 0) {
    for (int i = 8 * threadIdx.x; i < (heads + kv_heads) * pairs; i += 8 * STORE_THREADS) {
      float* at = qkv + i / pairs * HEAD_SIZE + i % pairs;
      const Eight a = load8(at), b = load8(at + pairs);
      const Eight c = load8(cosines + i % pairs), s = load8(sines + i % pairs);
      Eight low, high;
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        low.at[j] = a.at[j] * c.at[j] - b.at[j] * s.at[j];
        high.at[j] = b.at[j] * c.at[j] + a.at[j] * s.at[j];
      }
      store8(at, low);
      store8(at + pairs, high);
    }
  } else {
    for (int i = threadIdx.x; i < (heads + kv_heads) * pairs; i += STORE_THREADS) {
      float* at = qkv + i / pairs * HEAD_SIZE + i % pairs;
      const float a = at[0], b = at[pairs];
      const float c = cosines[i % pairs], s = sines[i % pairs];
      at[0] = a * c - b * s;
      at[pairs] = b * c + a * s;
    }
  }
  __syncthreads();

  rounded_queries += (size_t)blockIdx.x * heads * HEAD_SIZE;
  for (int i = 8 * threadIdx.x; i < heads * HEAD_SIZE; i += 8 * STORE_THREADS) {
    store8(rounded_queries + i, load8(qkv + i));
  }
  cache += (size_t)(slot / PAGE_TOKENS) * kv_heads * 2 * PAGE_ELEMENTS;
  cache += slot % PAGE_TOKENS * HEAD_SIZE;
  for (int i = 8 * threadIdx.x; i < 2 * kv_heads * HEAD_SIZE; i += 8 * STORE_THREADS) {
    const int head = i / HEAD_SIZE, is_value = head >= kv_heads;
    const int plane = 2 * (head - is_value * kv_heads) + is_value;
    store8(cache + plane * PAGE_ELEMENTS + i % HEAD_SIZE, load8(qkv + heads * HEAD_SIZE + i));
  }
}

// Copies one page over another, in a pool of `pages` for each layer. blockIdx.x is the layer.
extern "C" __global__ void __launch_bounds__(COPY_THREADS, 1)
copy_page(uint4* pool, int pages, int kv_heads, int from, int to) {
  const size_t pieces = kv_heads * 2 * PAGE_ELEMENTS / 8;
  pool += (size_t)blockIdx.x * pages * pieces;
  for (size_t i = threadIdx.x; i < pieces; i += COPY_THREADS) {
    pool[to * pieces + i] = pool[from * pieces + i];
  }
}

// One spare piece a row puts the 8 rows of an ldmatrix in different banks.
template <int KEYS>
struct Tile {
  Piece rows[KEYS][HEAD_SIZE / 8 + 1];
};

// Starts copying the keys or values from `first` on into `tile`.
//
// Positions outside [begin, end) become zeros and are never read. Masking their scores would not
// do: a reused page may hold NaN there, and a weight of 0 times NaN is NaN. The table has no
// entry for a page that lies wholly outside.
template <int WARPS, int KEYS>
__device__ __forceinline__ void fetch(Tile<KEYS>& tile, const half_t* plane, size_t page_stride,
                                      const int* page_table, int first, int begin, int end) {
  constexpr int ROWS = KEYS / WARPS, ROW_PIECES = HEAD_SIZE / 8;
  static_assert(PAGE_TOKENS % ROWS == 0, "a warp's rows lie in one page");
  const int first_row = threadIdx.x / 32 * ROWS, position = first + first_row;
  const bool is_listed = position + ROWS > begin && position < end;
  const int page = is_listed ? page_table[position / PAGE_TOKENS] : 0;
  const uint4* from = (const uint4*)(plane + page * page_stride + position % PAGE_TOKENS * HEAD_SIZE);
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

// Online softmax on the tensor cores, for prefill and decode alike.
//
// The queries that share a KV head are numbered row · group + head, and each warp takes 16 of them,
// so grouped heads read their keys once. blockIdx.x is the item, and blockIdx.y the KV head and then
// the run of 16 · WARPS queries. While one of the key and value tiles is in use, the other loads.
// A `softcap` of 0 is none.
template <int WARPS, int KEYS>
__device__ __forceinline__ void attend(const Item* items, const int* table_starts, const int* pages,
                                       const half_t* q_rows, const half_t* cache, half_t* out,
                                       float* partials, int heads, int kv_heads, int window,
                                       float scale, float softcap) {
  __shared__ Tile<KEYS> keys;
  __shared__ Tile<KEYS> values;
  const Item item = items[blockIdx.x];
  const int group = heads / kv_heads, runs = gridDim.y / kv_heads, kv_head = blockIdx.y / runs;
  const int first_query = blockIdx.y % runs * 16 * WARPS;
  const int last_query = min(first_query + 16 * WARPS, item.rows * group) - 1;
  if (last_query < first_query) return;

  const int begin = max(0, item.first_position + first_query / group + 1 - window);
  const int end = item.first_position + last_query / group + 1;
  const int tiles = (end + KEYS - 1) / KEYS - begin / KEYS;
  const int start = (begin / KEYS + tiles * item.split / item.splits) * KEYS;
  const int stop = (begin / KEYS + tiles * (item.split + 1) / item.splits) * KEYS;

  const int* page_table = pages + table_starts[item.sequence];
  const size_t page_stride = (size_t)kv_heads * 2 * PAGE_ELEMENTS;
  const half_t* key_plane = cache + kv_head * 2 * PAGE_ELEMENTS;
  auto prefetch = [&](Tile<KEYS>& tile, int offset, int first) {
    if (first < stop) {
      fetch<WARPS>(tile, key_plane + offset, page_stride, page_table, first, begin, end);
    }
    close_fetch();
  };
  prefetch(keys, 0, start);
  prefetch(values, PAGE_ELEMENTS, start);

  // A lane holds parts of two queries: halves 0 and 1 are rows g and g + 8 of the fragments.
  // Those past the last query repeat it, and are not stored.
  const int lane = threadIdx.x % 32, t = lane % 4;
  const int own_query = first_query + threadIdx.x / 32 * 16 + lane / 4;
  const unsigned* queries[2];
  int position[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = min(own_query + 8 * half, last_query), row = query / group;
    position[half] = item.first_position + row;
    const size_t head = (size_t)(item.first_row + row) * heads + kv_head * group + query % group;
    queries[half] = (const unsigned*)(q_rows + head * HEAD_SIZE) + t;
  }
  auto load_queries = [&](int k) {
    return uint4{queries[0][8 * k], queries[1][8 * k], queries[0][8 * k + 4], queries[1][8 * k + 4]};
  };
  uint4 held[HELD_STEPS];
#pragma unroll
  for (int k = 0; k < HELD_STEPS; ++k) held[k] = load_queries(k);

  // Scores are kept in powers of 2. `total` is this lane's part of the sum of weights.
  const float score_scale = LOG2_E * (softcap > 0.0f ? softcap : scale);
  const float tanh_scale = 2.0f * LOG2_E * scale / softcap;
  float o[HEAD_SIZE / 8][4] = {}, total[2] = {};
  float largest[2] = {NEGATIVE_INFINITY, NEGATIVE_INFINITY};
  for (int first = start; first < stop; first += KEYS) {
    float s[KEYS / 8][4] = {};
    await_older_fetch();
#pragma unroll
    for (int k = 0; k < HEAD_SIZE / 16; ++k) {
      const uint4 q = k < HELD_STEPS ? held[k % HELD_STEPS] : load_queries(k);
#pragma unroll
      for (int n = 0; n < KEYS / 16; ++n) {
        unsigned b[4];
        ptx::ldmatrix_x4(b, &keys.rows[16 * n + lane / 16 * 8 + lane % 8][2 * k + lane / 8 % 2]);
        mma(s[2 * n], q.x, q.y, q.z, q.w, b[0], b[1]);
        mma(s[2 * n + 1], q.x, q.y, q.z, q.w, b[2], b[3]);
      }
    }
    __syncthreads();
    prefetch(keys, 0, first + KEYS);

    if (softcap > 0.0f) {
#pragma unroll
      for (int i = 0; i < KEYS / 2; ++i) {
        // tanh(u) = 1 - 2 / (1 + e²ᵘ)
        float& score = s[i / 4][i % 4];
        score = 1.0f - __fdividef(2.0f, 1.0f + ptx::ex2(score * tanh_scale));
      }
    }
    unsigned p[KEYS / 8][2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      // A key is visible if its distance back from the query, as an unsigned, is below the window.
      const int distance = position[half] - first - 2 * t;
      float peak = largest[half];
#pragma unroll
      for (int n = 0; n < KEYS / 8; ++n) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          float& score = s[n][2 * half + i];
          const bool visible = (unsigned)(distance - 8 * n - i) < (unsigned)window;
          score = visible ? score * score_scale : NEGATIVE_INFINITY;
          peak = fmaxf(peak, score);
        }
      }
      peak = fmaxf(peak, exchange(peak, 1));
      peak = fmaxf(peak, exchange(peak, 2));
      // Until a query has seen a key, -∞ minus -∞ must not make a NaN.
      const float shift = peak == NEGATIVE_INFINITY ? 0.0f : peak;
      const float decay = ptx::ex2(largest[half] - shift);
      largest[half] = peak;
      total[half] *= decay;
#pragma unroll
      for (int n = 0; n < KEYS / 8; ++n) {
        const float low = ptx::ex2(s[n][2 * half] - shift);
        const float high = ptx::ex2(s[n][2 * half + 1] - shift);
        total[half] += low + high;
        p[n][half] = pack_in_range(low, high);
      }
#pragma unroll
      for (int n = 0; n < HEAD_SIZE / 8; ++n) {
        o[n][2 * half] *= decay;
        o[n][2 * half + 1] *= decay;
      }
    }

    await_older_fetch();
#pragma unroll
    for (int k = 0; k < KEYS / 16; ++k) {
#pragma unroll
      for (int n = 0; n < HEAD_SIZE / 16; ++n) {
        unsigned b[4];
        ptx::ldmatrix_x4_trans(b, &values.rows[16 * k + lane % 16][2 * n + lane / 16]);
        mma(o[2 * n], p[2 * k][0], p[2 * k][1], p[2 * k + 1][0], p[2 * k + 1][1], b[0], b[1]);
        mma(o[2 * n + 1], p[2 * k][0], p[2 * k][1], p[2 * k + 1][0], p[2 * k + 1][1], b[2], b[3]);
      }
    }
    __syncthreads();
    prefetch(values, PAGE_ELEMENTS, first + KEYS);
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) total[half] = lane_sum<4>(total[half]);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = own_query + 8 * half, head = kv_head * group + query % group;
    if (query > last_query) continue;
    if (WARPS == 1 && item.splits > 1) {
      float2* to = (float2*)(partials + ((size_t)blockIdx.x * heads + head) * PARTIAL_STRIDE);
#pragma unroll
      for (int n = 0; n < HEAD_SIZE / 8; ++n) {
        to[4 * n + t] = float2{o[n][2 * half], o[n][2 * half + 1]};
      }
      if (t == 0) to[HEAD_SIZE / 2] = float2{largest[half], total[half]};
    } else {
      const size_t row = item.first_row + query / group;
      unsigned* to = (unsigned*)(out + (row * heads + head) * HEAD_SIZE);
      const float inverse = 1.0f / total[half];
#pragma unroll
      for (int n = 0; n < HEAD_SIZE / 8; ++n) {
        to[4 * n + t] = pack(o[n][2 * half] * inverse, o[n][2 * half + 1] * inverse);
      }
    }
  }
}

// Items of several rows, never split. The grid is [items, heads].
extern "C" __global__ void __launch_bounds__(32 * PREFILL_WARPS)
attend_prefill(const Item* __restrict__ items, const int* __restrict__ table_starts,
               const int* __restrict__ pages, const half_t* q_rows,
               const half_t* __restrict__ cache, half_t* out, int heads, int kv_heads, int window,
               float scale, float softcap) {
  attend<PREFILL_WARPS, PREFILL_KEYS>(items, table_starts, pages, q_rows, cache, out, nullptr,
                                      heads, kv_heads, window, scale, softcap);
}

// Items of one row. A block is one warp that streams pages at its own pace, and the host splits
// long sequences until there are enough of them. The grid is [items, kv_heads · ⌈group / 16⌉].
// A split item writes partials[item][head] in place of `out`.
extern "C" __global__ void __launch_bounds__(32)
attend_decode(const Item* __restrict__ items, const int* __restrict__ table_starts,
              const int* __restrict__ pages, const half_t* q_rows, const half_t* __restrict__ cache,
              half_t* out, float* partials, int heads, int kv_heads, int window, float scale,
              float softcap) {
  attend<1, PAGE_TOKENS>(items, table_starts, pages, q_rows, cache, out, partials, heads, kv_heads,
                         window, scale, softcap);
}

// Joins the splits of one row and head, in order. The grid is [merges, heads].
// merges[i] is the first item of a split sequence, or -1 for padding.
extern "C" __global__ void __launch_bounds__(MERGE_THREADS, 1)
merge_splits(const int* __restrict__ merges, const Item* __restrict__ items,
             const float* __restrict__ partials, half_t* __restrict__ out) {
  const int first = merges[blockIdx.x], heads = gridDim.y, column = 2 * threadIdx.x;
  if (first < 0 || column >= HEAD_SIZE) return;
  const Item item = items[first];
  partials += ((size_t)first * heads + blockIdx.y) * PARTIAL_STRIDE;
  const int stride = heads * PARTIAL_STRIDE;

  float largest = NEGATIVE_INFINITY;
#pragma unroll 8
  for (int split = 0; split < item.splits; ++split) {
    largest = fmaxf(largest, partials[split * stride + HEAD_SIZE]);
  }
  float total = 0.0f, low = 0.0f, high = 0.0f;
#pragma unroll 8
  for (int split = 0; split < item.splits; ++split) {
    const float2 state = *(const float2*)(partials + split * stride + HEAD_SIZE);
    const float2 part = *(const float2*)(partials + split * stride + column);
    const float weight = ptx::ex2(state.x - largest);
    total += weight * state.y;
    low += weight * part.x;
    high += weight * part.y;
  }
  const size_t head = (size_t)item.first_row * heads + blockIdx.y;
  *(unsigned*)(out + head * HEAD_SIZE + column) = pack(low / total, high / total);
}
