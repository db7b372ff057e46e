// Events, which tell the host or another stream that a stream has reached a point in its queue.
#include <chrono>
#include <memory>

#include "driver/driver.hpp"

using Clock = std::chrono::steady_clock;

// One recording of an event. A stream that waits for it is not affected if the event is recorded again.
struct Recording {
    std::atomic<bool> is_reached = false;
    Clock::time_point reached_at;
    std::mutex mutex;
    std::condition_variable was_reached;
    CUgraph capture = nullptr;  // This is set if the stream was capturing, and then it is never reached.
};

struct CUevent_st {
    CUcontext context = nullptr;
    bool has_timing = false;
    std::mutex mutex;
    std::shared_ptr<Recording> latest;
    bool is_destroyed = false;
};

namespace {

// Queries wait for this, as they would for a lock inside the driver.
std::mutex queries_mutex;
std::thread::id thread_that_blocks_queries;
Clock::time_point queries_blocked_until;

void wait_while_queries_are_blocked() {
    Lock lock(queries_mutex);
    bool is_exempt = std::this_thread::get_id() == thread_that_blocks_queries;
    Clock::time_point end = queries_blocked_until;
    lock.unlock();
    if (!is_exempt) {
        std::this_thread::sleep_until(end);
    }
}

CUresult mark_as_reached(Recording &recording) {
    Lock lock(recording.mutex);
    recording.reached_at = Clock::now();
    recording.is_reached = true;
    recording.was_reached.notify_all();
    return CUDA_SUCCESS;
}

CUresult sleep_until_reached(Recording &recording) {
    Lock lock(recording.mutex);
    recording.was_reached.wait(lock, [&] { return recording.is_reached.load(); });
    return CUDA_SUCCESS;
}

// Gives null for an event that has never been recorded.
CUresult find_recording(CUevent event, std::shared_ptr<Recording> *recording) {
    RETURN_ON_ERROR(sticky_error());
    if (event == nullptr) {
        return CUDA_ERROR_INVALID_HANDLE;
    }
    Lock lock(event->mutex);
    store_if_wanted(recording, event->latest);
    return event->is_destroyed ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS;
}

// Gives the recording for the host to ask about, if a capture does not forbid that.
CUresult find_recording_to_ask(CUevent event, std::shared_ptr<Recording> *recording) {
    RETURN_ON_ERROR(find_recording(event, recording));
    CUgraph capture = *recording ? (*recording)->capture : nullptr;
    if (capture == nullptr) {
        return check_unsafe_call();
    }
    if (!capture->is_capturing) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    capture->is_invalidated = true;
    return CUDA_ERROR_CAPTURED_EVENT;
}

bool is_pending(const std::shared_ptr<Recording> &recording) {
    return recording && !recording->is_reached;
}

// A stream that waits for a captured event becomes part of that capture.
CUresult join_capture(CUstream stream, CUgraph capture) {
    if (!capture->is_capturing) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    stream->capture = capture;
    return CUDA_SUCCESS;
}

}  // namespace

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    CUcontext context = nullptr;
    RETURN_ON_ERROR(require_context(&context));
    *event = new CUevent_st;
    (*event)->context = context;
    (*event)->has_timing = (flags & CU_EVENT_DISABLE_TIMING) == 0;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    RETURN_ON_ERROR(find_recording(event, nullptr));
    Lock lock(event->mutex);
    event->latest = nullptr;
    event->is_destroyed = true;
    return CUDA_SUCCESS;
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
    RETURN_ON_ERROR(find_recording(event, nullptr));
    RETURN_ON_ERROR(resolve_stream(&stream));
    if (event->context != stream->context) {
        return CUDA_ERROR_INVALID_HANDLE;
    }

    CUgraph capture = stream->capture;
    if (capture != nullptr && flags == CU_EVENT_RECORD_EXTERNAL) {
        Lock lock(capture->mutex);
        capture->external_events.push_back(event);
        return CUDA_SUCCESS;
    }

    auto recording = std::make_shared<Recording>();
    recording->capture = capture;
    if (capture == nullptr) {
        enqueue_record(stream, [=] { return mark_as_reached(*recording); });
    }
    Lock lock(event->mutex);
    event->latest = recording;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    return cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_DEFAULT);
}

CUresult cuEventQuery(CUevent event) {
    wait_while_queries_are_blocked();
    std::shared_ptr<Recording> recording;
    RETURN_ON_ERROR(find_recording_to_ask(event, &recording));
    return is_pending(recording) ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    std::shared_ptr<Recording> recording;
    RETURN_ON_ERROR(find_recording_to_ask(event, &recording));
    return wait_on_host([&] { return !is_pending(recording); });
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    std::shared_ptr<Recording> first;
    std::shared_ptr<Recording> second;
    RETURN_ON_ERROR(find_recording_to_ask(start, &first));
    RETURN_ON_ERROR(find_recording_to_ask(end, &second));
    bool are_timed = start->has_timing && end->has_timing;
    if (!are_timed || !first || !second) {
        return CUDA_ERROR_INVALID_HANDLE;
    }
    if (is_pending(first) || is_pending(second)) {
        return CUDA_ERROR_NOT_READY;
    }
    std::chrono::duration<float, std::milli> elapsed = second->reached_at - first->reached_at;
    *milliseconds = elapsed.count();
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    std::shared_ptr<Recording> recording;
    RETURN_ON_ERROR(find_recording(event, &recording));
    RETURN_ON_ERROR(resolve_stream(&stream));
    if (!recording) {
        return CUDA_SUCCESS;
    }
    if (recording->capture != nullptr) {
        return join_capture(stream, recording->capture);
    }
    CUgraph capture = stream->capture;
    if (capture != nullptr && flags != CU_EVENT_WAIT_EXTERNAL) {
        capture->is_invalidated = true;
        return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    }
    if (recording->is_reached) {
        return CUDA_SUCCESS;
    }
    return enqueue(stream, [=] { return sleep_until_reached(*recording); });
}

// Makes the event queries of every other thread block, until that many seconds from now.
extern "C" void standin_block_event_queries(double seconds) {
    std::chrono::duration<double> length(seconds);
    Lock lock(queries_mutex);
    thread_that_blocks_queries = std::this_thread::get_id();
    queries_blocked_until = Clock::now() + std::chrono::duration_cast<Clock::duration>(length);
}
