/* Lets a process describe its own threads. _stacks.h describes the public functions.
 *
 * Reading the frames of threads that run on can fault, and so can unwinding a crashed stack. So
 * short-lived children do both. Each shares our memory, but has descriptors and handlers of its own,
 * so the job goes on whatever happens to it. No thread of the job is signalled, since that would cut
 * its sleeps short.
 *
 * The agent asks by making PID.ask in the runtime folder. The answer is PID.stacks, which holds:
 *   - faulthandler's dump of every thread's Python frames
 *   - for each thread, a line "tid PTHREAD_T KERNEL_ID"
 *   - for a thread that waits in a fault, a line "native KERNEL_ID" and its native frames
 */
#define _GNU_SOURCE
#include "_stacks.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <execinfo.h>
#endif

#include "_nccl.h"
#include "_threads.h"

enum {
    FOLDER_BYTES = 108,
    PATH_BYTES = 160,
    LINE_BYTES = 64,
    CHUNK_BYTES = 4096,
    CHILD_STACK_BYTES = 128 << 10,
    CHILD_DEADLINE_S = 1,
    MOST_NATIVE_FRAMES = 128,
    CLOCK_TYPE_BITS = 3,
    IDLE_POLL_MS = 250,
    FAST_POLL_MS = 20,
    FAST_POLLS = 100,
};

/* A thread's heading in the dump is "Thread 0x..." or "Current thread 0x...". */
static const char THREAD_HEADING[] = "hread 0x";

static char runtime_folder[FOLDER_BYTES];
static void (*dump_handler)(int);
static int dump_signal;

/* Each of these holds a pid and not a flag, so that a forked child starts afresh. */
static atomic_int serving_process;
static atomic_int taken_over_process;
static atomic_int answering_process;

/* ---- Text, without printf ---- */

/* Writes the number in decimal with no NUL after it, and returns its end. Signal-safe. */
static char *put_number(char *end, uintptr_t value) {
    if (value >= 10) {
        end = put_number(end, value / 10);
    }
    *end = (char)('0' + value % 10);
    return end + 1;
}

/* Writes the path of this process's file with that suffix. Signal-safe. */
static void make_path(char *path, const char *suffix) {
    char *end = stpcpy(path, runtime_folder);
    end = stpcpy(end, "/");
    end = put_number(end, (uintptr_t)getpid());
    strcpy(end, suffix);
}

/* Signal-safe. */
static uintptr_t value_of_hex_digit(char digit) {
    return (uintptr_t)(digit <= '9' ? digit - '0' : digit - 'a' + 10);
}

/* ---- The children ---- */

/* Signal-safe. */
static void end_child(int signal) {
    _exit(signal);
}

/* Makes a fault or the deadline end this child quietly, and points its standard error at the draft. Signal-safe. */
static void prepare_child(const char *draft) {
    static const int ENDING_SIGNALS[] = {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE, SIGALRM};
    struct sigaction action = {.sa_handler = end_child};
    sigset_t mask;
    sigfillset(&mask);
    for (size_t index = 0; index < sizeof ENDING_SIGNALS / sizeof *ENDING_SIGNALS; index++) {
        sigaction(ENDING_SIGNALS[index], &action, NULL);
        sigdelset(&mask, ENDING_SIGNALS[index]);
    }
    sigprocmask(SIG_SETMASK, &mask, NULL);
    alarm(CHILD_DEADLINE_S);
    int file = open(draft, O_RDWR | O_CREAT | O_APPEND, 0600);
    if (file < 0 || dup2(file, STDERR_FILENO) < 0) {
        _exit(1);
    }
}

/* It can fault, so it is signal-safe only as a child. */
static int write_python_frames(void *draft) {
    prepare_child(draft);
    dump_handler(dump_signal);
    _exit(0);
}

/* Writes the kernel's id for a thread. It faults on one that has ended, so it is signal-safe only in a child. */
static void write_thread_id(uintptr_t thread) {
    clockid_t clock;
    if (thread == 0 || pthread_getcpuclockid((pthread_t)thread, &clock) != 0) {
        return;
    }
    /* No function gives another thread's id, but the id of its CPU clock is made from it. */
    pid_t kernel_id = ~(clock >> CLOCK_TYPE_BITS);
    char line[LINE_BYTES];
    char *end = stpcpy(line, "\ntid ");
    end = put_number(end, thread);
    end = stpcpy(end, " ");
    end = put_number(end, (uintptr_t)kernel_id);
    if (write(STDERR_FILENO, line, (size_t)(end - line)) < 0) {
        _exit(1);
    }
}

/* The state of a search for threads' headings, which may straddle two chunks of the dump. */
struct heading_search {
    size_t matched;   /* So many characters of THREAD_HEADING have been seen. */
    uintptr_t thread; /* This is the value of the digits after it, so far. */
};

/* Takes the dump's next character, and writes a thread's id at the end of its number. Signal-safe in a child. */
static void search_for_heading(struct heading_search *search, char character) {
    if (search->matched < strlen(THREAD_HEADING)) {
        bool goes_on = character == THREAD_HEADING[search->matched];
        search->matched = goes_on ? search->matched + 1 : 0;
    } else if (character != ' ') {
        search->thread = search->thread * 16 + value_of_hex_digit(character);
    } else {
        write_thread_id(search->thread);
        search->matched = 0;
        search->thread = 0;
    }
}

