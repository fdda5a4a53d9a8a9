// The part of CUDA C++ that NVRTC provides without an #include. Every kernel is compiled after it.
// `__global__`, `__launch_bounds__`, `__shared__` and `asm` are left to the translator.
#pragma once

#include "glue.h"
#include "ptx.h"

#define __device__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))

#define threadIdx (emu::position.thread)
#define blockIdx (emu::position.block)
#define blockDim (emu::position.block_size)
#define gridDim (emu::position.grid_size)

using size_t = emu::usize;

#define EMU_VECTORS(name, T)                                   \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };         \
    struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };   \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMU_VECTORS(int, int)
EMU_VECTORS(uint, unsigned)
EMU_VECTORS(float, float)

// Barriers and warp-wide exchanges.

inline void __syncthreads(int line = __builtin_LINE()) { emu::block_barrier(line); }
inline void __syncwarp(unsigned mask = ~0u) { emu::warp_barrier(mask); }

inline unsigned __ballot_sync(unsigned mask, int predicate) { return emu::ballot(mask, predicate); }

namespace emu {

template <class T>
T read_lane(u32 mask, T value, int source) {
    if constexpr (sizeof(T) == 8) {
        const u64 bits = bit_cast<u64>(value);
        const u64 low = shuffle(mask, bits, source);
        return bit_cast<T>(low | u64{shuffle(mask, bits >> 32, source)} << 32);
    } else {
        return bit_cast<T>(shuffle(mask, bit_cast<u32>(value), source));
    }
}

}  // namespace emu

// `width` cuts the warp into groups. A lane whose source is out of reach keeps its own value.
template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    return emu::read_lane(mask, value, (emu::lane() & -width) | (source & (width - 1)));
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
    const unsigned lane = emu::lane();
    return emu::read_lane(mask, value, lane % width >= delta ? lane - delta : lane);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
    const unsigned lane = emu::lane();
    return emu::read_lane(mask, value,
                          lane % width + delta < unsigned(width) ? lane + delta : lane);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
    const int lane = emu::lane(), source = lane ^ (bits & 31);
    return emu::read_lane(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

// Memory. There are no atomics, because no kernel may use one.

inline size_t __cvta_generic_to_shared(const void* pointer) { return emu::shared_address(pointer); }

// Arithmetic. The fast intrinsics are more exact here than on a GPU.

extern "C" {
float expf(float), sinf(float), cosf(float), tanhf(float), sqrtf(float), fabsf(float);
float fmaxf(float, float), fminf(float, float);
float log1pf(float);
double log(double);
}

inline float __fdividef(float x, float y) { return x / y; }

/// Never fused with a later addition.
inline float __fmul_rn(float x, float y) {
    const volatile float product = x * y;
    return product;
}

inline auto min(auto a, auto b) { return b < a ? b : a; }
inline auto max(auto a, auto b) { return a < b ? b : a; }
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }

/// Each of the low four nibbles of `selector` picks a byte: 0 to 3 from `x`, and 4 to 7 from `y`.
inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selector) {
    const emu::u64 bytes = x | emu::u64{y} << 32;
    unsigned picked = 0;
    for (int i = 0; i < 4; i++) picked |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
    return picked;
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }

inline unsigned __float_as_uint(float x) { return emu::bit_cast<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return emu::bit_cast<float>(x); }
