// Each allocation starts as poison and lies between unmapped guards. Addresses are never reused.
#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include "../common/poison.h"
#include "../common/settings.h"
#include "context.h"
#include "stream.h"
#include "waiting.h"

namespace emu {
namespace {

constexpr size_t PAGE = 4096;
constexpr size_t ALLOCATION_ALIGNMENT = 256;
constexpr size_t GUARD_BYTES = 1 << 20;
constexpr size_t POISON_FILE_BYTES = 8 << 20;

struct Allocation {
    Memory kind;
    size_t bytes;
    /// A stream-ordered free is on its way.
    bool freeing = false;
    int device = current_ordinal;
};

std::map<Address, Allocation>& allocations = *new std::map<Address, Allocation>;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

char* map(char* at, size_t bytes, int protection, int flags, int file = -1) {
    void* mapped =
        mmap(at, bytes, protection, flags | MAP_NORESERVE | (at ? MAP_FIXED : 0), file, 0);
    require(mapped != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY, "the host cannot map %zu bytes", bytes);
    return static_cast<char*>(mapped);
}

/// Mapped copy-on-write, so that a large allocation costs nothing until it is written.
int poison_file() {
    static const int file = [] {
        const int file = memfd_create("poison", MFD_CLOEXEC);
        require(ftruncate(file, POISON_FILE_BYTES) == 0, CUDA_ERROR_OUT_OF_MEMORY, "no memfd");
        char* contents = map(nullptr, POISON_FILE_BYTES, PROT_WRITE, MAP_SHARED, file);
        poison(contents, POISON_FILE_BYTES);
        munmap(contents, POISON_FILE_BYTES);
        return file;
    }();
    return file;
}

Address allocate(Memory kind, size_t bytes) {
    const size_t padded = round_up(bytes, ALLOCATION_ALIGNMENT), mapped = round_up(bytes, PAGE);
    if (kind == Memory::device) {
        const size_t free = settings().memory - current_device().bytes_in_use;
        require(bytes <= free, CUDA_ERROR_OUT_OF_MEMORY, "%zu bytes asked, %zu free", bytes, free);
        current_device().bytes_in_use += padded;
    }
    char* pages = map(nullptr, mapped + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS) +
                  GUARD_BYTES;
    for (size_t done = 0; done < mapped; done += POISON_FILE_BYTES) {
        map(pages + done, std::min(POISON_FILE_BYTES, mapped - done), PROT_READ | PROT_WRITE,
            MAP_PRIVATE, poison_file());
    }
    // As close to the upper guard as alignment allows.
    char* start = pages + mapped - padded;
    set_accessible(pages, mapped - padded, false);
    set_accessible(start + bytes, padded - bytes, false);
    allocations[Address(start)] = {kind, bytes};
    return Address(start);
}

void begin_release(Memory kind, Address start) {
    const auto found = allocations.find(start);
    require(found != allocations.end() && found->second.kind == kind && !found->second.freeing,
            CUDA_ERROR_INVALID_VALUE, "%#lx is not the start of a live allocation", start);
    if (kind == Memory::device) require_current(found->second.device, "memory");
    found->second.freeing = true;
}

void release(Address start) {
    const Allocation allocation = allocations.extract(start).mapped();
    if (allocation.kind == Memory::device) {
        device_at(allocation.device).bytes_in_use -=
            round_up(allocation.bytes, ALLOCATION_ALIGNMENT);
    }
    map(reinterpret_cast<char*>(start / PAGE * PAGE), round_up(allocation.bytes, PAGE), PROT_NONE,
        MAP_PRIVATE | MAP_ANONYMOUS);
}

/// cuda.h says only that a free "may" wait for the device, so this one does not.
void free_now(Memory kind, Address start) {
    forbid_as_unsafe_in_capture();
    if (!start) return;
    wait_for_half_launched_collectives("freeing memory");
    begin_release(kind, start);
    release(start);
}

void forbid_graph_memory(Handle stream) {
    forbid_while_capturing(*find_stream(stream), CUDA_ERROR_NOT_SUPPORTED,
                           "memory that a graph owns is not emulated");
}

/// The live allocation that holds the whole range, if any.
const Allocation* find_allocation(Address start, size_t bytes) {
    const auto after = allocations.upper_bound(start);
    if (after == allocations.begin()) return nullptr;
    const auto& [base, allocation] = *std::prev(after);
    const bool holds = bytes <= allocation.bytes && start - base <= allocation.bytes - bytes;
    return holds ? &allocation : nullptr;
}

}  // namespace

bool is_allocated(Memory kind, Address start, size_t bytes) {
    const Allocation* found = find_allocation(start, bytes);
    return found && found->kind == kind &&
           (kind == Memory::pinned || found->device == current_ordinal);
}

bool is_on_another_device(Address address) {
    const Allocation* found = find_allocation(address, 1);
    return found && found->kind == Memory::device && found->device != current_ordinal;
}

extern "C" {

int cuMemGetInfo_v2(size_t* free, size_t* total) {
    return context_call(__func__, [&] {
        *total = settings().memory;
        *free = *total - current_device().bytes_in_use;
    });
}

int cuMemAlloc_v2(Address* start, size_t bytes) {
    return context_call(__func__, [&] {
        forbid_as_unsafe_in_capture();
        require(bytes > 0, CUDA_ERROR_INVALID_VALUE, "cannot allocate 0 bytes");
        wait_for_half_launched_collectives("allocating memory");
        *start = allocate(Memory::device, bytes);
    });
}

int cuMemFree_v2(Address start) {
    return context_call(__func__, [&] { free_now(Memory::device, start); });
}

int cuMemAllocAsync(Address* start, size_t bytes, Handle stream) {
    return context_call(__func__, [&] {
        forbid_graph_memory(stream);
        forbid_as_unsafe_in_capture();
        // The pool can hand on what this stream has freed.
        if (bytes > settings().memory - current_device().bytes_in_use) end_of(stream).reach();
        *start = bytes > 0 ? allocate(Memory::device, bytes) : 0;
    });
}

int cuMemFreeAsync(Address start, Handle stream) {
    return context_call(__func__, [&] {
        forbid_graph_memory(stream);
        forbid_as_unsafe_in_capture();
        if (!start) return;
        begin_release(Memory::device, start);
        enqueue(stream, [start] { release(start); });
    });
}

int cuMemHostAlloc(Address* start, size_t bytes, unsigned flags) {
    return context_call(__func__, [&] {
        forbid_as_unsafe_in_capture();
        require(flags < 8, CUDA_ERROR_INVALID_VALUE, "unknown flags %u", flags);
        wait_for_half_launched_collectives("pinning memory");
        *start = bytes > 0 ? allocate(Memory::pinned, bytes) : 0;
    });
}

int cuMemFreeHost(Address start) {
    return context_call(__func__, [&] { free_now(Memory::pinned, start); });
}

}  // extern "C"
}  // namespace emu
