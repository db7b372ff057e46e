/* Records events around the job's calls, from which the ring learns how far the device has got.
 *
 * Both kernels of the tap use these functions. A record may block, so call them without the GIL. None of them is
 * signal-safe.
 */
#pragma once

#include "_event_pool.h"

#pragma GCC visibility push(hidden)

/* Turns the events on, once in a process. It calls no CUDA. Returns null, or the name of what is missing. */
const char *events_start(struct ring_layout ring);

/* Turns the events off for good. */
void events_stop(void);

/* Marks the place in the current stream at which a call is about to be issued.
 * A barrier's tensor does not tell its device, so `is_barrier` takes that of the channel's last call. */
void events_begin_call(int channel, int64_t seq, int device, bool is_barrier);

/* Ends the call that this thread has begun, if any. A synchronous one, outside a batch, gets a second event.
 * If it has left a Work, it may have run on another stream, and only a wait can show that it has finished. */
void events_end_call(bool has_raised, bool is_synchronous, bool has_work);

/* Returns whether this thread has issued a call that needs a wait since it last asked, and gives that call. */
bool events_take_call_to_wait_for(struct call_range *call);

/* Marks the place at which the current stream is about to wait for the calls. Returns null if it cannot. */
struct span *events_begin_wait(struct call_range calls);

/* The same for a channel's last call, which has that number. */
struct span *events_begin_wait_for_last_call(int channel, int64_t seq);

/* Ends such a wait. `has_waited` is false if the wait has failed. */
void events_end_wait(struct span *span, bool has_waited);

#pragma GCC visibility pop
