// Writes calls to the ring, as _ring.py does. The build defines the numbers of _layout.py before this file.
//
// Any number of threads write at once, and the agent reads meanwhile, so every shared word is used atomically.
#pragma once

#include <atomic>
#include <cstdint>

namespace flightrec {
namespace {

// This is CALL of _layout.py.
struct Call {
    int64_t stamp;
    int64_t status;
    int64_t torch_seq;
    int64_t seq;
    int64_t at_ns;
    int32_t channel_index;
    int32_t op_offset;
    int32_t stack_offset;
    int32_t thread_id;
    int32_t root;
    int32_t tag;
    int32_t batch;
    int32_t asynchronous;
    char operands[OPERANDS_BYTES];
    int64_t stamp_again;
};
static_assert(sizeof(Call) == CALL_BYTES);

inline int64_t load(const int64_t &word) {
    return __atomic_load_n(&word, __ATOMIC_ACQUIRE);
}

inline void store(int64_t &word, int64_t value) {
    __atomic_store_n(&word, value, __ATOMIC_RELEASE);
}

// Adds 1 to a word, and returns its new value.
inline int64_t increment(int64_t &word) {
    return __atomic_add_fetch(&word, 1, __ATOMIC_SEQ_CST);
}

inline Call &slot_of(int64_t *ring, int64_t stamp) {
    Call *calls = reinterpret_cast<Call *>(ring + CALLS_AT / WORD_BYTES);
    return calls[stamp % MAX_CALLS];
}

// Writes a call that is being entered, and returns its stamp.
inline int64_t add_call(int64_t *ring, Call &call) {
    int64_t stamp = increment(ring[H_CALLS]);
    Call &slot = slot_of(ring, stamp);
    // The reader goes from the first stamp to the second, so they are written the other way round. While the fields
    // are copied, the first stamp keeps its old value.
    call.stamp = load(slot.stamp);
    call.stamp_again = stamp;
    store(slot.stamp_again, stamp);
    std::atomic_thread_fence(std::memory_order_release);
    slot = call;
    store(slot.stamp, stamp);
    return stamp;
}

// Writes how a call has ended, unless other threads have overwritten its slot while it lasted.
inline void end_call(int64_t *ring, int64_t stamp, int64_t status, int64_t torch_seq) {
    Call &slot = slot_of(ring, stamp);
    if (load(slot.stamp) == stamp) {
        store(slot.torch_seq, torch_seq);
        store(slot.status, status);
    }
}

}  // namespace
}  // namespace flightrec
