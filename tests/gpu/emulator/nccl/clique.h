// The ranks of one communicator, and how their operations find each other.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "../driver/memory.h"
#include "../driver/stream.h"

namespace emu {

// These are numbered as in nccl.h.
enum NcclStatus {
    ncclSuccess = 0,
    ncclUnhandledCudaError = 1,
    ncclSystemError = 2,
    ncclInvalidArgument = 4,
    ncclInvalidUsage = 5,
};
enum NcclType { ncclFloat16 = 6, ncclFloat32 = 7, ncclBfloat16 = 9 };
constexpr int ncclSum = 0;

enum class Kind { all_reduce, send, receive };

/// What one rank asked for.
struct Call {
    Kind kind;
    Address source, target;
    size_t count;
    NcclType type;
    bool captured = false;
    /// For each rank that it involves, how many earlier calls involved that rank. Both sides must
    /// agree, so a graph only ever meets the graphs that were captured with it.
    std::map<int, size_t> serials = {};

    size_t bytes() const { return count * (type == ncclFloat32 ? 4 : 2); }
};

struct Operation;

struct Rank {
    /// `NO_DEVICE` until it has joined.
    int device = NO_DEVICE;
    bool aborted = false;
    NcclStatus async_error = ncclSuccess;
    size_t launches = 0;
    /// By peer, its launches that the peer has yet to match.
    std::map<int, std::deque<std::shared_ptr<Operation>>> unmatched = {};
};

using Clique = std::vector<Rank>;

/// One launch of `call`, by a stream or a graph.
Task launch(const std::shared_ptr<Clique>& clique, int rank, const Call& call);

/// Makes the rank's operations end at once, with their results unwritten.
void abort_rank(Rank& rank);

/// Whether `GPU_EMULATOR_NCCL_FAULT` asks for a fault of this kind on the current device.
bool has_nccl_fault(std::string_view kind);

}  // namespace emu