/* Adds the kernel's id for each thread, which the dump names by its pthread_t. Signal-safe as a child. */
static int write_thread_ids(void *draft) {
    prepare_child(draft);
    struct heading_search search = {0};
    char chunk[CHUNK_BYTES];
    off_t end_of_dump = lseek(STDERR_FILENO, 0, SEEK_END);
    off_t offset = 0;
    while (offset < end_of_dump) {
        ssize_t size = pread(STDERR_FILENO, chunk, sizeof chunk, offset);
        if (size <= 0) {
            break;
        }
        for (ssize_t index = 0; index < size; index++) {
            search_for_heading(&search, chunk[index]);
        }
        offset += size;
    }
    _exit(0);
}

/* Runs a task in a child that sends no signal at its end, and that the job's own wait() does not see. Signal-safe. */
static void run_in_child(int (*task)(void *), char *draft) {
    static _Alignas(64) char stack[CHILD_STACK_BYTES];
    pid_t child = clone(task, stack + sizeof stack, CLONE_VM | CLONE_VFORK, draft);
    if (child > 0) {
        waitpid(child, NULL, __WALL);
    }
}

/* Writes the calling thread's native frames. Signal-safe, because a child does the unwinding. */
static void write_native_frames(const char *draft) {
#ifdef __GLIBC__
    char heading[LINE_BYTES];
    char *end = stpcpy(heading, "\nnative ");
    end = put_number(end, (uintptr_t)this_thread());
    end = stpcpy(end, "\n");
    size_t heading_size = (size_t)(end - heading);
    /* The child of vfork runs on this very stack, which is the one to be unwound. */
    pid_t child = vfork();
    if (child == 0) {
        static void *frames[MOST_NATIVE_FRAMES];
        prepare_child(draft);
        if (write(STDERR_FILENO, heading, heading_size) > 0) {
            int frame_count = backtrace(frames, MOST_NATIVE_FRAMES);
            backtrace_symbols_fd(frames, frame_count, STDERR_FILENO);
        }
        _exit(0);
    }
    if (child > 0) {
        waitpid(child, NULL, __WALL);
    }
#else
    (void)draft;
#endif
}

/* ---- Answering the agent ---- */

/* Signal-safe. */
bool stacks_answer(bool with_native_frames) {
    /* One buffer serves for the request and the answer, because a handler may have little stack. */
    char path[PATH_BYTES];
    char draft[PATH_BYTES];
    make_path(path, ".ask");
    if (dump_handler == NULL || access(path, F_OK) != 0) {
        return false;
    }
    bool another_thread_answers = atomic_exchange(&answering_process, getpid()) == getpid();
    if (another_thread_answers) {
        return false;
    }

    /* The children inherit this mask, and must never run a handler of the job's. */
    sigset_t all;
    sigset_t previous_mask;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &previous_mask);
    if (unlink(path) == 0) {
        make_path(draft, ".stacks-draft");
        make_path(path, ".stacks");
        run_in_child(write_python_frames, draft);
        run_in_child(write_thread_ids, draft);
        if (with_native_frames) {
            write_native_frames(draft);
        }
        rename(draft, path);
    }
    sigprocmask(SIG_SETMASK, &previous_mask, NULL);
    answering_process = 0;
    return true;
}

/* Signal-safe. */
void stacks_take_over(bool is_taken_over) {
    taken_over_process = is_taken_over ? getpid() : 0;
}

/* Writes the state of NCCL's recorder, if the agent has asked for it. Not signal-safe. */
static void answer_for_nccl(void) {
    char path[PATH_BYTES];
    char draft[PATH_BYTES];
    make_path(path, ".nccl-ask");
    if (unlink(path) != 0) {
        return;
    }
    make_path(draft, ".nccl-draft");
    make_path(path, ".nccl");
    nccl_answer(draft, path);
}

/* Looks for requests until the process ends. Not signal-safe. */
static void *serve(void *unused) {
    prctl(PR_SET_NAME, "flightrec-stack", 0, 0, 0);
    int fast_polls_left = 0;
    for (;;) {
        poll(NULL, 0, fast_polls_left > 0 ? FAST_POLL_MS : IDLE_POLL_MS);
        if (taken_over_process != getpid() && stacks_answer(false)) {
            /* The agent takes several samples in a row. */
            fast_polls_left = FAST_POLLS;
        }
        if (taken_over_process != getpid()) {
            answer_for_nccl();
        }
        if (fast_polls_left > 0) {
            fast_polls_left--;
        }
    }
    return unused;
}

/* Not signal-safe. */
void stacks_serve(void) {
    if (dump_handler == NULL) {
        return;
    }
    bool is_served_already = atomic_exchange(&serving_process, getpid()) == getpid();
    if (is_served_already) {
        return;
    }
    /* The thread inherits this mask, so it gets none of the job's signals. */
    sigset_t all;
    sigset_t previous_mask;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous_mask);
    pthread_t thread;
    if (pthread_create(&thread, NULL, serve, NULL) == 0) {
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &previous_mask, NULL);
}

/* Not signal-safe. */
void stacks_configure(const char *folder, void (*handler)(int), int signal) {
    if (strlen(folder) >= sizeof runtime_folder) {
        return;
    }
    strcpy(runtime_folder, folder);
    dump_signal = signal;
    dump_handler = handler;
}
