// Streams, and the launches that fill their queues.
#include <pthread.h>
#include <signal.h>

#include "driver/driver.hpp"

namespace {

constexpr uint64_t QUEUE_DEPTH = 1024;

std::mutex streams_mutex;
auto &streams = *new std::vector<CUstream>;

Task take_next_task(CUstream stream) {
    Lock lock(stream->mutex);
    stream->has_tasks.wait(lock, [&] { return !stream->tasks.empty(); });
    Task task = std::move(stream->tasks.front());
    stream->tasks.pop_front();
    return task;
}

// A device takes none of the signals that are sent to the process.
void block_signals() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
}

// Runs the stream's tasks until a kernel faults, on this stream or another.
void run_stream(CUstream stream) {
    pthread_setname_np(pthread_self(), "standin-stream");
    block_signals();
    while (true) {
        Task task = take_next_task(stream);
        if (sticky_error() != CUDA_SUCCESS) {
            return;
        }
        CUresult result = task();
        if (result != CUDA_SUCCESS) {
            set_sticky_error(result);
            return;
        }
        stream->finished++;
    }
}

void add_task(CUstream stream, Task task) {
    Lock lock(stream->mutex);
    // torch makes over a hundred streams and uses few, so the thread starts with the first task.
    if (stream->queued == 0) {
        std::thread(run_stream, stream).detach();
    }
    stream->queued++;
    stream->tasks.push_back(std::move(task));
    stream->has_tasks.notify_one();
}

bool is_default_stream(CUstream stream) {
    return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

// Asking about a stream's progress makes no sense while it captures, so that fails in every capture mode.
CUresult check_progress_may_be_asked(CUstream stream) {
    CUgraph capture = stream->capture;
    if (capture != nullptr) {
        capture->is_invalidated = true;
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
    return check_unsafe_call();
}

}  // namespace

CUstream make_stream(CUcontext context, int priority) {
    CUstream stream = new CUstream_st;
    stream->context = context;
    stream->priority = priority;
    Lock lock(streams_mutex);
    streams.push_back(stream);
    return stream;
}

std::vector<CUstream> all_streams() {
    Lock lock(streams_mutex);
    return streams;
}

CUresult resolve_stream(CUstream *stream) {
    if (is_default_stream(*stream)) {
        CUcontext context = nullptr;
        RETURN_ON_ERROR(require_context(&context));
        *stream = context->default_stream;
    }
    return sticky_error();
}

CUresult enqueue(CUstream stream, Task task) {
    RETURN_ON_ERROR(resolve_stream(&stream));
    CUgraph capture = stream->capture;
    if (capture != nullptr) {
        return add_to_capture(capture, std::move(task));
    }

    auto has_room = [&] { return stream->places_taken < QUEUE_DEPTH; };
    RETURN_ON_ERROR(wait_on_host(has_room));

    stream->places_taken++;
    add_task(stream, [stream, task = std::move(task)] {
        CUresult result = task();
        stream->places_taken--;
        return result;
    });
    return CUDA_SUCCESS;
}

void enqueue_record(CUstream stream, Task task) {
    add_task(stream, std::move(task));
}

CUresult wait_for_stream(CUstream stream) {
    uint64_t last = stream->queued;
    return wait_on_host([&] { return stream->finished >= last; });
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned, int priority) {
    CUcontext context = nullptr;
    RETURN_ON_ERROR(require_context(&context));
    *stream = make_stream(context, priority);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    return cuStreamCreateWithPriority(stream, flags, 0);
}

CUresult cuStreamDestroy(CUstream) {
    return sticky_error();
}

CUresult cuStreamGetPriority(CUstream stream, int *priority) {
    RETURN_ON_ERROR(resolve_stream(&stream));
    *priority = stream->priority;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
    RETURN_ON_ERROR(resolve_stream(&stream));
    *context = stream->context;
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
    RETURN_ON_ERROR(resolve_stream(&stream));
    RETURN_ON_ERROR(check_progress_may_be_asked(stream));
    bool is_idle = stream->finished >= stream->queued;
    return is_idle ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream) {
    RETURN_ON_ERROR(resolve_stream(&stream));
    RETURN_ON_ERROR(check_progress_may_be_asked(stream));
    return wait_for_stream(stream);
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        CUstream stream, void **, void **) {
    if (kernel != nullptr) {
        return enqueue(stream, kernel->task);
    }
    return enqueue(stream, [] { return CUDA_SUCCESS; });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument) {
    return enqueue(stream, [=] {
        function(argument);
        return CUDA_SUCCESS;
    });
}
