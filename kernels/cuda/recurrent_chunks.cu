// The recurrence of prompts, on the tensor cores, in chunks of one span each. Compile with
// -DBF16=0, and the shape that recurrent.cuh lists.
//
// Let S be the state before a chunk, and γᵢⱼ the product of the decays of its tokens j + 1 to i.
// With a row of K, Q, V and U for each token,
//
//   U   = T · strength · (V − from_start · K S)   what each token writes
//   out = from_start · Q S + A U                  Aᵢⱼ = γᵢⱼ qᵢ·kⱼ, for j ≤ i
//   S   ← from_start[last] · S + Kᵀ · to_end · U
//
// where T is the inverse of I + L, and Lᵢⱼ = strengthᵢ γᵢⱼ kᵢ·kⱼ for j < i. Mamba-2 has no T and
// no K S. All that does not depend on S is prepared first, for every chunk at once.
//
// Operands are f16 whatever the model's format, since it has three more bits than bf16. None can
// overflow: keys and queries are unit vectors, which bounds A and T by 1, and each column of S and
// V is scaled. Decays are only ever multiplied, so however fast they are, nothing divides 0 by 0.
#include "recurrent.cuh"

static_assert(!BF16, "operands are f16");
constexpr int CHUNK = 16;
constexpr int PREPARE_THREADS = CHUNK * CHUNK;
constexpr int SCAN_WARPS = 4;
constexpr int KEY_STEPS = (KEY_SIZE + 15) / 16;

// One token of one key head, as unit vectors that are padded with zeros.
struct alignas(16) Directions {
  half_t key[16 * KEY_STEPS], query[16 * KEY_STEPS];
};

// One token of one value head. `strength` includes the length of its key.
struct alignas(16) Factors {
  float from_start, to_end, strength, query_length;
};

// The same, with its rows of T and A.
struct alignas(16) Mixing {
  Factors factors;
  half_t t[CHUNK], a[CHUNK];
};

// Makes one token's key or query a unit vector, in f32 and in f16, and returns its length. Sixteen
// lanes share the work. With a null `from`, it fills `full` with zeros.
__device__ __forceinline__ float to_unit(const float* from, float* full, half_t* rounded) {
  float own[KEY_STEPS], squares = 0.0f;
#pragma unroll
  for (int step = 0; step < KEY_STEPS; ++step) {
    const int at = 16 * step + threadIdx.x % 16;
    own[step] = from && at < KEY_SIZE ? from[at] : 0.0f;
    squares += own[step] * own[step];
  }
  const float inverse = inverse_length(lane_sum<16>(squares));
#pragma unroll
  for (int step = 0; step < KEY_STEPS; ++step) {
    const int at = 16 * step + threadIdx.x % 16;
    full[at] = own[step] * inverse;
    if (from) rounded[at] = to_half(full[at]);
  }
  return 1.0f / inverse;
}

__device__ __forceinline__ float dot(float4 a, float4 b) {
  return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}

