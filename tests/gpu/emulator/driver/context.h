// Each device's primary context, and the checks that begin every driver call.
#pragma once

#include <mutex>

#include "../common/refusal.h"
#include "../common/settings.h"
#include "status.h"

namespace emu {

/// Held for the whole of every call, and so while queued work runs, unless the call has to wait for
/// another thread.
extern std::mutex driver_lock;

struct Device {
    Card card;
    int context_references = 0;
    size_t bytes_in_use = 0;
    /// A fatal error, which every later call that needs the context returns. The first of them
    /// prints its reason.
    Refusal fatal = {CUDA_SUCCESS, ""};
};

Device& device_at(int ordinal);

/// The device of this thread's context or, while queued work runs, that of its stream.
extern thread_local int current_ordinal;
constexpr int NO_DEVICE = -1;

inline Device& current_device() { return device_at(current_ordinal); }
inline bool on_faulty_device() { return current_ordinal == settings().faulty_device; }

/// Refuses a `kind` of object that belongs to `owner`, unless that is the current device.
void require_current(int owner, const char* kind);

void require_no_fatal_error(int ordinal);
void require_initialized();
void require_context();

/// Fails the call `name` if `GPU_EMULATOR_REFUSE` says so.
void inject_refusal(const char* name);

/// Makes device 0's context current if none is, as libraries built on the CUDA runtime do.
void bind_primary_context();

/// A call that needs only `cuInit`.
template <class Body>
int device_call(const char* name, Body body) {
    const std::lock_guard lock(driver_lock);
    return report(name, [&] { require_initialized(), body(); });
}

/// A call that needs a current context with no fatal error.
template <class Body>
int context_call(const char* name, Body body) {
    return device_call(name, [&] { require_context(), inject_refusal(name), body(); });
}

}  // namespace emu
