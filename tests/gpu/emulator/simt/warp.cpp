// Warp-wide instructions. The layouts follow the PTX ISA manual's "Matrix Fragments for
// mma.m16n8k8", "… for mma.m16n8k16 with floating point type" and "ldmatrix".
#include <cstring>

#include "../common/poison.h"
#include "../common/refusal.h"
#include "../device/numbers.h"
#include "../driver/status.h"
#include "simt.h"

namespace emu {
namespace {

using Lanes = void* const[WARP];

struct Shuffle {
    u32 value;
    int source;
    u32 result;
};

void run_shuffle(Lanes& lanes) {
    for (void* lane : lanes) {
        if (!lane) continue;
        Shuffle& own = *static_cast<Shuffle*>(lane);
        const Shuffle* source = static_cast<Shuffle*>(lanes[own.source]);
        own.result = source ? source->value : POISON;
    }
}

void run_ballot(Lanes& lanes) {
    u32 votes = 0;
    for (unsigned i = 0; i < WARP; i++) {
        if (lanes[i]) votes |= *static_cast<u32*>(lanes[i]) << i;
    }
    for (void* lane : lanes) {
        if (lane) *static_cast<u32*>(lane) = votes;
    }
}

template <class Operands>
const Operands& whole_warp(Lanes& lanes, unsigned lane, const char* instruction) {
    if (!lanes[lane]) {
        fault(CUDA_ERROR_ILLEGAL_INSTRUCTION,
              format("%s needs all 32 lanes, but lane %u has exited", instruction, lane));
    }
    return *static_cast<Operands*>(lanes[lane]);
}

struct Mma {
    float* d;
    const u32 *a, *b;
    const float* c;
};

/// Element `i` of a fragment. A register holds two, the lower-numbered in its low half.
u16 element(const u32* registers, unsigned i) { return registers[i / 2] >> i % 2 * 16; }

/// The manual's m16n8k8 fragments are the first half of its m16n8k16 ones.
template <Format format, unsigned K>
void run_mma(Lanes& lanes) {
    float a[16][K], b[K][8], sums[16][8];
    for (unsigned lane = 0; lane < WARP; lane++) {
        const Mma& own = whole_warp<Mma>(lanes, lane, "mma");
        const unsigned group = lane >> 2, in_group = lane % 4;
#pragma GCC unroll 8
        for (unsigned i = 0; i < K / 2; i++) {
            const unsigned row = i < 2 || (4 <= i && i < 6) ? group : group + 8;
            const unsigned column = in_group * 2 + (i & 1) + (i < 4 ? 0 : 8);
            a[row][column] = widen(format, element(own.a, i));
        }
#pragma GCC unroll 4
        for (unsigned i = 0; i < K / 4; i++) {
            b[in_group * 2 + (i & 1) + (i < 2 ? 0 : 8)][group] = widen(format, element(own.b, i));
        }
        for (unsigned i = 0; i < 4; i++) {
            sums[i < 2 ? group : group + 8][in_group * 2 + (i & 1)] = own.c[i];
        }
    }
    for (unsigned k = 0; k < K; k++) {
        for (unsigned row = 0; row < 16; row++) {
#pragma omp simd
            for (unsigned column = 0; column < 8; column++) {
                sums[row][column] += a[row][k] * b[k][column];
            }
        }
    }
    for (unsigned lane = 0; lane < WARP; lane++) {
        const unsigned group = lane >> 2, in_group = lane % 4;
        float* d = static_cast<Mma*>(lanes[lane])->d;
        for (unsigned i = 0; i < 4; i++) {
            d[i] = sums[i < 2 ? group : group + 8][in_group * 2 + (i & 1)];
        }
    }
}

struct Ldmatrix {
    u32* registers;
    const char* row;
};

/// Lanes `8m` to `8m + 7` name the rows of matrix `m`. Four lanes in turn share a row of it, or
/// with `transpose` a column, and each takes two neighbouring elements into register `m`.
template <bool transpose>
void run_ldmatrix(Lanes& lanes) {
    u16 rows[WARP][8];
    for (unsigned lane = 0; lane < WARP; lane++) {
        const char* row = whole_warp<Ldmatrix>(lanes, lane, "ldmatrix").row;
        std::memcpy(rows[lane], row, sizeof rows[lane]);
    }
    for (unsigned lane = 0; lane < WARP; lane++) {
        for (unsigned m = 0; m < 4; m++) {
            const auto at = [&](unsigned i) -> u32 {
                return transpose ? rows[8 * m + i][lane / 4] : rows[8 * m + lane / 4][i];
            };
            const unsigned first = lane % 4 * 2;
            static_cast<Ldmatrix*>(lanes[lane])->registers[m] = at(first) | at(first + 1) << 16;
        }
    }
}

}  // namespace

void warp_barrier(u32 mask) {
    meet(mask, [](Lanes&) {}, nullptr);
}

u32 shuffle(u32 mask, u32 value, int source_lane) {
    Shuffle own{value, source_lane, 0};
    meet(mask, run_shuffle, &own);
    return own.result;
}

u32 ballot(u32 mask, bool predicate) {
    u32 votes = predicate;
    meet(mask, run_ballot, &votes);
    return votes;
}

void mma(Format format, int k, float* d, const u32* a, const u32* b, const float* c) {
    static constexpr WarpInstruction forms[2][2] = {
        {run_mma<Format::f16, 8>, run_mma<Format::f16, 16>},
        {run_mma<Format::bf16, 8>, run_mma<Format::bf16, 16>}};
    Mma own{d, a, b, c};
    meet(~0u, forms[format == Format::bf16][k == 16], &own);
}

void ldmatrix(bool transpose, u32* registers, u32 address) {
    Ldmatrix own{registers, shared_bytes(address, 16, "ldmatrix")};
    meet(~0u, transpose ? run_ldmatrix<true> : run_ldmatrix<false>, &own);
}

}  // namespace emu
