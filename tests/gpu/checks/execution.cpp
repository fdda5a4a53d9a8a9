// Instructions give the manual's results, and faults in a kernel show.
#include <bit>
#include <cstdint>

#include "harness.h"

namespace {

constexpr int FRESH = 0x7FFF7FFF;

/// Where a fragment's element lies in its column-major matrix, as CUTLASS's MMA traits give it:
/// each bit of the lane, and then of the element's number, has a stride.
int place(int lane, int element, const std::vector<int>& strides) {
    int index = 0;
    for (size_t bit = 0; bit < strides.size(); bit++) {
        index += ((element << 5 | lane) >> bit & 1) * strides[bit];
    }
    return index;
}

void check_mma(CUstream stream, const char* name, int k, std::uint16_t (*narrow)(float)) {
    const std::vector<int> a_strides = {32, 64, 1, 2, 4, 16, 8, 128};
    const std::vector<int> b_strides = {16, 32, 1, 2, 4, 8, 64};
    const std::vector<int> c_strides = {32, 64, 1, 2, 4, 16, 8};
    // Small integers, so that every sum is exact. B is stored as its transpose.
    const auto a = [](int index) { return float(index * 37 % 101 - 50); };
    const auto b = [](int index) { return float(index * 53 % 67 - 33); };
    std::vector<std::uint16_t> a_fragments, b_fragments;
    std::vector<float> c_fragments, wanted;
    for (int lane = 0; lane < 32; lane++) {
        for (int i = 0; i < k / 2; i++) a_fragments.push_back(narrow(a(place(lane, i, a_strides))));
        for (int i = 0; i < k / 4; i++) b_fragments.push_back(narrow(b(place(lane, i, b_strides))));
        for (int i = 0; i < 4; i++) {
            const int at = place(lane, i, c_strides);
            float sum = c_fragments.emplace_back(at);
            for (int j = 0; j < k; j++) sum += a(at % 16 + 16 * j) * b(at / 16 + 8 * j);
            wanted.push_back(sum);
        }
    }
    const CUdeviceptr c = upload(stream, c_fragments);
    OK(launch(stream, kernel(name), {}, upload(stream, a_fragments), upload(stream, b_fragments), c,
              32));
    EXPECT(download<float>(stream, c, 128) == wanted);
}

template <class... Arguments>
CUresult outcome(CUstream stream, const char* name, Shape shape, Arguments... arguments) {
    OK(launch(stream, kernel(name), shape, arguments...));
    return cuStreamSynchronize(stream);
}

void expect_report(void (*body)()) {
    EXPECT(failure_of(body).find("AddressSanitizer") != std::string::npos);
}

}  // namespace

TEST(mma_m16n8k8_multiplies_f16) {
    check_mma(open_device("T4"), "mma_k8", 8,
              [](float x) { return std::bit_cast<std::uint16_t>(_Float16(x)); });
}

TEST(mma_m16n8k16_multiplies_bf16) {
    check_mma(open_device(), "mma_k16", 16,
              [](float x) { return std::uint16_t(std::bit_cast<unsigned>(x) >> 16); });
}

TEST(mma_needs_the_whole_warp) {
    const CUstream stream = open_device();
    const CUdeviceptr data = allocate(1024);
    GIVES(CUDA_ERROR_ILLEGAL_INSTRUCTION, outcome(stream, "mma_k8", {}, data, data, data, 31));
}

TEST(ldmatrix_deals_rows_or_columns_to_the_lanes) {
    const CUstream stream = open_device();
    const CUdeviceptr out = allocate(1024);
    OK(launch(stream, kernel("load_matrices"), {}, out, 0));
    const auto got = download<std::uint16_t>(stream, out, 512);
    for (int matrix = 0; matrix < 4; matrix++) {
        for (int row = 0; row < 8; row++) {
            for (int column = 0; column < 8; column++) {
                const int value = 8 * (31 - 8 * matrix - row) + column;
                EXPECT(got[16 * (4 * row + column / 2) + 2 * matrix + column % 2] == value);
                EXPECT(got[16 * (4 * column + row / 2) + 8 + 2 * matrix + row % 2] == value);
            }
        }
    }
}

TEST(ldmatrix_needs_aligned_rows) {
    const CUstream stream = open_device();
    GIVES(CUDA_ERROR_MISALIGNED_ADDRESS, outcome(stream, "load_matrices", {}, allocate(1024), 4));
}

TEST(ldmatrix_stays_in_bounds) {
    const CUstream stream = open_device();
    GIVES(CUDA_ERROR_ILLEGAL_ADDRESS, outcome(stream, "load_matrices", {}, allocate(1024), 8));
}

TEST(conversions_round_ties_to_even_and_put_the_first_source_high) {
    const CUstream stream = open_device();
    const CUdeviceptr out = allocate(8);
    OK(launch(stream, kernel("convert"), {1}, out, 1 + 0x1p-8f, 1 + 0x3p-8f));
    EXPECT((download<unsigned>(stream, out, 2) == std::vector{0x3F803F82u, 0x3C043C0Cu}));
    OK(launch(stream, kernel("convert"), {1}, out, 1 + 0x1p-11f, 65520.0f));
    EXPECT((download<unsigned>(stream, out, 2) == std::vector{0x3F804780u, 0x3C007C00u}));
}

