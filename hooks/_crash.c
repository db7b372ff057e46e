/* The crash handler: it holds a dying process until the job has been captured, then lets it die
 * exactly as it would have.
 *
 * A handler that was there before ours runs first, because only it knows whether the process will
 * survive. We act when the signal is about to meet the default action. Others install handlers on
 * top of ours, so Python calls arm() again now and then. Each arming is a layer with an entry point
 * of its own: a handler that passes the signal on to "the one before" reaches the layer below
 * itself, and never loops.
 *
 * Everything above "The module" is async-signal-safe, and every wait in it is bounded.
 */
#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "_headroom.h"
#include "_nccl.h"
#include "_stacks.h"

enum {
    SIGNAL_COUNT = 5,
    LAYERS = 16,
    LONGEST_GLANCE_MS = 1500,
    LAST_WORDS_MS = 2000, /* What a thread is given, after a wait, to finish the process off. */
    ALTERNATE_STACK_BYTES = 8 << 20,
};

static const int SIGNALS[SIGNAL_COUNT] = {SIGSEGV, SIGABRT, SIGBUS, SIGFPE, SIGILL};

/* SIGNAL_REPORT in _names.py. */
enum kind { DYING = 'D', GLANCE = 'G', NOTE = 'N', SURVIVED = 'S', WARNED = 'W' };
struct report {
    int32_t kind, signal, code, thread, sender, parent, exiting, has_address;
    uint64_t address;
};

struct layer {
    struct sigaction earlier;
    atomic_bool ready;
    atomic_bool glanced;
    bool passes_on; /* The earlier handler is known to print, raise the signal again and return. */
};

static struct layer layers[SIGNAL_COUNT][LAYERS];
static atomic_int layers_used[SIGNAL_COUNT];
static struct sockaddr_un agent;
static int64_t hold_ms;
static atomic_int exiting;
static atomic_int reporting_process; /* A pid and no flag, so that a forked child starts afresh. */
static atomic_int glancing_process;
static atomic_bool standing_aside;

static void arm_one(int index, bool passes_on);

static int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static pid_t this_thread(void) { return (pid_t)syscall(SYS_gettid); }

static void set_action(int signal, void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK | SA_RESTART};
    sigfillset(&action.sa_mask);
    sigaction(signal, &action, NULL);
}

/* The socket is made now and not kept open, because a job may close a descriptor that it does not
 * know and reuse the number. Returns -1 at once if the agent is gone. */
static int send_to_agent(const void *message, size_t size) {
    int link = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (link < 0) return -1;
    if (connect(link, (struct sockaddr *)&agent, sizeof agent) == 0 && send(link, message, size, MSG_NOSIGNAL) > 0)
        return link;
    close(link);
    return -1;
}

static int tell_agent(struct report *report, enum kind kind) {
    report->kind = kind;
    report->parent = getppid();
    return send_to_agent(report, sizeof *report);
}

/* The agent hangs up when it has what it needs, or dies. */
static void await_agent(int link, int64_t deadline, bool faulted) {
    struct pollfd readable = {.fd = link, .events = POLLIN};
    int64_t left;
    stacks_take_over(true);
    while (link >= 0 && (left = deadline - now_ms()) > 0) {
        stacks_answer(faulted);
        if (poll(&readable, 1, left > 20 ? 20 : (int)left) > 0) break;
    }
    stacks_take_over(false);
    if (link >= 0) close(link);
}

static void flightrec_park(int signal) {
    (void)signal;
    for (int64_t deadline = now_ms() + hold_ms + LAST_WORDS_MS; now_ms() < deadline;) poll(NULL, 0, 1000);
}

/* Without us the other threads would be dead by now. Left to run, they could write a checkpoint or
 * exit with status 0, and they would no longer be where they were at the fault. */
static void park_other_threads(int signal) {
    struct entry {
        uint64_t inode, next;
        unsigned short size;
        unsigned char type;
        char name[];
    };
    _Alignas(struct entry) char entries[512];
    int tasks = open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (tasks < 0) return;
    set_action(signal, flightrec_park);
    long size;
    for (int reads = 0; reads < 4096 && (size = syscall(SYS_getdents64, tasks, entries, sizeof entries)) > 0; reads++) {
        for (long at = 0; at < size; at += ((struct entry *)(entries + at))->size) {
            pid_t thread = 0;
            for (char *digit = ((struct entry *)(entries + at))->name; *digit >= '0' && *digit <= '9'; digit++)
                thread = thread * 10 + (*digit - '0');
            if (thread != 0 && thread != this_thread()) syscall(SYS_tgkill, getpid(), thread, signal);
        }
    }
    close(tasks);
}

