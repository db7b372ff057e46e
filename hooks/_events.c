/* Records events on the job's own threads. _events.h describes the functions. */
#define _GNU_SOURCE
#include "_events.h"

#include <pthread.h>
#include <stddef.h>
#include <string.h>

enum {
    /* A busy job has its spans freed this often, which is long before it runs out of them. */
    CLAIMS_BETWEEN_QUERIES = POOL_SPANS / 4,
    NO_DEVICE = -1,
};

struct event_pool pool;

static atomic_uint next_span;
static _Atomic(int64_t) next_order;
static atomic_int last_devices[MOST_CHANNELS];

/* The call that this thread is in, and the last one that it has issued. */
static _Thread_local struct span *open_span;
static _Thread_local struct call_range last_call;
static _Thread_local bool last_call_needs_a_wait;

/* ---- On and off ---- */

void events_stop(void) {
    pool.is_on = false;
}

static void stop_in_forked_children(void) {
    /* A child must not write its parent's ring, and cannot use its parent's CUDA. */
    pthread_atfork(NULL, NULL, events_stop);
}

const char *events_start(struct ring_layout ring) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const char *missing = cuda_find_functions();
    if (missing != NULL) {
        return missing;
    }
    pthread_once(&once, stop_in_forked_children);

    /* A forked child that becomes a rank has a copy of its parent's pool. */
    memset(&pool, 0, sizeof pool);
    for (int channel = 0; channel < MOST_CHANNELS; channel++) {
        last_devices[channel] = NO_DEVICE;
    }
    pool.ring = ring;
    pool.is_on = true;
    if (!queries_start()) {
        pool.is_on = false;
        return "a thread";
    }
    return NULL;
}

/* ---- Spans ---- */

/* Returns a span that is now the caller's, or null if all are in use. */
static struct span *claim_span(void) {
    if (atomic_fetch_add(&pool.spans_in_use, 1) >= POOL_SPANS) {
        pool.spans_in_use--;
        return NULL;
    }
    unsigned claims = ++pool.claims;
    if (claims % CLAIMS_BETWEEN_QUERIES == 0) {
        queries_wake();
    }
    /* The count has reserved a span, so the search ends. */
    for (;;) {
        struct span *span = &pool.spans[next_span++ % POOL_SPANS];
        enum span_state expected = SPAN_FREE;
        if (atomic_compare_exchange_strong(&span->state, &expected, SPAN_CLAIMED)) {
            return span;
        }
    }
}

/* Returns whether the point's event is now in the stream. Otherwise the point is skipped. */
static bool record_point(struct point *point, int device) {
    int result = pool.is_on ? cuda_record(&point->event, device) : CUDA_NOT_NOW;
    if (result == CUDA_DONE) {
        queries_stop_at_exit();
        point->order = next_order++;
        point->state = POINT_QUEUED;
        return true;
    }
    if (result != CUDA_NOT_NOW) {
        pool_fail(result);
    }
    point->state = POINT_SKIPPED;
    return false;
}

/* Returns a span whose first event has been recorded, or null. */
static struct span *begin_span(struct call_range calls, bool is_a_wait) {
    struct span *span = claim_span();
    if (span == NULL) {
        return NULL;
    }
    span->calls = calls;
    span->has_work = false;
    span->is_a_wait = is_a_wait;
    span->begin.state = POINT_PENDING;
    span->end.state = POINT_PENDING;
    /* The span is shown before the record, which blocks if the stream's queue is full. */
    span->state = SPAN_IN_USE;
    if (!record_point(&span->begin, calls.device)) {
        span->end.state = POINT_SKIPPED;
        return NULL;
    }
    return span;
}

static void end_span(struct span *span, bool follows_the_calls) {
    if (follows_the_calls) {
        record_point(&span->end, span->calls.device);
    } else {
        span->end.state = POINT_SKIPPED;
    }
}

/* ---- Calls ---- */

static int choose_device(int channel, int device, bool is_barrier) {
    if (!is_barrier) {
        atomic_store_explicit(&last_devices[channel], device, memory_order_relaxed);
        return device;
    }
    int last_device = last_devices[channel];
    return last_device == NO_DEVICE ? device : last_device;
}

/* The counts stay true as lower bounds, but nobody has yet looked whether the device has reached the new call. */
static void withdraw_exactness(int channel) {
    int64_t *words = channel_words(channel);
    store_word(words + pool.ring.c_started_ns, 0);
    store_word(words + pool.ring.c_finished_ns, 0);
}

void events_begin_call(int channel, int64_t seq, int device, bool is_barrier) {
    open_span = NULL;
    last_call_needs_a_wait = false;
    if (!pool.is_on || channel >= MOST_CHANNELS || device < 0) {
        return;
    }
    withdraw_exactness(channel);
    struct call_range call = {
        .channel = channel,
        .device = choose_device(channel, device, is_barrier),
        .first_seq = seq,
        .last_seq = seq,
    };
    open_span = begin_span(call, false);
}

void events_end_call(bool has_raised, bool is_synchronous, bool has_work) {
    struct span *span = open_span;
    if (span == NULL) {
        return;
    }
    open_span = NULL;
    span->has_work = has_work;
    last_call = span->calls;
    last_call_needs_a_wait = !has_raised && has_work;
    bool gets_an_event = is_synchronous && !has_raised;
    if (!gets_an_event) {
        /* A call is open for as long as the thread is inside it. From here on that is no longer known. */
        store_word(channel_words(last_call.channel) + pool.ring.c_finished_ns, 0);
    }
    end_span(span, gets_an_event);
}

/* ---- Waits ---- */

bool events_take_call_to_wait_for(struct call_range *call) {
    bool is_there = last_call_needs_a_wait;
    last_call_needs_a_wait = false;
    *call = last_call;
    return is_there;
}

struct span *events_begin_wait(struct call_range calls) {
    return pool.is_on ? begin_span(calls, true) : NULL;
}

struct span *events_begin_wait_for_last_call(int channel, int64_t seq) {
    if (channel >= MOST_CHANNELS || last_devices[channel] == NO_DEVICE) {
        return NULL;
    }
    struct call_range call = {.channel = channel, .device = last_devices[channel], .first_seq = seq, .last_seq = seq};
    return events_begin_wait(call);
}

void events_end_wait(struct span *span, bool has_waited) {
    if (span != NULL) {
        end_span(span, has_waited);
    }
}