// Fills directions[row][key head] and mixings[row][value head], in f32 arithmetic.
// The grid is [spans, KEY_HEADS].
extern "C" __global__ void __launch_bounds__(PREPARE_THREADS, 1)
prepare_chunks(const Span* __restrict__ spans, const float* a, const float* b, int x_stride,
               const float* a_log, const float* dt_bias, float shortest_step, float longest_step,
               const float* __restrict__ queries, const float* __restrict__ keys,
               Directions* __restrict__ directions, Mixing* __restrict__ mixings) {
  // One spare element a row puts the rows in different banks.
  __shared__ float4 k[CHUNK][4 * KEY_STEPS + 1];
  __shared__ float4 q[CHUNK][4 * KEY_STEPS + 1];
  __shared__ float2 lengths[CHUNK];
  __shared__ float key_products[CHUNK][CHUNK];
  __shared__ float query_products[CHUNK][CHUNK];
  const Span span = spans[blockIdx.x];
  const int token = threadIdx.x / CHUNK, j = threadIdx.x % CHUNK;

  const size_t row = span.first_row + token, start = row * CHANNEL_STRIDE + blockIdx.y * KEY_SIZE;
  Directions* own = directions + row * KEY_HEADS + blockIdx.y;
  const bool is_live = token < span.rows;
  const float key_length = to_unit(is_live ? keys + start : nullptr, (float*)k[token], own->key);
  const float query_length =
      to_unit(is_live ? queries + start : nullptr, (float*)q[token], own->query);
  // The delta rule does normalise them.
  const float2 unit_lengths{1.0f, 1.0f / sqrtf(KEY_SIZE)};
  if (j == 0) lengths[token] = b ? unit_lengths : float2{key_length, query_length};
  __syncthreads();

  float key_product = 0.0f, query_product = 0.0f;
#pragma unroll 4
  for (int at = 0; at < 4 * KEY_STEPS; ++at) {
    key_product += dot(k[token][at], k[j][at]);
    query_product += dot(q[token][at], k[j][at]);
  }
  key_products[token][j] = key_product;
  query_products[token][j] = query_product;
  __syncthreads();

  // Now sixteen lanes take a value head. Each has token j's gates, and column j of T and A.
  const GateInputs gate_inputs{a, b, x_stride, a_log, dt_bias, shortest_step, longest_step};
#pragma unroll 1
  for (int pair = threadIdx.x / 32; 2 * pair < GROUP_HEADS; pair += PREPARE_THREADS / 32) {
    const int member = 2 * pair + token % 2, head = blockIdx.y * GROUP_HEADS + member;
    const int rows = member < GROUP_HEADS ? span.rows : 0;
    const Gates gates = j < rows ? gate_inputs.of(span.first_row + j, head) : Gates{1.0f, 0.0f};
    Mixing* mixing = mixings + (size_t)span.first_row * VALUE_HEADS + head;
    // Forward substitution needs no decays: every path from j to i collects the same γᵢⱼ.
    float solved[CHUNK], from_start = 1.0f, decay_from_j = 1.0f;
#pragma unroll
    for (int i = 0; i < CHUNK; ++i) {
      const float decay = __shfl_sync(0xffffffffu, gates.decay, i, CHUNK);
      const float strength = __shfl_sync(0xffffffffu, gates.strength, i, CHUNK);
      float sum = 0.0f;
#pragma unroll
      for (int m = 0; m < i; ++m) sum += key_products[i][m] * solved[m];
      solved[i] = i == j ? 1.0f : b ? -strength * sum : 0.0f;
      from_start *= i <= j ? decay : 1.0f;
      decay_from_j *= i > j ? decay : 1.0f;
      if (i < rows) {
        mixing[i * VALUE_HEADS].t[j] = to_half(decay_from_j * solved[i]);
        mixing[i * VALUE_HEADS].a[j] = to_half(i >= j ? decay_from_j * query_products[i][j] : 0.0f);
      }
    }
    if (j < rows) {
      mixing[j * VALUE_HEADS].factors =
          Factors{from_start, decay_from_j, gates.strength * lengths[j].x, lengths[j].y};
    }
  }
}

// A chunk in shared memory. An odd number of 16 bytes a row puts an ldmatrix in different banks.
struct Stage {
  struct {
    Directions of;
    uint4 spare;
  } directions[CHUNK];
  Mixing mixings[CHUNK];
};

// Starts copying `rows` rows into `to`. Those after them become zeros, which change no state.
template <typename Row, typename Padded>
__device__ __forceinline__ void fetch_rows(Padded* to, const Row* from, int stride, int rows) {
  constexpr int PIECES = sizeof(Row) / sizeof(uint4), THREADS = 32 * SCAN_WARPS;
#pragma unroll
  for (int pass = 0; pass < (CHUNK * PIECES + THREADS - 1) / THREADS; ++pass) {
    const int i = THREADS * pass + threadIdx.x, row = i / PIECES;
    if (row >= CHUNK) break;
    const uint4* source = (const uint4*)(from + min(row, rows - 1) * stride) + i % PIECES;
    uint4* target = (uint4*)(to + row) + i % PIECES;
#if __CUDA_ARCH__ >= 800
    ptx::cp_async_16(target, source, row < rows ? 16 : 0);
#else
    *target = row < rows ? *source : uint4{0, 0, 0, 0};
#endif
  }
}

// Waits until every thread's copies have arrived.
__device__ __forceinline__ void await_rows() {
#if __CUDA_ARCH__ >= 800
  ptx::cp_async_commit();
  ptx::cp_async_wait<0>();
#endif
  __syncthreads();
}

// A warp holds its strip transposed, so that one product's result is the next one's left operand.
// A `Tile` is such a result, of [16 columns, 16 tokens or keys]. Lane (g, t) has in at[n][e] the
// column 2g + e / 2, and the token or key 8n + 2t + e % 2.
struct Tile {
  float at[2][4];

