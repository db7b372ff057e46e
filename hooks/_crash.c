/* The crash handler. It holds a dying process until the job has been captured, and then lets it die
 * exactly as it would have.
 *
 * A handler that was there before ours runs first, because only it knows whether the process will
 * survive. We act when the signal is about to meet the default action.
 *
 * Others install handlers on top of ours, so Python arms ours again now and then. Each arming is a
 * layer with an entry point of its own. A handler that passes the signal on to "the one before" then
 * reaches the layer below itself, and never loops.
 *
 * Every wait here is bounded. The agent takes the handler's frames off a stack by the name of this
 * file, so every function that the kernel calls as a handler must be in it.
 */
#define _GNU_SOURCE
#include "_crash.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "_agent.h"
#include "_stacks.h"
#include "_threads.h"

enum {
    SIGNAL_COUNT = 5,
    MOST_LAYERS = 16,
    NOT_FOUND = -1,
    INIT_PID = 1,
    SECOND_STACK_BYTES = 8 << 20,
    FARTHEST_SIGNAL_FRAME_BYTES = 1 << 20,
    LARGEST_SIGNAL_FRAME_BYTES = 8192,
};

enum {
    NO_WAIT = 0, /* This is a deadline that has passed. */
    LONGEST_HOLD_S = 1000000,
    LONGEST_GLANCE_MS = 1500,
    GLANCE_OVERRUN_MS = 200,
    TIME_TO_DIE_MS = 2000,        /* After a wait, a thread is given this long to finish the process off. */
    TIME_TO_DIE_AT_EXIT_MS = 100, /* It is given this long if another thread wants to exit. */
    AGENT_POLL_MS = 20,
    GLANCE_POLL_MS = 10,
    PARKED_POLL_MS = 1000,
};

static const int FATAL_SIGNALS[SIGNAL_COUNT] = {SIGSEGV, SIGABRT, SIGBUS, SIGFPE, SIGILL};

/* One arming of our handler, for one signal. */
struct layer {
    struct sigaction earlier; /* This is the action that it covers. */
    atomic_bool is_ready;
    atomic_bool has_run;
    bool passes_on; /* The earlier handler is known to print, raise the signal again and return. */
};

/* The first index of each is a position in FATAL_SIGNALS. */
static struct layer layers[SIGNAL_COUNT][MOST_LAYERS];
static atomic_int layers_used[SIGNAL_COUNT];

static int64_t hold_ms;
static atomic_int is_exiting;
static atomic_bool is_standing_aside;
static atomic_llong last_glance_ended_ms;
static atomic_llong last_glance_lasted_ms;
static void (*python_sigterm_handler)(int);

/* Each of these holds a pid and not a flag, so that a forked child starts afresh. */
static atomic_int dying_process;
static atomic_int glancing_process;

static void arm_signal(int signal_index, bool passes_on);

/* ---- Waiting ---- */

/* Signal-safe. */
static int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Signal-safe. */
static void sleep_ms(int duration_ms) {
    poll(NULL, 0, duration_ms);
}

/* Signal-safe. */
static int64_t smaller(int64_t first, int64_t second) {
    return first < second ? first : second;
}

/* Answers the agent's requests for stacks until it hangs up, which it does when it has what it needs
 * or dies. Then this closes the connection. Signal-safe. */
static void await_agent(int connection, int64_t deadline_ms, bool with_native_frames) {
    struct pollfd hang_up = {.fd = connection, .events = POLLIN};
    stacks_take_over(true);
    while (connection != NO_CONNECTION) {
        int64_t left_ms = deadline_ms - now_ms();
        if (left_ms <= 0) {
            break;
        }
        stacks_answer(with_native_frames);
        if (poll(&hang_up, 1, (int)smaller(left_ms, AGENT_POLL_MS)) > 0) {
            break;
        }
    }
    stacks_take_over(false);
    if (connection != NO_CONNECTION) {
        close(connection);
    }
}

/* Signal-safe. */
static void report_and_await_agent(struct report *report, enum report_kind kind, int64_t deadline_ms) {
    int connection = agent_report(report, kind);
    await_agent(connection, deadline_ms, true);
}

