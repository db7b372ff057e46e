/* Finds and signals this process's threads, with nothing that a signal handler may not call. */
#pragma once

#include <sys/types.h>

#pragma GCC visibility push(hidden)

/* Returns the kernel's id of the calling thread. Signal-safe. */
pid_t this_thread(void);

/* Sends the signal to one thread of this process. Signal-safe. */
void signal_thread(pid_t thread, int signal);

/* Sends the signal to every thread but the caller. `tasks` is /proc/self/task, opened. Signal-safe. */
void signal_other_threads(int tasks, int signal);

#pragma GCC visibility pop
