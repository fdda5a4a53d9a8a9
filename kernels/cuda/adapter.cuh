// An adapter on the device: one block that kernels/src/cuda/adapter.rs lays out.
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
  int norm_count, unused[2];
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
