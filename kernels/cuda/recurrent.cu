// The recurrent layers, but for the recurrence of prompts. Compile with -DBF16=0 or -DBF16=1, and
// the shape that recurrent.cuh lists.
#include "adapter.cuh"
#include "recurrent.cuh"

constexpr int CONV_THREADS = 256;
constexpr int BLOCK_WARPS = 4;
// The blocks of `scan_tokens` on one multiprocessor, so that some load while others compute.
constexpr int SCAN_BLOCKS = KEY_SIZE <= 128 ? 3 : 1;
// The earlier inputs that the convolution reads. A cell holds [HISTORY, CELL_CHANNELS] of them.
constexpr int HISTORY = CONV_WIDTH - 1;
constexpr int CELL_CHANNELS = CELL_ROWS / (HISTORY > 0 ? HISTORY : 1) * STRIP_COLUMNS;

// out = silu(bias + the causal convolution of x). A thread takes one channel of one span, and the
// grid is [spans, ⌈CHANNELS / CONV_THREADS⌉]. `bias` may be null.
//
// A save may overwrite the initial state. So a sequence's first span takes every row that reads
// that state, and makes all of the sequence's saves.
extern "C" __global__ void __launch_bounds__(CONV_THREADS)
convolve(const Span* __restrict__ spans, float* pool, const int* __restrict__ pages,
         int page_floats, int page_cells, int first_cell, const float* __restrict__ x, int x_stride,
         const float* __restrict__ weights, const float* __restrict__ bias,
         float* __restrict__ out) {
  const Span span = spans[blockIdx.x];
  const int channel = blockIdx.y * CONV_THREADS + threadIdx.x;
  if (span.rows == 0 || channel >= CHANNELS) return;
  const bool is_first = span.starts_sequence();
  const int begin = is_first ? 0 : max(span.earlier_rows, HISTORY);
  const int end = max(span.earlier_rows + span.rows, min(span.sequence_rows, HISTORY));
  if (begin >= end) return;
  x += (size_t)(span.first_row - span.earlier_rows) * x_stride + channel;
  out += (size_t)(span.first_row - span.earlier_rows) * CHANNEL_STRIDE + channel;
  const States states{pool, pages, page_floats, page_cells, first_cell};
  auto stored = [&](int state) {
    return states.cell(state, STRIPS + channel / CELL_CHANNELS) + channel % CELL_CHANNELS;
  };

  float history[CONV_WIDTH] = {};
  if (is_first && span.initial >= 0) {
    const float* from = stored(span.initial);
#pragma unroll
    for (int tap = 0; tap < HISTORY; ++tap) history[tap] = from[tap * CELL_CHANNELS];
  }
  // Rows count from the sequence's first. An index into `history` would take it out of registers.
  auto input = [&](int row) {
    float value = row >= 0 ? x[(size_t)row * x_stride] : 0.0f;
#pragma unroll
    for (int tap = 0; tap < HISTORY; ++tap) value = row == tap - HISTORY ? history[tap] : value;
    return value;
  };

  float weight[CONV_WIDTH], window[CONV_WIDTH];
#pragma unroll
  for (int tap = 0; tap < CONV_WIDTH; ++tap) weight[tap] = weights[channel * CONV_WIDTH + tap];
#pragma unroll
  for (int tap = 0; tap < HISTORY; ++tap) window[tap] = input(begin - HISTORY + tap);
  const float shift = bias ? bias[channel] : 0.0f;
#pragma unroll 4
  for (int row = begin; row < end; ++row) {
    window[HISTORY] = x[(size_t)row * x_stride];
    float sum = shift;
#pragma unroll
    for (int tap = 0; tap < CONV_WIDTH; ++tap) sum += weight[tap] * window[tap];
    out[(size_t)row * CHANNEL_STRIDE] = sum * sigmoid(sum);
#pragma unroll
    for (int tap = 0; tap < HISTORY; ++tap) window[tap] = window[tap + 1];
  }

  if (!is_first) return;
  for (int index = 0; index < span.sequence_spans; ++index) {
    const Span saved = spans[blockIdx.x + index];
    if (saved.save < 0) continue;
    float* to = stored(saved.save);
#pragma unroll
    for (int tap = 0; tap < HISTORY; ++tap) {
      to[tap * CELL_CHANNELS] = input(saved.earlier_rows + saved.rows - HISTORY + tap);
    }
  }
}

// The sum over the 8 lanes that hold the same columns of a strip.
__device__ __forceinline__ float column_sum(float value) {
#pragma unroll
  for (int mask = 4; mask < 32; mask *= 2) value += exchange(value, mask);
  return value;
}