  __device__ __forceinline__ uint4 rounded() const {
    return uint4{pack_in_range(at[0][0], at[0][1]), pack_in_range(at[0][2], at[0][3]),
                 pack_in_range(at[1][0], at[1][1]), pack_in_range(at[1][2], at[1][3])};
  }

  __device__ __forceinline__ void add_scaled(float factor, const Tile& other) {
#pragma unroll
    for (int i = 0; i < 8; ++i) at[i / 4][i % 4] += factor * other.at[i / 4][i % 4];
  }

  __device__ __forceinline__ void add_product(uint4 left, const unsigned (&right)[4]) {
    mma(at[0], left.x, left.y, left.z, left.w, right[0], right[1]);
    mma(at[1], left.x, left.y, left.z, left.w, right[2], right[3]);
  }

  // Adds left · Mᵀ. Each lane points at its part of the 16×16 matrix M.
  __device__ __forceinline__ void add_product_with_rows(uint4 left, const half_t* own_part) {
    unsigned right[4];
    ptx::ldmatrix_x4(right, own_part);
    add_product(left, right);
  }

  // Calls visit(element, which of the lane's two columns, token or key).
  template <typename Visit>
  __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      visit(at[i / 4][i % 4], i / 2 % 2, i / 4 * 8 + (int)threadIdx.x % 4 * 2 + i % 2);
    }
  }
};

// A strip of the state, each of whose columns is in units of its own.
struct Strip {
  Tile tiles[KEY_STEPS];
  float unit[2];

  // Changes the units so that the largest element of each column, here and in `written`, is between
  // 64 and 128. An element of U sums 16 terms of at most 128 · (1 + √256), so f16 holds it.
  __device__ __forceinline__ void rescale(Tile& written) {
    float largest[2] = {}, ratio[2], inverse[2];
    auto note = [&](float& value, int c, int) { largest[c] = fmaxf(largest[c], fabsf(value)); };
#pragma unroll
    for (int k = 0; k < KEY_STEPS; ++k) tiles[k].for_each(note);
    largest[0] *= unit[0], largest[1] *= unit[1];
    written.for_each(note);
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      largest[c] = fmaxf(largest[c], exchange(largest[c], 1));
      largest[c] = fmaxf(largest[c], exchange(largest[c], 2));
      // A power of two rounds nothing. The floor keeps the ratio finite for a column of zeros.
      const float next = __uint_as_float(__float_as_uint(fmaxf(largest[c], 1e-16f)) & 0x7f800000u);
      inverse[c] = 64.0f / next;
      ratio[c] = unit[c] * inverse[c];
      unit[c] = next / 64.0f;
    }
#pragma unroll
    for (int k = 0; k < KEY_STEPS; ++k) {
      tiles[k].for_each([&](float& value, int c, int) { value *= ratio[c]; });
    }
    written.for_each([&](float& value, int c, int) { value *= inverse[c]; });
  }

  // Takes in a chunk of `rows` tokens with the values `v`, and returns qᵀS after each of them.
  __device__ __forceinline__ Tile advance(const Stage& stage, int rows, bool is_delta, Tile v) {
    auto factors = [&](int token) { return stage.mixings[token].factors; };
    Tile written = v, recalled{}, out{};
    written.for_each([&](float& value, int, int token) { value *= factors(token).strength; });
    rescale(written);

    const int lane = threadIdx.x % 32, row = lane / 16 * 8 + lane % 8, part = lane / 8 % 2 * 8;
    const Directions& directions = stage.directions[row].of;
#pragma unroll
    for (int k = 0; k < KEY_STEPS; ++k) {
      const uint4 state = tiles[k].rounded();
      if (is_delta) recalled.add_product_with_rows(state, directions.key + 16 * k + part);
      out.add_product_with_rows(state, directions.query + 16 * k + part);
    }
    if (is_delta) {
      recalled.for_each([&](float& value, int, int token) {
        value *= -factors(token).strength * factors(token).from_start;
      });
      recalled.add_scaled(1.0f, written);
      written = Tile{};
      written.add_product_with_rows(recalled.rounded(), stage.mixings[row].t + part);
    }
    out.for_each([&](float& value, int, int token) { value *= factors(token).from_start; });
    out.add_product_with_rows(written.rounded(), stage.mixings[row].a + part);
    out.for_each(
        [&](float& value, int c, int token) { value *= unit[c] * factors(token).query_length; });

    written.for_each([&](float& value, int, int token) { value *= factors(token).to_end; });
    const uint4 kept = written.rounded();
    const float decay = factors(rows - 1).from_start;
#pragma unroll
    for (int k = 0; k < KEY_STEPS; ++k) {
      unsigned keys[4];
      ptx::ldmatrix_x4_trans(keys, stage.directions[lane % 16].of.key + 16 * k + lane / 16 * 8);
      tiles[k].for_each([&](float& value, int, int) { value *= decay; });
      tiles[k].add_product(kept, keys);
    }
    return out;
  }

  // Calls visit(element, which of the lane's two columns, its index in the strip's cell).
  template <typename Visit>
  __device__ __forceinline__ void for_each_stored(Visit visit) {
#pragma unroll
    for (int k = 0; k < KEY_STEPS; ++k) {
      tiles[k].for_each([&](float& value, int c, int key) {
        const int at = (16 * k + key) * STRIP_COLUMNS + threadIdx.x % 32 / 4 * 2 + c;
        if (KEY_SIZE % 16 == 0 || 16 * k + key < KEY_SIZE) visit(value, c, at);
      });
    }
  }
};