static void hold_and_die(struct report *report, siginfo_t *info, int64_t deadline) {
    sigset_t all; /* Returning from the handler restores the mask, and the signal then arrives. */
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    if (atomic_exchange(&reporting_process, getpid()) == getpid()) {
        flightrec_park(report->signal); /* Another thread was first, and its signal is the one to die of. */
    } else {
        int link = tell_agent(report, DYING);
        if (link >= 0 && hold_ms > 0) park_other_threads(report->signal);
        await_agent(link, deadline, true);
    }
    set_action(report->signal, SIG_DFL);
    if (info == NULL || syscall(SYS_rt_tgsigqueueinfo, getpid(), this_thread(), report->signal, info) != 0)
        syscall(SYS_tgkill, getpid(), this_thread(), report->signal);
}

/* A handler that we do not know may end the process without coming back. So the first time, and
 * only then, the agent gets a short look beforehand. A JVM's later faults cost it nothing. */
static bool run_earlier(struct layer *layer, int index, struct report *report, siginfo_t *info, void *context) {
    struct sigaction earlier = layer->earlier;
    bool first = !atomic_exchange(&layer->glanced, true);
    if (layer->passes_on) {
        await_agent(tell_agent(report, NOTE), 0, true);
    } else if (first) {
        atomic_store(&glancing_process, getpid());
        int64_t deadline = now_ms() + (hold_ms < LONGEST_GLANCE_MS ? hold_ms : LONGEST_GLANCE_MS);
        await_agent(tell_agent(report, GLANCE), deadline, true);
    }
    if (earlier.sa_flags & SA_RESETHAND) {
        set_action(report->signal, SIG_DFL);
        arm_one(index, false);
    }
    if (earlier.sa_flags & SA_SIGINFO)
        earlier.sa_sigaction(report->signal, info, context);
    else
        earlier.sa_handler(report->signal);
    return first;
}

/* A handler set with signal() may call the one before it with one argument, and leave litter in the
 * other two. The kernel puts real ones side by side, a little way up the stack. */
static bool is_genuine(int signal, siginfo_t *info, void *context) {
    uintptr_t here = (uintptr_t)&signal, at = (uintptr_t)info, beside = (uintptr_t)context;
    return at - here < (1 << 20) && (at > beside ? at - beside : beside - at) < 8192 && at != beside &&
           info->si_signo == signal;
}

static void flightrec_handle(int number, int signal, siginfo_t *info, void *context) {
    static atomic_llong glance_ended, glance_lasted;
    int saved_errno = errno, index = 0;
    while (index < SIGNAL_COUNT && SIGNALS[index] != signal) index++;
    if (index == SIGNAL_COUNT) return;
    struct layer *layer = &layers[index][number];
    bool genuine = is_genuine(signal, info, context), sent = !genuine || info->si_code <= 0;
    struct report report = {
        .signal = signal,
        .code = genuine ? info->si_code : SI_TKILL,
        .thread = this_thread(),
        .sender = genuine && sent ? info->si_pid : 0,
        .exiting = exiting,
        .has_address = !sent && info->si_code != SI_KERNEL,
        .address = sent ? 0 : (uintptr_t)info->si_addr,
    };
    int64_t started = now_ms();
    if (layer->earlier.sa_handler == SIG_DFL) {
        /* A glance at this same fault counts towards the hold. */
        int64_t spent = started - glance_ended < LAST_WORDS_MS ? glance_lasted : 0;
        if (!sent || getpid() != 1) /* The default action never kills an init. */
            hold_and_die(&report, genuine ? info : NULL, started + hold_ms - spent);
    } else {
        bool first = run_earlier(layer, index, &report, info, context);
        arm_one(index, false); /* It may have stepped aside for the default action, which is our moment. */
        if (first) {
            sigset_t pending;
            glance_lasted = now_ms() - started;
            glance_ended = now_ms();
            sigpending(&pending);
            if (!sigismember(&pending, signal)) await_agent(tell_agent(&report, SURVIVED), 0, true);
            atomic_store(&glancing_process, 0);
        }
    }
    errno = saved_errno;
}

#define EACH_LAYER(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)
#define DEFINE_ENTRY(n) \
    static void flightrec_entry_##n(int signal, siginfo_t *info, void *context) { flightrec_handle(n, signal, info, context); }
#define LIST_ENTRY(n) flightrec_entry_##n,
EACH_LAYER(DEFINE_ENTRY)
static void (*const ENTRIES[LAYERS])(int, siginfo_t *, void *) = {EACH_LAYER(LIST_ENTRY)};

static int layer_over(int index, const struct sigaction *current, bool passes_on) {
    for (int number = 0; number < LAYERS; number++) {
        const struct layer *layer = &layers[index][number];
        if (layer->ready && layer->earlier.sa_handler == current->sa_handler &&
            layer->earlier.sa_flags == current->sa_flags)
            return number;
    }
    int number = layers_used[index] < LAYERS ? atomic_fetch_add(&layers_used[index], 1) : LAYERS;
    if (number >= LAYERS) return -1;
    layers[index][number].earlier = *current;
    layers[index][number].passes_on = passes_on;
    layers[index][number].ready = true;
    return number;
}

