// Streams are as late as CUDA allows: work runs only once the host, or work that the host waits
// for, depends on it. So whatever lacks a wait reliably sees stale data.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <thread>
#include <vector>

#include "../common/handles.h"
#include "context.h"

namespace emu {

/// Throws a `Refusal` for a fatal device error.
using Work = std::function<void()>;

/// Work in a stream's queue.
struct Task {
    Work work;
    /// Asked once the task is first in its queue, until it says yes. Empty means yes.
    std::function<bool()> can_start = {};
    /// Whether work on other devices waits for it.
    bool is_collective = false;
};

/// What a graph holds. It is called at each launch.
using Node = std::function<Task()>;

enum CaptureMode { CAPTURE_GLOBAL, CAPTURE_THREAD_LOCAL, CAPTURE_RELAXED };

struct Capture {
    CaptureMode mode;
    std::thread::id thread;
    std::vector<Node> nodes = {};
    bool invalidated = false;
};

struct Stream {
    /// Whether it and the legacy default stream wait for each other.
    bool blocking = true;
    int device = current_ordinal;
    std::deque<Task> queue = {};
    /// How much work has left the queue.
    size_t started = 0;
    /// The position after its last collective.
    size_t collectives_end = 0;
    std::optional<Capture> capture = {};
};

/// A point in a stream's work.
struct Marker {
    std::shared_ptr<Stream> stream;
    size_t position = 0;

    bool reached() const { return !stream || stream->started >= position; }
    /// Runs as much of the work before it as can start, and says whether that was all.
    bool advance() const;
    /// Runs the work before it, and waits for other threads where that needs them.
    void reach() const;
};

constexpr Handle LEGACY_STREAM = 0;

/// One of the current device's.
const std::shared_ptr<Stream>& find_stream(Handle stream);
Marker end_of(Handle stream);

/// Queues `work`, or records it if the stream is capturing.
void enqueue(Handle stream, Work work);
void enqueue_nodes(Handle stream, const std::vector<Node>& nodes);

/// The current device's.
void finish_all_work();
void discard_all_work(int device);

/// Refuses the call and spoils the capture, if `stream` is capturing.
void forbid_while_capturing(Stream& stream, int status, const char* reason);

/// For the calls that cuda.h says are "potentially unsafe" during a capture, by its mode.
void forbid_as_unsafe_in_capture();

void forbid_during_any_capture();

}  // namespace emu