// Runs the chunks of a sequence in turn, and fetches each while the one before it is in use. The
// warps of a block take strips of one head. The grid is [spans, VALUE_HEADS · HEAD_BLOCKS], in
// which a sequence's first span does all its work.
extern "C" __global__ void __launch_bounds__(32 * SCAN_WARPS, 1)
scan_chunks(const Span* __restrict__ spans, float* pool, const int* __restrict__ pages,
            int page_floats, int page_cells, int first_cell, int is_delta,
            const Directions* __restrict__ directions, const Mixing* __restrict__ mixings,
            const float* __restrict__ skips, float* values) {
  constexpr int HEAD_BLOCKS = (HEAD_STRIPS + SCAN_WARPS - 1) / SCAN_WARPS;
  __shared__ Stage stages[2];
  Span next = spans[blockIdx.x];
  if (!next.starts_sequence()) return;
  const States states{pool, pages, page_floats, page_cells, first_cell};
  const int head = blockIdx.y / HEAD_BLOCKS, chunks = next.sequence_spans;
  const int head_strip = blockIdx.y % HEAD_BLOCKS * SCAN_WARPS + threadIdx.x / 32;
  const int cell = head * HEAD_STRIPS + head_strip;
  const int column = head_strip * STRIP_COLUMNS + threadIdx.x % 32 / 4 * 2;
  // A warp past the head's last strip only helps to fetch.
  const bool has_strip = head_strip < HEAD_STRIPS;
  const float skip = skips ? skips[head] : 0.0f;
  values += head * VALUE_SIZE + column;

  Tile next_values{};
  auto fetch = [&](Stage& stage) {
    const size_t row = next.first_row;
    fetch_rows(stage.directions, directions + row * KEY_HEADS + head / GROUP_HEADS, KEY_HEADS,
               next.rows);
    fetch_rows(stage.mixings, mixings + row * VALUE_HEADS + head, VALUE_HEADS, next.rows);
    next_values.for_each([&](float& value, int c, int token) {
      const bool exists = token < next.rows && column + c < VALUE_SIZE;
      value = exists ? values[(row + token) * CHANNEL_STRIDE + c] : 0.0f;
    });
  };
  fetch(stages[0]);
  Strip strip{{}, {1.0f, 1.0f}};
  if (has_strip && next.initial >= 0) {
    const float* from = states.cell(next.initial, cell);
    strip.for_each_stored([&](float& value, int, int at) { value = from[at]; });
  }

#pragma unroll 1
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const Span span = next;
    const Tile v = next_values;
    // Past this barrier, no warp still reads the other stage.
    await_rows();
    if (chunk + 1 < chunks) {
      next = spans[blockIdx.x + chunk + 1];
      fetch(stages[(chunk + 1) % 2]);
    }
    if (!has_strip) continue;

    Tile out = strip.advance(stages[chunk % 2], span.rows, is_delta, v);
    out.add_scaled(skip, v);
    out.for_each([&](float& value, int c, int token) {
      if (token < span.rows && column + c < VALUE_SIZE) {
        values[(size_t)(span.first_row + token) * CHANNEL_STRIDE + c] = value;
      }
    });
    if (span.save >= 0) {
      float* to = states.cell(span.save, cell);
      strip.for_each_stored([&](float& value, int c, int at) { to[at] = value * strip.unit[c]; });
    }
  }
}