/* Puts our handler on top, unless it is there. */
static void arm_one(int index, bool passes_on) {
    struct sigaction current, replaced;
    if (sigaction(SIGNALS[index], NULL, &current) != 0 || current.sa_handler == flightrec_park) return;
    if (current.sa_handler == SIG_IGN) return; /* That is inherited across exec, and a handler is not. */
    for (int number = 0; number < LAYERS; number++)
        if (current.sa_sigaction == ENTRIES[number]) return;
    int number = reporting_process == getpid() ? -1 : layer_over(index, &current, passes_on);
    if (number < 0) return;
    /* A stranger's handler gets the stack and mask that it asked for. One that passes the signal on
     * gets it blocked, so that it comes back to us before the signal does. */
    struct sigaction ours = {.sa_sigaction = ENTRIES[number], .sa_mask = current.sa_mask};
    bool stranger = current.sa_handler != SIG_DFL && !layers[index][number].passes_on;
    int wanted = SA_ONSTACK | SA_RESTART;
    ours.sa_flags = SA_SIGINFO | (stranger ? current.sa_flags & (wanted | SA_NODEFER) : wanted);
    if (sigaction(SIGNALS[index], &ours, &replaced) == 0 && replaced.sa_handler != current.sa_handler)
        sigaction(SIGNALS[index], &replaced, NULL); /* Another thread got in between. */
}

/* The other threads run on during a glance, and must not beat the fault to the exit. */
static void outwait_glance(void) {
    int64_t deadline = now_ms() + LONGEST_GLANCE_MS + 200;
    bool waited = false;
    for (; glancing_process == getpid() && now_ms() < deadline; waited = true) poll(NULL, 0, 10);
    if (waited) poll(NULL, 0, 100);
}

static void (*python_handler)(int);

/* The job handles SIGTERM, and may now be saving its work. It is not kept waiting. */
static void flightrec_note_sigterm(int signal) {
    int saved_errno = errno;
    struct report report = {.signal = signal};
    int link = tell_agent(&report, WARNED);
    if (link >= 0) close(link);
    errno = saved_errno;
    python_handler(signal);
}

/* The module. Nothing below is async-signal-safe. */

static void give_this_thread_a_second_stack(void) {
    stack_t stack;
    if (sigaltstack(NULL, &stack) != 0 || !(stack.ss_flags & SS_DISABLE)) return;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    stack = (stack_t){.ss_sp = mmap(NULL, ALTERNATE_STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0)};
    stack.ss_size = ALTERNATE_STACK_BYTES;
    if (stack.ss_sp == MAP_FAILED) return;
    mprotect(stack.ss_sp, (size_t)sysconf(_SC_PAGESIZE), PROT_NONE);
    sigaltstack(&stack, NULL);
}

static PyObject *configure(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *path;
    double hold_s;
    if (!PyArg_ParseTuple(arguments, "yd", &path, &hold_s)) return NULL;
    if (strlen(path) >= sizeof agent.sun_path) return PyErr_Format(PyExc_ValueError, "too long for a socket: %s", path);
    agent.sun_family = AF_UNIX;
    strcpy(agent.sun_path, path);
    hold_ms = (int64_t)((hold_s < 1e6 ? hold_s : 1e6) * 1000);
    give_this_thread_a_second_stack();
    atexit(outwait_glance);
    Py_RETURN_NONE;
}

static PyObject *arm(PyObject *module, PyObject *passes_on) {
    (void)module;
    for (int index = 0; index < SIGNAL_COUNT && !standing_aside; index++) arm_one(index, passes_on == Py_True);
    Py_RETURN_NONE;
}

static void rearm(void) {
    for (int index = 0; index < SIGNAL_COUNT && !standing_aside; index++) arm_one(index, false);
}

static PyObject *rearm_in_c(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyCapsule_New((void *)rearm, NULL, NULL);
}

static PyObject *stand_aside(PyObject *module, PyObject *value) {
    standing_aside = value == Py_True;
    for (int index = 0; index < SIGNAL_COUNT && standing_aside; index++) {
        struct sigaction current;
        if (sigaction(SIGNALS[index], NULL, &current) != 0) continue;
        for (int number = 0; number < LAYERS; number++)
            if (current.sa_sigaction == ENTRIES[number]) sigaction(SIGNALS[index], &layers[index][number].earlier, NULL);
    }
    return arm(module, Py_False);
}