/* Signal-safe. */
void crash_hold(const void *message, size_t size) {
    int connection = agent_send(message, size);
    await_agent(connection, now_ms() + hold_ms, false);
}

/* ---- A signal that meets the default action ---- */

/* Signal-safe. */
static void set_action(int signal, void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK | SA_RESTART};
    sigfillset(&action.sa_mask);
    sigaction(signal, &action, NULL);
}

/* Keeps the calling thread where it is until the process has died. Signal-safe. */
static void flightrec_park(int signal) {
    (void)signal;
    int64_t deadline_ms = now_ms() + hold_ms + TIME_TO_DIE_MS;
    while (now_ms() < deadline_ms) {
        sleep_ms(PARKED_POLL_MS);
    }
}

/* Stops the other threads, which without us would be dead by now. Left to run, they could write a
 * checkpoint or exit with status 0, and would leave the place where they were at the fault. Signal-safe. */
static void park_other_threads(int signal) {
    int tasks = open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (tasks < 0) {
        return;
    }
    set_action(signal, flightrec_park);
    signal_other_threads(tasks, signal);
    close(tasks);
}

/* Signal-safe. */
static void block_all_signals(void) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
}

/* Queues the signal for this thread again, with its first details if those are known. Signal-safe. */
static void raise_again(int signal, siginfo_t *info) {
    if (info != NULL && syscall(SYS_rt_tgsigqueueinfo, getpid(), this_thread(), signal, info) == 0) {
        return;
    }
    signal_thread(this_thread(), signal);
}

/* Returns how long a glance at this same fault has taken, which counts towards the hold. Signal-safe. */
static int64_t time_spent_in_glance_ms(int64_t started_ms) {
    bool was_just_now = started_ms - last_glance_ended_ms < TIME_TO_DIE_MS;
    return was_just_now ? last_glance_lasted_ms : 0;
}

/* Waits for the capture, and arranges for the signal to end the process. Signal-safe. */
static void hold_and_die(struct report *report, siginfo_t *info) {
    int64_t started_ms = now_ms();
    int64_t deadline_ms = started_ms + hold_ms - time_spent_in_glance_ms(started_ms);
    /* Returning from the handler restores the mask, and only then does the signal arrive again. */
    block_all_signals();
    bool another_thread_was_first = atomic_exchange(&dying_process, getpid()) == getpid();
    if (another_thread_was_first) {
        /* That thread's signal is the one to die of. */
        flightrec_park(report->signal);
    } else {
        int connection = agent_report(report, DYING);
        if (connection != NO_CONNECTION && hold_ms > 0) {
            park_other_threads(report->signal);
        }
        await_agent(connection, deadline_ms, true);
    }
    set_action(report->signal, SIG_DFL);
    raise_again(report->signal, info);
}

/* ---- A signal that goes to an earlier handler ---- */

/* Gives the agent a short look at the process. Signal-safe. */
static void begin_glance(struct report *report) {
    atomic_store(&glancing_process, getpid());
    int64_t deadline_ms = now_ms() + smaller(hold_ms, LONGEST_GLANCE_MS);
    report_and_await_agent(report, GLANCE, deadline_ms);
}

/* Tells the agent if the earlier handler has dealt with the signal. Signal-safe. */
static void end_glance(struct report *report, int64_t started_ms) {
    last_glance_lasted_ms = now_ms() - started_ms;
    last_glance_ended_ms = now_ms();
    sigset_t pending;
    sigpending(&pending);
    if (!sigismember(&pending, report->signal)) {
        report_and_await_agent(report, SURVIVED, NO_WAIT);
    }
    atomic_store(&glancing_process, 0);
}

/* Calls a handler as the kernel would have. It is as signal-safe as that handler. */
static void call_handler(const struct sigaction *action, int signal_index, siginfo_t *info, void *context) {
    int signal = FATAL_SIGNALS[signal_index];
    if (action->sa_flags & SA_RESETHAND) {
        set_action(signal, SIG_DFL);
        arm_signal(signal_index, false);
    }
    if (action->sa_flags & SA_SIGINFO) {
        action->sa_sigaction(signal, info, context);
    } else {
        action->sa_handler(signal);
    }
}

