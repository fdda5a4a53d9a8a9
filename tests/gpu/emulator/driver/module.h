// Loaded kernels.
#pragma once

#include <string>

#include "../common/handles.h"
#include "../device/runtime.h"
#include "context.h"

namespace emu {

/// The most shared memory that a block gets without opting in, and the most that can be static.
constexpr usize DEFAULT_SHARED_BYTES = 48 << 10;

struct Function {
    std::string name;
    const Kernel* kernel;
    usize static_shared_bytes;
    usize max_dynamic_shared_bytes;
    int device = current_ordinal;
};

const std::shared_ptr<Function>& find_function(Handle function);

}  // namespace emu