/* Python has one C handler for every signal. It has just installed that, and keeps the job's function itself. */
static PyObject *note_sigterm(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    struct sigaction action;
    if (sigaction(SIGTERM, NULL, &action) != 0 || (action.sa_flags & SA_SIGINFO)) Py_RETURN_NONE;
    if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) Py_RETURN_NONE;
    if (python_handler == NULL) python_handler = action.sa_handler;
    if (action.sa_handler != python_handler) Py_RETURN_NONE;
    action.sa_handler = flightrec_note_sigterm;
    sigaction(SIGTERM, &action, NULL);
    Py_RETURN_NONE;
}

static bool is_dumpable(void) { return prctl(PR_GET_DUMPABLE, 0, 0, 0, 0) == 1; }

/* faulthandler can dump every thread without the GIL, and offers that only as a signal handler. So it
 * is asked to install one, which is noted and taken off again: the job's signals stay as they were. */
static PyObject *borrow_dump(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *folder;
    PyObject *install;
    if (!PyArg_ParseTuple(arguments, "yO", &folder, &install)) return NULL;
    int number = SIGRTMAX - 5;
    struct sigaction before, theirs;
    stack_t stack;
    if (sigaction(number, NULL, &before) != 0 || sigaltstack(NULL, &stack) != 0) Py_RETURN_NONE;
    PyObject *result = PyObject_CallFunction(install, "ii", number, 2);
    sigaltstack(&stack, NULL);
    if (sigaction(number, &before, &theirs) == 0 && theirs.sa_handler != before.sa_handler)
        stacks_configure(folder, theirs.sa_handler, number);
    if (!is_dumpable()) stacks_serve();
    return result;
}

static PyObject *serve_stacks(PyObject *module, PyObject *always) {
    (void)module;
    if (always == Py_True || !is_dumpable()) stacks_serve();
    Py_RETURN_NONE;
}

static PyObject *set_ptracer(PyObject *module, PyObject *pid) {
    (void)module;
    unsigned long tracer = PyLong_AsUnsignedLong(pid);
    if (PyErr_Occurred()) return NULL;
    prctl(PR_SET_PTRACER, tracer, 0, 0, 0);
    Py_RETURN_NONE;
}

static PyObject *set_exiting(PyObject *module, PyObject *value) {
    (void)module;
    exiting = value == Py_True;
    Py_RETURN_NONE;
}

/* It keeps the GIL, so that the job's daemon threads get no extra time in which to change its outcome. */
static PyObject *hold(PyObject *module, PyObject *message) {
    (void)module;
    char *bytes;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(message, &bytes, &size) != 0) return NULL;
    await_agent(send_to_agent(bytes, (size_t)size), now_ms() + hold_ms, false);
    Py_RETURN_NONE;
}

static PyObject *serve_nccl(PyObject *module, PyObject *hazards) {
    (void)module;
    if (!PyList_Check(hazards)) return PyErr_Format(PyExc_TypeError, "not a list");
    Py_INCREF(hazards); /* For good: another thread reads its length. */
    nccl_configure((const volatile ptrdiff_t *)&((PyVarObject *)hazards)->ob_size);
    Py_RETURN_NONE;
}

static PyObject *outwait_nccl_dump(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    nccl_outwait_dump();
    Py_RETURN_NONE;
}

static atomic_bool probe_is_out;

static int probe_has_run(void *unused) {
    (void)unused;
    probe_is_out = false;
    return 0;
}

/* The interpreter makes a pending call on the main thread, between two instructions. So one that is
 * still out shows that thread to be in one native call, whether it sleeps or spins there. */
static PyObject *probe(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    if (atomic_exchange(&probe_is_out, true)) Py_RETURN_FALSE;
    if (Py_AddPendingCall(probe_has_run, NULL) != 0) probe_is_out = false;
    Py_RETURN_TRUE;
}

static PyMethodDef METHODS[] = {
    {"serve_nccl", serve_nccl, METH_O, NULL},
    {"outwait_nccl_dump", outwait_nccl_dump, METH_NOARGS, NULL},
    {"probe", probe, METH_NOARGS, NULL},
    {"hold", hold, METH_O, NULL},
    {"configure", configure, METH_VARARGS, NULL},
    {"arm", arm, METH_O, NULL},
    {"rearm_in_c", rearm_in_c, METH_NOARGS, NULL},
    {"stand_aside", stand_aside, METH_O, NULL},
    {"note_sigterm", note_sigterm, METH_NOARGS, NULL},
    {"borrow_dump", borrow_dump, METH_VARARGS, NULL},
    {"serve_stacks", serve_stacks, METH_O, NULL},
    {"set_ptracer", set_ptracer, METH_O, NULL},
    {"with_headroom", headroom_wrap, METH_O, NULL},
    {"measure_headroom_with", headroom_configure, METH_O, NULL},
    {"set_exiting", set_exiting, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "_crash", .m_size = -1, .m_methods = METHODS};

PyMODINIT_FUNC PyInit__crash(void) { return PyModule_Create(&MODULE); }
