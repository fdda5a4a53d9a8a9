// Loads what the stand-in NVRTC compiled.
#include "module.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <set>

#include "../common/image.h"
#include "../common/settings.h"
#include "context.h"
#include "waiting.h"

namespace emu {
namespace {

struct Module {
    void* library;
    std::map<std::string, Handle> functions = {};
    int device = current_ordinal;
};

Handles<Module>& modules = *new Handles<Module>{"module", CUDA_ERROR_INVALID_HANDLE};
Handles<Function>& functions = *new Handles<Function>{"function", CUDA_ERROR_INVALID_HANDLE};

/// Libraries stay loaded, because queued work may outlive its module's handle.
void* load_library(std::string_view contents) {
    static auto& loaded = *new std::map<std::string, void*, std::less<>>;
    if (const auto found = loaded.find(contents); found != loaded.end()) return found->second;
    const int file = memfd_create("kernels", MFD_CLOEXEC);
    require(write(file, contents.data(), contents.size()) == ssize_t(contents.size()),
            CUDA_ERROR_OUT_OF_MEMORY, "the host cannot hold the image");
    void* library = dlopen(format("/proc/self/fd/%d", file).c_str(), RTLD_NOW);
    if (!library) throw Refusal{CUDA_ERROR_INVALID_IMAGE, dlerror()};
    return loaded[std::string(contents)] = library;
}

usize static_shared_bytes(void* library, const Kernel& kernel) {
    const auto* uses = static_cast<const SharedUse* const*>(dlsym(library, "emu_shared_uses"));
    std::set<std::pair<u64, u64>> seen;
    usize total = 0;
    for (const SharedUse* use = uses[0]; use != uses[1]; use++) {
        Dl_info owner;
        if (dladdr(use->code, &owner) &&
            owner.dli_saddr == reinterpret_cast<void*>(kernel.function) &&
            seen.emplace(use->declaration, use->bytes).second) {
            total += use->bytes;
        }
    }
    return total;
}

enum FunctionAttribute {
    MAX_THREADS_PER_BLOCK = 0,
    SHARED_SIZE_BYTES = 1,
    MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    PREFERRED_SHARED_MEMORY_CARVEOUT = 9,
};

}  // namespace

const std::shared_ptr<Function>& find_function(Handle function) { return functions.at(function); }

extern "C" {

int cuModuleLoadData(Handle* module, const char* image) {
    return context_call(__func__, [&] {
        ImageHeader header;
        require(std::strncmp(image, header.magic, sizeof header.magic) == 0,
                CUDA_ERROR_INVALID_IMAGE, "the image is not from the stand-in NVRTC");
        std::memcpy(&header, image, sizeof header);
        const int built = header.architecture, card = current_device().card.architecture;
        require(built / 10 == card / 10 && built <= card, CUDA_ERROR_NO_BINARY_FOR_GPU,
                "a cubin for sm_%d does not run on sm_%d", built, card);
        require(header.toolkit_version / 1000 <= settings().driver_version / 1000,
                CUDA_ERROR_INVALID_IMAGE,
                "the cubin is from a toolkit that is newer than the driver");
        wait_for_half_launched_collectives("loading a module");
        *module = modules.add({load_library({image + sizeof header, header.library_bytes})});
    });
}

int cuModuleUnload(Handle module) {
    return context_call(__func__, [&] {
        for (const auto& [name, function] : modules.at(module)->functions)
            functions.remove(function);
        modules.remove(module);
    });
}

int cuModuleGetFunction(Handle* function, Handle handle, const char* name) {
    return context_call(__func__, [&] {
        Module& module = *modules.at(handle);
        require_current(module.device, "module");
        if (!module.functions.contains(name)) {
            const auto* kernel = static_cast<const Kernel*>(
                dlsym(module.library, format("emu_kernel_%s", name).c_str()));
            require(kernel && dlsym(module.library, name), CUDA_ERROR_NOT_FOUND,
                    "the module has no extern \"C\" kernel %s", name);
            const usize shared = static_shared_bytes(module.library, *kernel);
            require(shared <= DEFAULT_SHARED_BYTES, CUDA_ERROR_INVALID_IMAGE,
                    "%s has %zu bytes of static shared memory, above 48 KiB", name, shared);
            module.functions[name] =
                functions.add({name, kernel, shared, DEFAULT_SHARED_BYTES - shared});
        }
        *function = module.functions[name];
    });
}

int cuFuncGetAttribute(int* value, FunctionAttribute attribute, Handle handle) {
    return context_call(__func__, [&] {
        const Function& function = *functions.at(handle);
        switch (attribute) {
            case MAX_THREADS_PER_BLOCK: *value = function.kernel->max_threads; break;
            case SHARED_SIZE_BYTES: *value = function.static_shared_bytes; break;
            case MAX_DYNAMIC_SHARED_SIZE_BYTES: *value = function.max_dynamic_shared_bytes; break;
            default:
                require(false, CUDA_ERROR_NOT_SUPPORTED, "attribute %d is not emulated", attribute);
        }
    });
}

int cuFuncSetAttribute(Handle handle, FunctionAttribute attribute, int value) {
    return context_call(__func__, [&] {
        Function& function = *functions.at(handle);
        if (attribute == PREFERRED_SHARED_MEMORY_CARVEOUT) {
            return require(-1 <= value && value <= 100, CUDA_ERROR_INVALID_VALUE,
                           "not a percentage");
        }
        require(attribute == MAX_DYNAMIC_SHARED_SIZE_BYTES, CUDA_ERROR_INVALID_VALUE,
                "attribute %d cannot be set", attribute);
        const usize limit = current_device().card.shared_kib << 10;
        require(
            value >= 0 && function.static_shared_bytes + value <= limit, CUDA_ERROR_INVALID_VALUE,
            "%s asks for %zu static and %d dynamic bytes of shared memory, but the card has %zu",
            function.name.c_str(), function.static_shared_bytes, value, limit);
        function.max_dynamic_shared_bytes = value;
    });
}

}  // extern "C"
}  // namespace emu
