// How one thread's call waits for another thread's, which only collectives make necessary.
#pragma once

namespace emu {

/// Gives up `driver_lock` until something may have changed.
void wait_for_another_thread();
void wake_waiting_threads();

/// Counts the pairs of ranks of which one has launched a collective, and the other not yet.
extern int half_launched_collectives;

/// For a call that may wait for every device, and that keeps all threads from launching meanwhile.
void wait_for_half_launched_collectives(const char* doing);

/// Refuses a collective's launch if such a call is waiting for it, since a real one would deadlock.
void forbid_launch_behind_a_waiting_call();

}  // namespace emu
