/* Lets a process describe its own threads, for an agent that may not trace it. */
#pragma once

#include <stdbool.h>

#pragma GCC visibility push(hidden)

/* Sets the runtime folder, and the handler that writes every thread's Python stack to standard error
 * when it is called with `signal`. Call it once. Not signal-safe. */
void stacks_configure(const char *folder, void (*handler)(int), int signal);

/* Starts a thread that answers the agent, whoever holds the GIL. Not signal-safe. */
void stacks_serve(void);

/* Sets whether a thread that waits in a fault answers the agent, in place of that one. Signal-safe. */
void stacks_take_over(bool is_taken_over);

/* Writes the stacks if the agent has asked for them, and returns whether it had. The native frames
 * are those of the calling thread. Signal-safe. */
bool stacks_answer(bool with_native_frames);

#pragma GCC visibility pop
