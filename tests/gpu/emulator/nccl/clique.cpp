#include "clique.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "../device/numbers.h"
#include "../driver/waiting.h"

namespace emu {

struct Operation {
    int rank;
    Call call;
    /// By rank, the other ranks' parts in it that have been launched.
    std::map<int, std::shared_ptr<Operation>> partners = {};
    /// A fault or a mismatch keeps it from ever arriving, as it would hang a real one.
    bool is_stuck = false;
    /// Its stream has got this far.
    bool arrived = false;
    bool done = false;
};

namespace {

const char* find_mismatch(const Operation& a, const Operation& b) {
    const bool both_reduce = a.call.kind == Kind::all_reduce && b.call.kind == Kind::all_reduce;
    const bool one_reduces = a.call.kind == Kind::all_reduce || b.call.kind == Kind::all_reduce;
    if (!both_reduce && (one_reduces || a.call.kind == b.call.kind)) return "the operation";
    if (a.call.count != b.call.count) return "the count";
    if (a.call.type != b.call.type) return "the type";
    if (a.call.captured != b.call.captured) return "whether it is in a graph";
    if (a.call.serials.at(b.rank) != b.call.serials.at(a.rank)) return "which call it replays";
    return nullptr;
}

/// Pairs `own` with the peer's oldest unmatched launch, or leaves it for the peer's next.
void match(Clique& clique, const std::shared_ptr<Operation>& own, int peer) {
    auto& waiting = clique[peer].unmatched[own->rank];
    if (waiting.empty()) {
        if (clique[own->rank].aborted) return;
        clique[own->rank].unmatched[peer].push_back(own);
        half_launched_collectives++;
        return;
    }
    const std::shared_ptr<Operation> other = std::move(waiting.front());
    waiting.pop_front();
    half_launched_collectives--;
    if (const char* mismatch = find_mismatch(*own, *other)) {
        std::fprintf(stderr, "gpu emulator: nccl: ranks %d and %d differ in %s\n", peer, own->rank,
                     mismatch);
        own->is_stuck = true;
        clique[own->rank].async_error = ncclInvalidUsage;
    }
    own->partners[peer] = other;
    other->partners[own->rank] = own;
}

void inject_fault(Rank& rank, Operation& operation) {
    if (rank.launches++ != settings().nccl_fault.after) return;
    operation.is_stuck = has_nccl_fault("absent") || has_nccl_fault("error");
    if (has_nccl_fault("error")) rank.async_error = ncclSystemError;
}

/// In place. Like a ring, it rounds to the type after each rank.
void add(const Call& call, char* sums) {
    const Format format = call.type == ncclFloat16 ? Format::f16 : Format::bf16;
    for (size_t i = 0; i < call.count; i++) {
        if (call.type == ncclFloat32) {
            reinterpret_cast<float*>(sums)[i] += reinterpret_cast<const float*>(call.source)[i];
        } else {
            u16& sum = reinterpret_cast<u16*>(sums)[i];
            const u16 value = reinterpret_cast<const u16*>(call.source)[i];
            sum = narrow(format, widen(format, sum) + widen(format, value));
        }
    }
}

/// Does every rank's part. A send and its receive are a sum with one source and one target.
void carry_out(const Clique& clique, const std::shared_ptr<Operation>& own) {
    auto parts = own->partners;
    parts[own->rank] = own;
    std::vector<char> result;
    for (const auto& [rank, part] : parts) {
        const Call& call = part->call;
        current_ordinal = clique[rank].device;
        for (const Address start : {call.source, call.target}) {
            require(!start || is_allocated(Memory::device, start, call.bytes()),
                    CUDA_ERROR_ILLEGAL_ADDRESS, "rank %d's memory was freed too early", rank);
        }
        const char* source = reinterpret_cast<const char*>(call.source);
        if (!source) continue;
        result.empty() ? result.assign(source, source + call.bytes()) : add(call, result.data());
    }
    for (const auto& [rank, part] : parts) {
        char* target = reinterpret_cast<char*>(part->call.target);
        if (target) std::ranges::copy(result, target);
        part->done = true;
        part->partners.clear();
    }
}

}  // namespace

bool has_nccl_fault(std::string_view kind) {
    return on_faulty_device() && kind == settings().nccl_fault.kind;
}

Task launch(const std::shared_ptr<Clique>& clique, int rank, const Call& call) {
    forbid_launch_behind_a_waiting_call();
    const auto own = std::make_shared<Operation>(rank, call);
    inject_fault((*clique)[rank], *own);
    for (const auto& [peer, serial] : call.serials) match(*clique, own, peer);

    const auto is_over = [=] { return own->done || (*clique)[rank].aborted; };
    const auto can_start = [=] {
        own->arrived = !own->is_stuck;
        const auto is_there = [&](const auto& partner) {
            return partner.second->arrived && !(*clique)[partner.first].aborted;
        };
        const size_t there = std::ranges::count_if(own->partners, is_there);
        return is_over() || (own->arrived && there == own->call.serials.size());
    };
    const auto work = [=] {
        if (!is_over()) carry_out(*clique, own);
    };
    return {work, can_start, true};
}

void abort_rank(Rank& rank) {
    rank.aborted = true;
    for (const auto& [peer, launches] : std::exchange(rank.unmatched, {})) {
        half_launched_collectives -= launches.size();
    }
    wake_waiting_threads();
}

}  // namespace emu
