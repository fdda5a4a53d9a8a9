// Copies and fills, which wait for the device only where "API synchronization behavior" in the
// driver's manual says that they do.
#include <cstring>

#include "context.h"
#include "memory.h"
#include "stream.h"

namespace emu {
namespace {

void* pointer(Address address) { return reinterpret_cast<void*>(address); }

void require_on_device(Address start, size_t bytes) {
    require(is_allocated(Memory::device, start, bytes), CUDA_ERROR_INVALID_VALUE,
            "%zu bytes at %#lx are not inside one allocation of this device", bytes, start);
}

/// For queued work, whose memory was there when it was queued.
void require_still_allocated(Memory kind, Address start, size_t bytes) {
    require(is_allocated(kind, start, bytes), CUDA_ERROR_ILLEGAL_ADDRESS,
            "memory at %#lx was freed before a queued copy or fill ran", start);
}

bool is_pinned(Address start, size_t bytes) {
    if (!is_allocated(Memory::pinned, start, 1)) return false;
    require(is_allocated(Memory::pinned, start, bytes), CUDA_ERROR_INVALID_VALUE,
            "%zu bytes at %#lx run past their pinned allocation", bytes, start);
    return true;
}

void forbid_pageable_in_capture(Handle stream) {
    forbid_while_capturing(*find_stream(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                           "a captured copy needs pinned host memory");
}

Work copy(Memory target_kind, Address target, Memory source_kind, Address source, size_t bytes) {
    return [=] {
        require_still_allocated(target_kind, target, bytes);
        require_still_allocated(source_kind, source, bytes);
        std::memmove(pointer(target), pointer(source), bytes);
    };
}

void copy_to_device(Address target, Address source, size_t bytes, Handle stream) {
    if (bytes == 0) return;
    require_on_device(target, bytes);
    if (is_pinned(source, bytes)) {
        return enqueue(stream, copy(Memory::device, target, Memory::pinned, source, bytes));
    }
    // The manual says only that pageable memory "might" be staged before the call returns.
    forbid_pageable_in_capture(stream);
    enqueue(stream, [=] {
        require_still_allocated(Memory::device, target, bytes);
        std::memcpy(pointer(target), pointer(source), bytes);
    });
}

void copy_to_host(Address target, Address source, size_t bytes, Handle stream) {
    if (bytes == 0) return;
    require_on_device(source, bytes);
    if (is_pinned(target, bytes)) {
        return enqueue(stream, copy(Memory::pinned, target, Memory::device, source, bytes));
    }
    forbid_pageable_in_capture(stream);
    enqueue(stream, [=] {
        require_still_allocated(Memory::device, source, bytes);
        std::memcpy(pointer(target), pointer(source), bytes);
    });
    end_of(stream).reach();
}

}  // namespace

extern "C" {

int cuMemcpyHtoDAsync_v2(Address target, Address source, size_t bytes, Handle stream) {
    return context_call(__func__, [&] { copy_to_device(target, source, bytes, stream); });
}

int cuMemcpyDtoHAsync_v2(Address target, Address source, size_t bytes, Handle stream) {
    return context_call(__func__, [&] { copy_to_host(target, source, bytes, stream); });
}

int cuMemcpyHtoD_v2(Address target, Address source, size_t bytes) {
    return context_call(__func__, [&] {
        forbid_as_unsafe_in_capture();
        end_of(LEGACY_STREAM).reach();
        copy_to_device(target, source, bytes, LEGACY_STREAM);
        end_of(LEGACY_STREAM).reach();
    });
}

int cuMemcpyDtoH_v2(Address target, Address source, size_t bytes) {
    return context_call(__func__, [&] {
        forbid_as_unsafe_in_capture();
        copy_to_host(target, source, bytes, LEGACY_STREAM);
        end_of(LEGACY_STREAM).reach();
    });
}

int cuMemcpyDtoDAsync_v2(Address target, Address source, size_t bytes, Handle stream) {
    return context_call(__func__, [&] {
        if (bytes == 0) return;
        require_on_device(target, bytes);
        require_on_device(source, bytes);
        enqueue(stream, copy(Memory::device, target, Memory::device, source, bytes));
    });
}

int cuMemsetD8Async(Address target, unsigned char value, size_t bytes, Handle stream) {
    return context_call(__func__, [&] {
        if (bytes == 0) return;
        require_on_device(target, bytes);
        enqueue(stream, [=] {
            require_still_allocated(Memory::device, target, bytes);
            std::memset(pointer(target), value, bytes);
        });
    });
}

}  // extern "C"
}  // namespace emu
