// What the kernels of the recurrent layers share. They are compiled for one shape, with
// -DKEY_HEADS, -DVALUE_HEADS, -DKEY_SIZE, -DVALUE_SIZE and -DCONV_WIDTH.
//
// Each value head has a [KEY_SIZE, VALUE_SIZE] state S in f32. For each token,
//
//   delta rule   S ← decay · S + k ⊗ strength · (v − decay · kᵀS)    out = qᵀS
//   Mamba-2      S ← decay · S + k ⊗ strength · v                    out = qᵀS + skip · v
//
// Columns never mix, so a warp takes a strip of 16 of them. `queries`, `keys` and `values` point
// into the rows of the convolution's output, and each token's `out` overwrites its values there.
#pragma once
#include "common.cuh"

constexpr int GROUP_HEADS = VALUE_HEADS / KEY_HEADS;
constexpr int CHANNELS = 2 * KEY_HEADS * KEY_SIZE + VALUE_HEADS * VALUE_SIZE;
constexpr int CHANNEL_STRIDE = (CHANNELS + 7) / 8 * 8;
constexpr int STRIP_COLUMNS = 16;
constexpr int HEAD_STRIPS = (VALUE_SIZE + STRIP_COLUMNS - 1) / STRIP_COLUMNS;
constexpr int STRIPS = VALUE_HEADS * HEAD_STRIPS;
constexpr int CELL_ROWS = KEY_SIZE > CONV_WIDTH ? KEY_SIZE : CONV_WIDTH;

// Up to 16 rows of one sequence, which end at a save if not before. A sequence's spans follow each
// other in the list. Those with no rows pad it to the size that a graph was recorded with.
struct alignas(16) Span {
  int first_row, rows;
  int save;  // Where the pages of the state that it saves start, or -1.
  int earlier_rows, sequence_rows, sequence_spans;
  int initial;  // Where the pages of its sequence's initial state start, or -1.
  int unused;

  __device__ __forceinline__ bool starts_sequence() const { return rows > 0 && earlier_rows == 0; }
};

// One layer's states: a [KEY_SIZE, 16] cell for each strip, and then the convolution's cells.
struct States {
  float* pool;
  const int* pages;
  int page_floats, page_cells, first_cell;

  __device__ __forceinline__ float* cell(int state, int index) const {
    const int cell = first_cell + index;
    return pool + (size_t)pages[state + cell / page_cells] * page_floats +
           cell % page_cells * CELL_ROWS * STRIP_COLUMNS;
  }
};

__device__ __forceinline__ float sigmoid(float x) { return __fdividef(1.0f, 1.0f + expf(-x)); }

// What makes a query or a key a unit vector.
__device__ __forceinline__ float inverse_length(float squares) {
  return 1.0f / sqrtf(squares + 1e-6f);
}

struct Gates {
  float decay, strength;
};

// `a` and `b` point into the rows of the layer's inputs. Mamba-2 has a null `b`.
struct GateInputs {
  const float *a, *b;
  int stride;
  const float *a_log, *dt_bias;
  float shortest_step, longest_step;

  __device__ __forceinline__ Gates of(int row, int head) const {
    const size_t at = (size_t)row * stride + head;
    const float x = a[at] + dt_bias[head], softplus = fmaxf(x, 0.0f) + log1pf(expf(-fabsf(x)));
    const float step = fminf(fmaxf(softplus, shortest_step), longest_step);
    return Gates{expf(-expf(a_log[head]) * step), b ? sigmoid(b[at]) : step};
  }
};