/* Runs the handler that the layer covers. One that we do not know may end the process without coming
 * back, so the agent gets a glance beforehand. That happens only the first time, so that the later
 * faults of a JVM, which handles them by design, cost nothing. Signal-safe. */
static void run_earlier_handler(
    struct layer *layer, int signal_index, struct report *report, siginfo_t *info, void *context) {
    int64_t started_ms = now_ms();
    bool is_first_time = !atomic_exchange(&layer->has_run, true);
    if (layer->passes_on) {
        report_and_await_agent(report, NOTE, NO_WAIT);
    } else if (is_first_time) {
        begin_glance(report);
    }
    call_handler(&layer->earlier, signal_index, info, context);
    /* The handler may have stepped aside for the default action, and we must come before that. */
    arm_signal(signal_index, false);
    if (is_first_time) {
        end_glance(report, started_ms);
    }
}

/* ---- The entry points ---- */

/* Signal-safe. */
static int index_of_signal(int signal) {
    for (int index = 0; index < SIGNAL_COUNT; index++) {
        if (FATAL_SIGNALS[index] == signal) {
            return index;
        }
    }
    return NOT_FOUND;
}

/* Returns whether `info` and `context` come from the kernel, which puts them side by side a little
 * way up the stack. A handler that was set with signal() may call the one before it with a single
 * argument, and then the other two are garbage. Signal-safe. */
static bool come_from_the_kernel(int signal, siginfo_t *info, void *context) {
    uintptr_t stack_address = (uintptr_t)&signal;
    uintptr_t info_address = (uintptr_t)info;
    uintptr_t context_address = (uintptr_t)context;
    /* For an address below the stack, this difference wraps around to a very large one. */
    if (info_address - stack_address >= FARTHEST_SIGNAL_FRAME_BYTES) {
        return false;
    }
    uintptr_t gap = info_address > context_address ? info_address - context_address : context_address - info_address;
    if (gap == 0 || gap >= LARGEST_SIGNAL_FRAME_BYTES) {
        return false;
    }
    return info->si_signo == signal;
}

/* Returns whether a process has sent the signal. Otherwise the kernel has raised it. Signal-safe. */
static bool was_sent(const siginfo_t *info) {
    return info == NULL || info->si_code <= 0;
}

/* `info` is NULL where the details are not known. Signal-safe. */
static struct report describe_signal(int signal, const siginfo_t *info) {
    struct report report = {
        .signal = signal,
        .code = SI_TKILL,
        .thread = this_thread(),
        .exiting = is_exiting,
    };
    if (info == NULL) {
        return report;
    }
    report.code = info->si_code;
    if (was_sent(info)) {
        report.sender = info->si_pid;
    } else {
        report.has_address = info->si_code != SI_KERNEL;
        report.address = (uintptr_t)info->si_addr;
    }
    return report;
}

/* Handles a signal that has reached one of our layers. Signal-safe. */
static void flightrec_handle(int layer_index, int signal, siginfo_t *info, void *context) {
    int saved_errno = errno;
    int signal_index = index_of_signal(signal);
    if (signal_index == NOT_FOUND) {
        return;
    }
    struct layer *layer = &layers[signal_index][layer_index];
    siginfo_t *trusted_info = come_from_the_kernel(signal, info, context) ? info : NULL;
    struct report report = describe_signal(signal, trusted_info);
    if (layer->earlier.sa_handler != SIG_DFL) {
        run_earlier_handler(layer, signal_index, &report, info, context);
    } else {
        /* The default action of a signal that was sent never kills an init. */
        bool is_immune = was_sent(trusted_info) && getpid() == INIT_PID;
        if (!is_immune) {
            hold_and_die(&report, trusted_info);
        }
    }
    errno = saved_errno;
}

/* The kernel passes a handler no data of ours, so each layer has a function of its own. All are signal-safe. */
#define FOR_EACH_LAYER(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)
#define DEFINE_ENTRY_POINT(layer_index)                                                     \
    static void flightrec_entry_##layer_index(int signal, siginfo_t *info, void *context) { \
        flightrec_handle(layer_index, signal, info, context);                               \
    }
