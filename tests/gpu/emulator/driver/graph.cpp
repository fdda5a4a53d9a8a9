// Stream capture and graphs. A graph is the work of one stream, with its arguments as they were.
#include <utility>

#include "context.h"
#include "stream.h"
#include "waiting.h"

namespace emu {
namespace {

struct Graph {
    std::vector<Node> nodes;
    int device = current_ordinal;
};

Handles<Graph>& graphs = *new Handles<Graph>{"graph", CUDA_ERROR_INVALID_VALUE};
Handles<Graph>& executables = *new Handles<Graph>{"executable graph", CUDA_ERROR_INVALID_VALUE};

enum InstantiateFlag { AUTO_FREE_ON_LAUNCH = 1, DEVICE_LAUNCH = 4, USE_NODE_PRIORITY = 8 };

}  // namespace

extern "C" {

int cuStreamBeginCapture_v2(Handle handle, CaptureMode mode) {
    return context_call(__func__, [&] {
        require(handle != LEGACY_STREAM, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                "the legacy stream cannot capture");
        Stream& stream = *find_stream(handle);
        require(!stream.capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is capturing already");
        stream.capture = {mode, std::this_thread::get_id()};
    });
}

int cuStreamIsCapturing(Handle handle, int* status) {
    return context_call(__func__, [&] {
        const auto& capture = find_stream(handle)->capture;
        *status = !capture ? 0 : capture->invalidated ? 2 : 1;
    });
}

int cuStreamEndCapture(Handle handle, Handle* graph) {
    return context_call(__func__, [&] {
        *graph = 0;
        Stream& stream = *find_stream(handle);
        require(stream.capture.has_value(), CUDA_ERROR_ILLEGAL_STATE,
                "the stream is not capturing");
        Capture capture = *std::exchange(stream.capture, std::nullopt);
        require(capture.mode == CAPTURE_RELAXED || capture.thread == std::this_thread::get_id(),
                CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
        require(!capture.invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
                "an earlier call spoiled the capture");
        *graph = graphs.add({std::move(capture.nodes)});
    });
}

int cuGraphInstantiateWithFlags(Handle* executable, Handle graph, unsigned long long flags) {
    return context_call(__func__, [&] {
        // UPLOAD is only for cuGraphInstantiateWithParams, which names a stream.
        require(!(flags & ~(AUTO_FREE_ON_LAUNCH | DEVICE_LAUNCH | USE_NODE_PRIORITY)),
                CUDA_ERROR_INVALID_VALUE, "flags %llu are not valid here", flags);
        wait_for_half_launched_collectives("instantiating a graph");
        *executable = executables.add(*graphs.at(graph));
    });
}

int cuGraphUpload(Handle executable, Handle stream) {
    return context_call(__func__, [&] { executables.at(executable), find_stream(stream); });
}

int cuGraphLaunch(Handle executable, Handle stream) {
    return context_call(__func__, [&] {
        forbid_while_capturing(*find_stream(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                               "the stream is capturing");
        const std::shared_ptr<Graph> graph = executables.at(executable);
        require_current(graph->device, "graph");
        enqueue_nodes(stream, graph->nodes);
    });
}

int cuGraphDestroy(Handle graph) {
    return context_call(__func__, [&] { graphs.remove(graph), wake_waiting_threads(); });
}

int cuGraphExecDestroy(Handle executable) {
    return context_call(__func__, [&] { executables.remove(executable), wake_waiting_threads(); });
}

}  // extern "C"
}  // namespace emu
