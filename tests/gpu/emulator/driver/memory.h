// Device memory and pinned host memory. A device address is a host address.
#pragma once

#include <cstddef>
#include <cstdint>

namespace emu {

using Address = std::uintptr_t;

enum class Memory { device, pinned };

/// Whether the range lies inside one live allocation of that kind. Device memory must be the
/// current device's.
bool is_allocated(Memory kind, Address start, std::size_t bytes);

bool is_on_another_device(Address address);

}  // namespace emu