#define LIST_ENTRY_POINT(layer_index) flightrec_entry_##layer_index,

FOR_EACH_LAYER(DEFINE_ENTRY_POINT)

typedef void (*entry_point)(int, siginfo_t *, void *);
static const entry_point ENTRY_POINTS[MOST_LAYERS] = {FOR_EACH_LAYER(LIST_ENTRY_POINT)};

/* ---- Arming ---- */

/* Returns the layer whose entry point is the action's handler, or NOT_FOUND. Signal-safe. */
static int find_layer_entered_by(const struct sigaction *action) {
    for (int layer_index = 0; layer_index < MOST_LAYERS; layer_index++) {
        if (action->sa_sigaction == ENTRY_POINTS[layer_index]) {
            return layer_index;
        }
    }
    return NOT_FOUND;
}

/* Returns a layer that has covered the same action before, or NOT_FOUND. Signal-safe. */
static int find_layer_over(int signal_index, const struct sigaction *action) {
    for (int layer_index = 0; layer_index < MOST_LAYERS; layer_index++) {
        const struct layer *layer = &layers[signal_index][layer_index];
        if (!layer->is_ready) {
            continue;
        }
        if (layer->earlier.sa_handler == action->sa_handler && layer->earlier.sa_flags == action->sa_flags) {
            return layer_index;
        }
    }
    return NOT_FOUND;
}

/* Returns a new layer that covers the action, or NOT_FOUND if none is left. Signal-safe. */
static int add_layer_over(int signal_index, const struct sigaction *action, bool passes_on) {
    /* The count is tested first, so that it cannot grow without end. */
    if (layers_used[signal_index] >= MOST_LAYERS) {
        return NOT_FOUND;
    }
    int layer_index = atomic_fetch_add(&layers_used[signal_index], 1);
    if (layer_index >= MOST_LAYERS) {
        return NOT_FOUND;
    }
    struct layer *layer = &layers[signal_index][layer_index];
    layer->earlier = *action;
    layer->passes_on = passes_on;
    layer->is_ready = true;
    return layer_index;
}

/* Signal-safe. */
static bool should_cover(const struct sigaction *action) {
    /* An ignored signal stays ignored across exec, and with our handler on top it would not. */
    if (action->sa_handler == SIG_IGN) {
        return false;
    }
    bool is_ours = action->sa_handler == flightrec_park || find_layer_entered_by(action) != NOT_FOUND;
    return !is_ours && dying_process != getpid();
}

/* Returns the flags for our handler. An unknown handler below gets the stack and mask that it has
 * asked for. One that passes the signal on gets it blocked, so that the handler comes back to us
 * before the signal does. Signal-safe. */
static int flags_over(const struct sigaction *action, bool passes_on) {
    bool is_unknown_handler = action->sa_handler != SIG_DFL && !passes_on;
    if (is_unknown_handler) {
        return SA_SIGINFO | (action->sa_flags & (SA_ONSTACK | SA_RESTART | SA_NODEFER));
    }
    return SA_SIGINFO | SA_ONSTACK | SA_RESTART;
}

/* Installs a layer's entry point in place of the current action. Signal-safe. */
static void install_layer(int signal_index, int layer_index, const struct sigaction *current) {
    int signal = FATAL_SIGNALS[signal_index];
    struct sigaction ours = {
        .sa_sigaction = ENTRY_POINTS[layer_index],
        .sa_mask = current->sa_mask,
        .sa_flags = flags_over(current, layers[signal_index][layer_index].passes_on),
    };
    struct sigaction replaced;
    if (sigaction(signal, &ours, &replaced) != 0) {
        return;
    }
    bool another_thread_came_between = replaced.sa_handler != current->sa_handler;
    if (another_thread_came_between) {
        sigaction(signal, &replaced, NULL);
    }
}

/* Puts our handler on top for one signal, unless it is there. Signal-safe. */
static void arm_signal(int signal_index, bool passes_on) {
    struct sigaction current;
    if (sigaction(FATAL_SIGNALS[signal_index], NULL, &current) != 0 || !should_cover(&current)) {
        return;
    }
    int layer_index = find_layer_over(signal_index, &current);
    if (layer_index == NOT_FOUND) {
        layer_index = add_layer_over(signal_index, &current, passes_on);
    }
    if (layer_index != NOT_FOUND) {
        install_layer(signal_index, layer_index, &current);
    }
}

