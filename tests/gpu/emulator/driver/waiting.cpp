#include "waiting.h"

#include <condition_variable>
#include <list>

#include "context.h"

namespace emu {
namespace {

std::condition_variable_any& changed = *new std::condition_variable_any;

/// What the threads in `wait_for_half_launched_collectives` are doing.
std::list<const char*>& waiting_calls = *new std::list<const char*>;

}  // namespace

int half_launched_collectives = 0;

void wait_for_another_thread() { changed.wait(driver_lock); }

void wake_waiting_threads() { changed.notify_all(); }

void wait_for_half_launched_collectives(const char* doing) {
    const auto entry = waiting_calls.insert(waiting_calls.end(), doing);
    while (half_launched_collectives > 0) wait_for_another_thread();
    waiting_calls.erase(entry);
}

void forbid_launch_behind_a_waiting_call() {
    if (half_launched_collectives == 0 || waiting_calls.empty()) return;
    throw Refusal{CUDA_ERROR_ILLEGAL_STATE,
                  format("deadlock: another thread is %s, and so waits for this collective",
                         waiting_calls.front())};
}

}  // namespace emu
