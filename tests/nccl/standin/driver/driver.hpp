// What the files of the driver share.
//
// No object here is ever freed, because the job's threads go on using them while the process exits.
#pragma once

#include <cuda.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "common/kernel.hpp"
#include "common/results.hpp"
#include "common/waiting.hpp"

using Lock = std::unique_lock<std::mutex>;

// The primary context of a device. There are no others.
struct CUctx_st {
    CUdevice device = 0;
    std::atomic<bool> is_active = false;
    CUstream default_stream = nullptr;
};

// A queue of tasks, with a thread that runs them in order.
struct CUstream_st {
    CUcontext context = nullptr;
    int priority = 0;
    std::mutex mutex;
    std::condition_variable has_tasks;
    std::deque<Task> tasks;
    std::atomic<uint64_t> queued = 0;
    std::atomic<uint64_t> finished = 0;
    std::atomic<uint64_t> places_taken = 0;  // By the unfinished tasks, apart from the records of events.
    std::atomic<CUgraph> capture = nullptr;
};

// A capture, and afterwards the graph that it has made.
struct CUgraph_st {
    uint64_t id = 0;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    std::thread::id capturing_thread;
    std::atomic<bool> is_capturing = true;
    std::atomic<bool> is_invalidated = false;
    std::mutex mutex;
    std::vector<Task> tasks;
    std::vector<CUevent> external_events;
};

// contexts.cpp

// Returns the error of the kernel that has faulted, or success if none has.
CUresult sticky_error();
void set_sticky_error(CUresult error);
// Gives the calling thread's context. It fails if there is none, or if a kernel has faulted.
CUresult require_context(CUcontext *context);
// Spins until the condition is met or a kernel has faulted.
CUresult wait_on_host(const Condition &is_met);

// streams.cpp

CUstream make_stream(CUcontext context, int priority);
std::vector<CUstream> all_streams();
// Replaces a handle that means "the default stream" with that stream. It fails if a kernel has faulted.
CUresult resolve_stream(CUstream *stream);
// Adds a task to the stream, or to its capture. It waits for room if the queue is full.
CUresult enqueue(CUstream stream, Task task);
// Adds the record of an event to a stream that does not capture. It takes no place in the queue.
void enqueue_record(CUstream stream, Task task);
CUresult wait_for_stream(CUstream stream);

// graphs.cpp

CUresult add_to_capture(CUgraph graph, Task task);
// Fails, and invalidates the captures concerned, if this thread may not make a call that is unsafe in a capture.
CUresult check_unsafe_call();