/* Puts back the action that our handler covers, if ours is on top. Signal-safe. */
static void disarm_signal(int signal_index) {
    int signal = FATAL_SIGNALS[signal_index];
    struct sigaction current;
    if (sigaction(signal, NULL, &current) != 0) {
        return;
    }
    int layer_index = find_layer_entered_by(&current);
    if (layer_index != NOT_FOUND) {
        sigaction(signal, &layers[signal_index][layer_index].earlier, NULL);
    }
}

/* Signal-safe. */
void crash_arm(bool passes_on) {
    for (int signal_index = 0; signal_index < SIGNAL_COUNT && !is_standing_aside; signal_index++) {
        arm_signal(signal_index, passes_on);
    }
}

/* Signal-safe. */
void crash_stand_aside(bool aside) {
    is_standing_aside = aside;
    for (int signal_index = 0; signal_index < SIGNAL_COUNT && is_standing_aside; signal_index++) {
        disarm_signal(signal_index);
    }
    crash_arm(false);
}

/* ---- SIGTERM ---- */

/* Tells the agent that the job handles SIGTERM. The job may be about to save its work, so it is not
 * kept waiting. Signal-safe. */
static void flightrec_note_sigterm(int signal) {
    int saved_errno = errno;
    struct report report = {.signal = signal};
    int connection = agent_report(&report, WARNED);
    if (connection != NO_CONNECTION) {
        close(connection);
    }
    errno = saved_errno;
    python_sigterm_handler(signal);
}

/* Signal-safe. */
static bool is_a_plain_handler(const struct sigaction *action) {
    if (action->sa_flags & SA_SIGINFO) {
        return false;
    }
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

/* Signal-safe. */
void crash_note_sigterm(void) {
    struct sigaction action;
    if (sigaction(SIGTERM, NULL, &action) != 0 || !is_a_plain_handler(&action)) {
        return;
    }
    /* Python has one C handler for all signals, and keeps the job's own functions apart from it. */
    if (python_sigterm_handler == NULL) {
        python_sigterm_handler = action.sa_handler;
    }
    if (action.sa_handler == python_sigterm_handler) {
        action.sa_handler = flightrec_note_sigterm;
        sigaction(SIGTERM, &action, NULL);
    }
}

/* ---- The start and the end of the process ---- */

/* Runs at exit. The other threads run on during a glance, and must not end the process before the
 * fault does. Signal-safe. */
static void outwait_glance(void) {
    int64_t deadline_ms = now_ms() + LONGEST_GLANCE_MS + GLANCE_OVERRUN_MS;
    bool has_waited = false;
    while (glancing_process == getpid() && now_ms() < deadline_ms) {
        sleep_ms(GLANCE_POLL_MS);
        has_waited = true;
    }
    if (has_waited) {
        sleep_ms(TIME_TO_DIE_AT_EXIT_MS);
    }
}

/* Not signal-safe. */
static void give_this_thread_a_second_stack(void) {
    stack_t current;
    bool has_none = sigaltstack(NULL, &current) == 0 && (current.ss_flags & SS_DISABLE);
    if (!has_none) {
        return;
    }
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *memory = mmap(NULL, SECOND_STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (memory == MAP_FAILED) {
        return;
    }
    /* The lowest page is a guard, so that an overflow of this stack cannot reach the job's memory. */
    mprotect(memory, (size_t)sysconf(_SC_PAGESIZE), PROT_NONE);
    stack_t second = {.ss_sp = memory, .ss_size = SECOND_STACK_BYTES};
    sigaltstack(&second, NULL);
}

/* Not signal-safe. */
void crash_configure(double hold_s) {
    double bounded_s = hold_s < LONGEST_HOLD_S ? hold_s : LONGEST_HOLD_S;
    hold_ms = (int64_t)(bounded_s * 1000);
    give_this_thread_a_second_stack();
    atexit(outwait_glance);
}

/* Signal-safe. */
void crash_set_exiting(bool value) {
    is_exiting = value;
}
