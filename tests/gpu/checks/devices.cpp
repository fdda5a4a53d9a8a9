// Devices are apart from each other, and NCCL has the manual's rules.
#include <thread>

#include "harness.h"

// As in nccl.h, whose wheel is too large to install for this.
extern "C" {
struct ncclUniqueId {
    char internal[128];
};
using ncclComm_t = struct ncclComm*;
int ncclGetUniqueId(ncclUniqueId*);
int ncclCommInitRank(ncclComm_t*, int ranks, ncclUniqueId, int rank);
int ncclCommGetAsyncError(ncclComm_t, int*);
int ncclCommAbort(ncclComm_t);
int ncclAllReduce(CUdeviceptr, CUdeviceptr, size_t, int type, int reduction, ncclComm_t, CUstream);
int ncclSend(CUdeviceptr, size_t, int type, int peer, ncclComm_t, CUstream);
}

namespace {

enum { ncclUnhandledCudaError = 1, ncclInvalidArgument = 4, ncclInvalidUsage = 5 };
enum { ncclSum = 0, ncclFloat16 = 6, ncclFloat32 = 7 };

void use_device(int device) {
    setenv("GPU_EMULATOR_DEVICES", "2", 0);
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, device));
    OK(cuCtxSetCurrent(context));
}

/// Rank `n` is on device `n`, and holds two floats of `n + 1`.
struct Pair {
    ncclComm_t ranks[2];
    CUstream streams[2];
    CUdeviceptr data[2];

    Pair() {
        ncclUniqueId id;
        use_device(0);
        OK(ncclGetUniqueId(&id));
        const auto join = [&](int rank) {
            use_device(rank);
            streams[rank] = new_stream();
            data[rank] = upload(streams[rank], std::vector(2, rank + 1.0f));
            OK(ncclCommInitRank(&ranks[rank], 2, id, rank));
        };
        const std::jthread second(join, 1);
        join(0);
    }

    int sum(int rank, size_t count = 2, int type = ncclFloat32) {
        use_device(rank);
        return ncclAllReduce(data[rank], data[rank], count, type, ncclSum, ranks[rank],
                             streams[rank]);
    }

    CUgraphExec record_sum(int rank) {
        CUgraph graph;
        CUgraphExec executable;
        use_device(rank);
        OK(cuStreamBeginCapture(streams[rank], CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        OK(sum(rank));
        OK(cuStreamEndCapture(streams[rank], &graph));
        OK(cuGraphInstantiate(&executable, graph, 0));
        return executable;
    }

    int replay(int rank, CUgraphExec graph) {
        return use_device(rank), cuGraphLaunch(graph, streams[rank]);
    }

    float read(int rank) {
        return use_device(rank), download<float>(streams[rank], data[rank], 2)[1];
    }

    int async_error(int rank) {
        int status;
        OK(ncclCommGetAsyncError(ranks[rank], &status));
        return status;
    }
};

/// Connects a new pair, and expects its ranks to disagree in what `launch` does.
void expect_mismatch(void (*launch)(Pair&)) {
    Pair pair;
    OK(pair.sum(0) || pair.sum(1));
    OK(pair.async_error(1));
    launch(pair);
    GIVES(ncclInvalidUsage, pair.async_error(1));
}

}  // namespace

TEST(a_device_refuses_what_belongs_to_another) {
    use_device(0);
    const CUstream first_stream = new_stream();
    const CUfunction first_kernel = kernel("store");
    const CUdeviceptr first_data = allocate(1 << 20);
    use_device(1);
    size_t free, total;
    OK(cuMemGetInfo(&free, &total));
    EXPECT(free == total);
    const CUstream stream = new_stream();
    const CUfunction store = kernel("store");
    const CUdeviceptr data = allocate(4);
    OK(launch(stream, store, {}, data, 0, 7));
    GIVES(CUDA_ERROR_INVALID_HANDLE, launch(first_stream, store, {}, data, 0, 7));
    GIVES(CUDA_ERROR_INVALID_HANDLE, launch(stream, first_kernel, {}, data, 0, 7));
    GIVES(CUDA_ERROR_INVALID_VALUE, launch(stream, store, {}, first_data, 0, 7));
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemsetD8Async(first_data, 0, 4, stream));
    GIVES(CUDA_ERROR_INVALID_HANDLE, cuMemFree(first_data));
}

