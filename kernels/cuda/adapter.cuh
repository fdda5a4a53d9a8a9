// An adapter on the device: one block that kernels/src/cuda/adapter/ lays out.
//
// It starts with a Header, and a LinearEntry for each linear layer. Offsets count 16 bytes from
// the start.
//
// Matrices are stored in the order that the lanes want them: a warp reads 512 adjoining bytes
// straight into mma fragments, with no stop in shared memory. Ranks come in groups of 8, padded
// with zeros. With (g, t) = (lane / 4, lane % 4), one lane's 16 bytes are
//
//   A [group][step][lane]   rank g, inputs 32·step + 8t … + 7
//   B [tile][group][lane]   for j in 0…3: ranks 2t and 2t+1 of output 32·tile + 8(g/2) + 2j + g%2
//
// A sum does not care about the order of its terms, so A's inputs need only match x's. B's odd order
// leaves each lane with 8 neighbouring outputs.
#pragma once

constexpr int MAX_RANK = 512;
constexpr int MAX_UPDATES = 4;

struct alignas(16) Header {
  // A NormEntry for each of the first `norm_count` norms.
  unsigned norms_offset;
  int norm_count;
  // A StackEntry for each of the first `stack_count` stacks.
  unsigned stacks_offset;
  int stack_count;
};

// One A/B pair. An unused one has no outputs.
struct alignas(16) Update {
  unsigned b_offset;
  int first_group, groups, first_output, outputs;
  float scale;
  int unused[2];
};

struct alignas(16) LinearEntry {
  // The A matrices of the updates, stacked.
  unsigned a_offset;
  int groups;
  // A (gain, shift) in f32 for each of the first `affine_outputs` outputs.
  unsigned affine_offset;
  int affine_outputs;
  // Rows that stand in for the base's, laid out as an A, and the output that each one is.
  unsigned replaced_offset, replaced_outputs_offset;
  int replaced, unused;
  Update updates[MAX_UPDATES];
};

// A MatrixEntry for each of the first `matrices` of a stack.
struct alignas(8) StackEntry {
  unsigned matrices_offset;
  int matrices;
};

// One A/B pair of a stack's matrix. An unused one has no outputs. Neighbouring matrices' pairs of low
// rank share one group of A and of B, in which each has the ranks [first_rank, end_rank).
struct alignas(16) StackedPair {
  unsigned a_offset, b_offset;
  int first_rank, end_rank, first_output, outputs;
  float scale;
  int unused;

  __device__ __forceinline__ bool has(int rank) const {
    return rank >= first_rank && rank < end_rank;
  }
};

struct alignas(16) MatrixEntry {
  // As in a LinearEntry.
  unsigned affine_offset;
  int affine_outputs, unused[2];
  StackedPair pairs[2];
};

// Null if `adapter` has no entry for that matrix.
__device__ __forceinline__ const MatrixEntry* matrix_entry(const uint4* adapter, int stack_id,
                                                           int matrix) {
  const Header header = *(const Header*)adapter;
  if (stack_id >= header.stack_count) return nullptr;
  const StackEntry stack = ((const StackEntry*)(adapter + header.stacks_offset))[stack_id];
  if (matrix >= stack.matrices) return nullptr;
  return (const MatrixEntry*)(adapter + stack.matrices_offset) + matrix;
}

// f32 vectors. An offset of 0 means that there is none.
struct alignas(8) NormEntry {
  unsigned weight_offset, bias_offset;
};

struct NormWeights {
  const float* weight;
  const float* bias;
};

// The weights that `adapter` brings for a norm, or else `base`. `adapter` may be null.
__device__ __forceinline__ NormWeights norm_weights(const uint4* adapter, int id,
                                                    NormWeights base) {
  if (!adapter) return base;
  const Header header = *(const Header*)adapter;
  if (id >= header.norm_count) return base;
  const NormEntry own = ((const NormEntry*)(adapter + header.norms_offset))[id];
  if (own.weight_offset == 0) return base;
  return NormWeights{(const float*)(adapter + own.weight_offset),
                     own.bias_offset ? (const float*)(adapter + own.bias_offset) : nullptr};
}
