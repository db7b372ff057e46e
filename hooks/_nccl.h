/* Gives the agent the counters of torch's NCCL recorder, without the GIL. */
#pragma once

#include <stddef.h>

/* Finds torch's function, if torch has loaded CUDA. `hazards` counts the calls in flight that may
 * change the maps that a dump walks. Not signal-safe. */
void nccl_configure(const volatile ptrdiff_t *hazards);

/* Waits briefly if a dump is under way. Call it right after raising that count. Signal-safe. */
void nccl_outwait_dump(void);

/* Writes the recorder's state to `draft`, and renames that to `path`. Not signal-safe. */
void nccl_answer(const char *draft, const char *path);