TEST(a_fatal_error_stays_on_its_device) {
    setenv("GPU_EMULATOR_FAIL_AFTER", "0", 1);
    for (const int device : {0, 1}) {
        use_device(device);
        const CUstream stream = new_stream();
        OK(launch(stream, kernel("store"), {}, allocate(4), 0, 7));
        GIVES(device ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_ADDRESS, cuStreamSynchronize(stream));
    }
}

TEST(a_sum_follows_both_streams_and_can_be_replayed) {
    Pair pair;
    OK(pair.sum(0) || pair.sum(1));
    EXPECT(pair.read(0) == 3 && pair.read(1) == 3);
    const CUgraphExec first = pair.record_sum(0), second = pair.record_sum(1);
    for (int replay = 0; replay < 2; replay++) OK(pair.replay(0, first) || pair.replay(1, second));
    EXPECT(pair.read(1) == 12 && pair.read(0) == 12);
}

TEST(ranks_must_agree) {
    expect_mismatch([](Pair& pair) { OK(pair.sum(0) || pair.sum(1, 1)); });
    expect_mismatch([](Pair& pair) { OK(pair.sum(0) || pair.sum(1, 2, ncclFloat16)); });
    expect_mismatch([](Pair& pair) {
        OK(pair.sum(0));
        use_device(1);
        OK(ncclSend(pair.data[1], 2, ncclFloat32, 0, pair.ranks[1], pair.streams[1]));
    });
    expect_mismatch([](Pair& pair) { OK(pair.replay(0, pair.record_sum(0)) || pair.sum(1)); });
    expect_mismatch([](Pair& pair) {
        const CUgraphExec first = pair.record_sum(0);
        pair.record_sum(1);
        const CUgraphExec later = pair.record_sum(1);
        OK(pair.replay(0, first) || pair.replay(1, later));
    });
}

TEST(nccl_refuses_bad_arguments_and_a_first_use_in_a_capture) {
    Pair pair;
    GIVES(ncclInvalidArgument, pair.sum(0, 3));
    const auto send = [&](int memory, int peer) {
        return ncclSend(pair.data[memory], 2, ncclFloat32, peer, pair.ranks[0], pair.streams[0]);
    };
    GIVES(ncclInvalidArgument, send(1, 1));
    GIVES(ncclInvalidArgument, send(0, 2));
    OK(cuStreamBeginCapture(pair.streams[0], CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    GIVES(ncclUnhandledCudaError, send(0, 1));
}

TEST(only_an_abort_ends_a_lone_collective) {
    Pair pair;
    CUevent end;
    OK(pair.sum(0));
    OK(cuEventCreate(&end, CU_EVENT_DISABLE_TIMING));
    OK(cuEventRecord(end, pair.streams[0]));
    for (int poll = 0; poll < 3; poll++) GIVES(CUDA_ERROR_NOT_READY, cuEventQuery(end));
    const std::jthread watchdog([&] { OK(ncclCommAbort(pair.ranks[0])); });
    EXPECT(pair.read(0) == 1);
    GIVES(ncclInvalidArgument, pair.sum(0));
}

TEST(an_allocation_between_two_ranks_launches_is_a_deadlock) {
    Pair pair;
    OK(pair.sum(0));
    std::thread([] {
        for (use_device(1);;) OK(cuMemFree(allocate(4)));
    }).detach();
    // Launches go through until the other thread has begun to wait.
    int status = 0;
    while (status == 0) {
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        status = pair.sum(0);
    }
    GIVES(ncclUnhandledCudaError, status);
    GIVES(ncclUnhandledCudaError, pair.sum(1));
}
