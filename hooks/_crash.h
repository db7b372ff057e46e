/* The crash handler, as _module.c offers it to Python. _crash.c explains how it works. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#pragma GCC visibility push(hidden)

/* Sets for how long a dying process waits for its capture, and gives the calling thread a second
 * stack on which to handle an overflow of its first. Call it once. Not signal-safe. */
void crash_configure(double hold_s);

/* Puts our handler on top for each fatal signal. `passes_on` says that the handlers below print,
 * raise the signal again and return. Signal-safe. */
void crash_arm(bool passes_on);

/* Takes our handlers off and keeps them off, or with false puts them back. Signal-safe. */
void crash_stand_aside(bool aside);

/* Sets whether a crash is reported as one on the way out. Signal-safe. */
void crash_set_exiting(bool value);

/* Sends the agent a message, and waits until it has captured the job. Signal-safe. */
void crash_hold(const void *message, size_t size);

/* Puts a handler that tells the agent in front of Python's handler for SIGTERM. Signal-safe. */
void crash_note_sigterm(void);

#pragma GCC visibility pop