TEST(bytes_are_picked_and_halves_subtracted_from_the_low_end) {
    const CUstream stream = open_device("T4");
    const CUdeviceptr out = allocate(8);
    // In f16 these are (1025, 1279) and (3, 2), and their difference is (1022, 1277).
    OK(launch(stream, kernel("rearrange"), {1}, out, 0x64FF6401u, 0x40004200u));
    EXPECT((download<unsigned>(stream, out, 2) == std::vector{0x40FF0142u, 0x64FD63FCu}));
}

TEST(shuffles_follow_their_width_and_mask) {
    const CUstream stream = open_device();
    const CUdeviceptr out = allocate(640);
    OK(launch(stream, kernel("shuffles"), {}, out));
    const auto got = download<int>(stream, out, 160);
    for (int lane = 0; lane < 32; lane++) {
        EXPECT(got[lane] == (lane ^ 5));
        EXPECT(got[32 + lane] == lane / 8 * 8 + 3);
        EXPECT(got[64 + lane] == (lane % 16 < 2 ? lane : lane - 2));
        EXPECT(got[96 + lane] == 2 * (lane % 16 < 14 ? lane + 2 : lane) + 1);
        EXPECT(unsigned(got[128 + lane]) == (lane < 16 ? 0xAAAAu : 0xAAAA0000u));
    }
}

TEST(an_async_copy_arrives_only_at_its_wait) {
    const CUstream stream = open_device();
    const CUdeviceptr out = allocate(48);
    OK(launch(stream, kernel("copy_in_groups"), {1},
              upload(stream, std::vector{1, 2, 3, 4, 5, 6, 7, 8}), out));
    const std::vector wanted{1, 2, 3, 4, FRESH, FRESH, FRESH, FRESH, 5, 6, 0, 0};
    EXPECT(download<int>(stream, out, 12) == wanted);
}

TEST(either_missing_barrier_changes_the_result) {
    const CUstream stream = open_device();
    const CUdeviceptr out = allocate(256);
    for (const int left_out : {0, 1, 2}) {
        OK(launch(stream, kernel("pass_along"), {64}, out, left_out));
        EXPECT((download<int>(stream, out, 64) == std::vector(64, 3)) == (left_out == 0));
    }
}

TEST(a_divergent_barrier_faults) {
    GIVES(CUDA_ERROR_LAUNCH_FAILED, outcome(open_device(), "split_barrier", {64}));
}

TEST(a_divergent_shuffle_faults) {
    GIVES(CUDA_ERROR_LAUNCH_FAILED, outcome(open_device(), "split_shuffle", {}));
}

TEST(fresh_memory_is_poison) {
    const CUstream stream = open_device();
    const CUdeviceptr out = allocate(4);
    EXPECT(download<int>(stream, out, 1)[0] == FRESH);
    OK(launch(stream, kernel("use_shared"), {32, 1, 128}, out, 100, 3));
    EXPECT(download<int>(stream, out, 1)[0] == FRESH + 5);
}

TEST(a_misaligned_vector_faults) {
    const CUstream stream = open_device();
    OK(outcome(stream, "load_vector", {}, allocate(64), 16, allocate(16)));
    GIVES(CUDA_ERROR_MISALIGNED_ADDRESS,
          outcome(stream, "load_vector", {}, allocate(64), 8, allocate(16)));
}

TEST(a_wild_store_is_fatal_to_the_context) {
    const CUstream stream = open_device();
    GIVES(CUDA_ERROR_ILLEGAL_ADDRESS, outcome(stream, "store", {}, allocate(256), 64, 1));
    CUdeviceptr later;
    GIVES(CUDA_ERROR_ILLEGAL_ADDRESS, cuMemAlloc(&later, 4));
}

TEST(memory_freed_under_a_queued_kernel_faults) {
    const CUstream stream = open_device();
    const CUdeviceptr freed = allocate(256);
    OK(launch(stream, kernel("store"), {}, freed, 0, 1));
    OK(cuMemFree(freed));
    GIVES(CUDA_ERROR_ILLEGAL_ADDRESS, cuStreamSynchronize(stream));
}

TEST(a_failure_can_be_injected) {
    setenv("GPU_EMULATOR_FAIL_AFTER", "2", 1);
    const CUstream stream = open_device();
    OK(outcome(stream, "bounded", {}));
    OK(outcome(stream, "bounded", {}));
    GIVES(CUDA_ERROR_ILLEGAL_ADDRESS, outcome(stream, "bounded", {}));
}

TEST(sanitizer_allows_the_last_element) {
    const CUstream stream = open_device();
    OK(outcome(stream, "store", {}, allocate(20), 4, 1));
    OK(outcome(stream, "use_shared", {32, 1, 128}, allocate(4), 127, 31));
}

TEST(sanitizer_sees_one_element_outside_device_memory) {
    expect_report([] {
        const CUstream stream = open_device();
        outcome(stream, "store", {}, allocate(20), 5, 1);
    });
    expect_report([] {
        const CUstream stream = open_device();
        outcome(stream, "store", {}, allocate(20), -1, 1);
    });
}

TEST(sanitizer_sees_one_element_outside_shared_memory) {
    expect_report([] {
        const CUstream stream = open_device();
        outcome(stream, "use_shared", {32, 1, 128}, allocate(4), 128, 0);
    });
    expect_report([] {
        const CUstream stream = open_device();
        outcome(stream, "use_shared", {32, 1, 128}, allocate(4), 0, 32);
    });
}