// The recurrence one token at a time, for decodes and drafts. A warp reads its strip once, holds it
// in registers for all of the sequence's rows, and writes it once for each save. The grid is
// [spans, ⌈STRIPS / BLOCK_WARPS⌉], in which a sequence's first span does all its work.
//
// Lane (g, t) holds the columns from 4t on of the rows 8i + g, so a warp moves 512 adjoining bytes.
extern "C" __global__ void __launch_bounds__(32 * BLOCK_WARPS, SCAN_BLOCKS)
scan_tokens(const Span* __restrict__ spans, float* pool, const int* __restrict__ pages,
            int page_floats, int page_cells, int first_cell, const float* a, const float* b,
            int x_stride, const float* a_log, const float* dt_bias, float shortest_step,
            float longest_step, const float* __restrict__ skips, const float* __restrict__ queries,
            const float* __restrict__ keys, float* values) {
  constexpr int LANE_ROWS = (KEY_SIZE + 7) / 8;
  const Span first = spans[blockIdx.x];
  const int strip = blockIdx.y * BLOCK_WARPS + threadIdx.x / 32;
  if (!first.starts_sequence() || strip >= STRIPS) return;
  const States states{pool, pages, page_floats, page_cells, first_cell};
  const GateInputs gate_inputs{a, b, x_stride, a_log, dt_bias, shortest_step, longest_step};
  const int lane = threadIdx.x % 32, g = lane / 4, head = strip / HEAD_STRIPS;
  const int column = strip % HEAD_STRIPS * STRIP_COLUMNS + lane % 4 * 4;
  const float skip = skips ? skips[head] : 0.0f;
  auto has_row = [&](int i) { return KEY_SIZE % 8 == 0 || 8 * i + g < KEY_SIZE; };

  float s[LANE_ROWS][4] = {};
  if (first.initial >= 0) {
    const float4* from = (const float4*)states.cell(first.initial, strip) + lane;
#pragma unroll
    for (int i = 0; i < LANE_ROWS; ++i) {
      const float4 row = has_row(i) ? from[32 * i] : float4{};
      s[i][0] = row.x, s[i][1] = row.y, s[i][2] = row.z, s[i][3] = row.w;
    }
  }

  const Span* span = spans + blockIdx.x;
#pragma unroll 1
  for (int row = first.first_row; row < first.first_row + first.sequence_rows; ++row) {
    const size_t key_start = (size_t)row * CHANNEL_STRIDE + head / GROUP_HEADS * KEY_SIZE + g;
    float* own_values = values + (size_t)row * CHANNEL_STRIDE + head * VALUE_SIZE + column;
    const Gates gates = gate_inputs.of(row, head);
    float k[LANE_ROWS], v[4], written[4];
#pragma unroll
    for (int i = 0; i < LANE_ROWS; ++i) k[i] = has_row(i) ? keys[key_start + 8 * i] : 0.0f;
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      v[c] = column + c < VALUE_SIZE ? own_values[c] : 0.0f;
      written[c] = gates.strength * v[c];
    }
    if (b) {
      float squares = 0.0f, recalled[4] = {};
#pragma unroll
      for (int i = 0; i < LANE_ROWS; ++i) {
        squares += k[i] * k[i];
#pragma unroll
        for (int c = 0; c < 4; ++c) recalled[c] += k[i] * s[i][c];
      }
      // It is cheaper to scale the four sums than the key.
      const float scale = inverse_length(column_sum(squares));
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        written[c] -= gates.strength * gates.decay * scale * column_sum(recalled[c]);
        written[c] *= scale;
      }
    }

    float squares = 0.0f, read[4] = {};
#pragma unroll
    for (int i = 0; i < LANE_ROWS; ++i) {
      const float q = has_row(i) ? queries[key_start + 8 * i] : 0.0f;
      squares += q * q;
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        s[i][c] = gates.decay * s[i][c] + k[i] * written[c];
        read[c] += q * s[i][c];
      }
    }
    const float scale = b ? inverse_length(column_sum(squares)) / sqrtf(KEY_SIZE) : 1.0f;
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      const float out = scale * column_sum(read[c]) + skip * v[c];
      if (g == 0 && column + c < VALUE_SIZE) own_values[c] = out;
    }

    if (row + 1 < span->first_row + span->rows) continue;
    if (span->save >= 0) {
      float4* to = (float4*)states.cell(span->save, strip) + lane;
#pragma unroll
      for (int i = 0; i < LANE_ROWS; ++i) {
        if (has_row(i)) to[32 * i] = float4{s[i][0], s[i][1], s[i][2], s[i][3]};
      }
    }
    ++span;
  }
}

// out = norm(values) · silu(z), or with `gates_first`, norm(values · silu(z)). Each `run` of a row
// has an RMS norm of its own, and a warp. The weight is as wide as one run, or as all.
// The grid is [rows, ⌈runs / BLOCK_WARPS⌉].
extern "C" __global__ void __launch_bounds__(32 * BLOCK_WARPS)
gate_and_normalise(const float* __restrict__ values, const float* __restrict__ z, int x_stride,
                   int gates_first, int run, const uint4* const* __restrict__ adapters, int id,
                   const float* base_weight, int weight_width, float epsilon,
                   half_t* __restrict__ out) {
  const int start = (blockIdx.y * BLOCK_WARPS + threadIdx.x / 32) * run;
  if (start >= VALUE_HEADS * VALUE_SIZE) return;
  values += (size_t)blockIdx.x * CHANNEL_STRIDE + start;
  z += (size_t)blockIdx.x * x_stride + start;
  out += (size_t)blockIdx.x * padded(VALUE_HEADS * VALUE_SIZE) + start;
  const NormWeights base{base_weight, nullptr};
  const float* weight = norm_weights(adapters[blockIdx.x], id, base).weight + start % weight_width;
  auto gated = [&](int i) { return values[i] * z[i] * sigmoid(z[i]); };

  float squares = 0.0f;
#pragma unroll 4
  for (int i = threadIdx.x % 32; i < run; i += 32) {
    const float value = gates_first ? gated(i) : values[i];
    squares += value * value;
  }
  const float inverse = 1.0f / sqrtf(lane_sum<32>(squares) / run + epsilon);
#pragma unroll 4
  for (int i = threadIdx.x % 32; i < run; i += 32) out[i] = to_half(gated(i) * inverse * weight[i]);
}
