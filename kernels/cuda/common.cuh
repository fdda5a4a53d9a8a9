// The 16-bit format, and the warp and block operations that every kernel shares.
//
// No file here includes a toolkit header, because NVRTC compiles them where no toolkit is installed.
// Every row of a buffer, vector or matrix is padded with zeros to a multiple of 8 elements, so that
// rows start on 16 bytes. A kernel that overwrites a row keeps its padding zero.
#pragma once
#include "ptx.cuh"

// An f16, or with BF16 a bf16. Arithmetic is always in f32.
typedef unsigned short half_t;

constexpr int PAGE_TOKENS = 16;

#define NEGATIVE_INFINITY __uint_as_float(0xff800000u)

#if BF16
__device__ __forceinline__ float saturate(float value) { return value; }

__device__ __forceinline__ unsigned pack_in_range(float low, float high) {
  return ptx::cvt_bf16x2(low, high);
}

__device__ __forceinline__ float2 unpack(unsigned pair) {
  return float2{__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000u)};
}
#else
// Beyond f16's range, a value becomes the nearest that f16 has. As an infinity it would turn its
// whole row into NaN at the next norm. NaN stays NaN.
__device__ __forceinline__ float saturate(float value) {
  constexpr float LARGEST = 65504.0f;
  return value > LARGEST ? LARGEST : value < -LARGEST ? -LARGEST : value;
}

__device__ __forceinline__ unsigned pack_in_range(float low, float high) {
  return ptx::cvt_f16_f32(low) | (unsigned)ptx::cvt_f16_f32(high) << 16;
}

__device__ __forceinline__ float2 unpack(unsigned pair) {
  return float2{ptx::cvt_f32_f16((half_t)pair), ptx::cvt_f32_f16((half_t)(pair >> 16))};
}
#endif

__device__ __forceinline__ unsigned pack(float low, float high) {
  return pack_in_range(saturate(low), saturate(high));
}

__device__ __forceinline__ half_t to_half(float value) { return (half_t)pack(value, 0.0f); }

__device__ __forceinline__ float to_float(half_t value) { return unpack(value).x; }

__device__ __forceinline__ int padded(int width) { return (width + 7) & ~7; }

// Eight neighbouring elements: one 16-byte access to 16-bit data, or two to f32.
struct Eight {
  float at[8];
};

__device__ __forceinline__ Eight unpack8(uint4 bits) {
  const float2 a = unpack(bits.x), b = unpack(bits.y), c = unpack(bits.z), d = unpack(bits.w);
  return Eight{{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
}

__device__ __forceinline__ Eight load8(const half_t* from) { return unpack8(*(const uint4*)from); }

__device__ __forceinline__ Eight load8(const float* from) {
  const float4 a = *(const float4*)from, b = *(const float4*)(from + 4);
  return Eight{{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}

__device__ __forceinline__ void store8(half_t* to, const Eight& v) {
  *(uint4*)to = uint4{pack(v.at[0], v.at[1]), pack(v.at[2], v.at[3]), pack(v.at[4], v.at[5]),
                      pack(v.at[6], v.at[7])};
}

__device__ __forceinline__ void store8(float* to, const Eight& v) {
  *(float4*)to = float4{v.at[0], v.at[1], v.at[2], v.at[3]};
  *(float4*)(to + 4) = float4{v.at[4], v.at[5], v.at[6], v.at[7]};
}

// Sixteen bytes, or zeros where a tile overhangs. Weights are read once, and so bypass L1.
__device__ __forceinline__ uint4 weights_if(bool wanted, const uint4* from) {
  return wanted ? ptx::ld_stream(from) : uint4{0, 0, 0, 0};
}

__device__ __forceinline__ uint4 inputs_if(bool wanted, const half_t* from) {
  return wanted ? *(const uint4*)from : uint4{0, 0, 0, 0};
}

// Rows of activations whose precision is known only at run time: f32 if `full`, else 16 bits.
struct Output {
  void* data;
  int full;

  __device__ __forceinline__ float load(size_t at) const {
    return full ? ((const float*)data)[at] : to_float(((const half_t*)data)[at]);
  }

  __device__ __forceinline__ void store(size_t at, float value) const {
    if (full) {
      ((float*)data)[at] = value;
    } else {
      ((half_t*)data)[at] = to_half(value);
    }
  }

  __device__ __forceinline__ Eight load_eight(size_t at) const {
    return full ? load8((const float*)data + at) : load8((const half_t*)data + at);
  }

  __device__ __forceinline__ void store_eight(size_t at, const Eight& values) const {
    if (full) {
      store8((float*)data + at, values);
    } else {
      store8((half_t*)data + at, values);
    }
  }
};

template <typename T>
__device__ __forceinline__ T exchange(T value, int lane_mask) {
  return __shfl_xor_sync(0xffffffffu, value, lane_mask);
}

// Every one of LANES neighbouring lanes gets their sum.
template <int LANES, typename T>
__device__ __forceinline__ T lane_sum(T value) {
#pragma unroll
  for (int mask = LANES / 2; mask > 0; mask /= 2) value += exchange(value, mask);
  return value;
}

// Every thread gets the block's sum, added in a fixed order.
template <int THREADS, typename T>
__device__ __forceinline__ T block_sum(T value) {
  __shared__ T of_warp[THREADS / 32];
  value = lane_sum<32>(value);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  T total = 0;
#pragma unroll
  for (int warp = 0; warp < THREADS / 32; ++warp) total += of_warp[warp];
  __syncthreads();  // The next call overwrites `of_warp`.
  return total;
}

// c[16×8] += a[16×16] b[16×8], in the fragment layout of ptx::mma_m16n8k16.
__device__ __forceinline__ void mma(float (&c)[4], unsigned a0, unsigned a1, unsigned a2,
                                    unsigned a3, unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ >= 800
  ptx::mma_m16n8k16(c, a0, a1, a2, a3, b0, b1);
#else
  ptx::mma_m16n8k8(c, a0, a1, b0);
  ptx::mma_m16n8k8(c, a2, a3, b1);
#endif
}

// c[16×8] += a[16×32] b[32×8], where lane (g, t) has the same 8 of the 32 terms in all three: of
// a's rows g and g + 8, and of b's column g.
__device__ __forceinline__ void mma32(float (&c)[4], uint4 top, uint4 bottom, uint4 b) {
  mma(c, top.x, bottom.x, top.y, bottom.y, b.x, b.y);
  mma(c, top.z, bottom.z, top.w, bottom.w, b.z, b.w);
}
