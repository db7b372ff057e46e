/* Dumps torch's NCCL recorder without the GIL. _nccl.h describes the functions.
 *
 * torch's Python binding for the dump holds the GIL, but the C++ function that it exports needs none.
 * Without entries that function takes no lock and calls no CUDA, so a stuck device cannot hold it.
 *
 * A dump and a hazard must not overlap. Each side first announces itself and then looks for the
 * other, with a fence in between, so at least one of them sees the other.
 */
#define _GNU_SOURCE
#include "_nccl.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

enum { LONGEST_WAIT_MS = 200 };

/* These are `operator delete(void *)` and `c10d::dump_nccl_trace_json(bool, bool)`. */
static const char DELETE_SYMBOL[] = "_ZdlPv";
static const char DUMP_SYMBOL[] = "_ZN4c10d20dump_nccl_trace_jsonB5cxx11Ebb";

/* This is libstdc++'s std::string. One that fits in `inline_text` owns no memory. */
struct cxx_string {
    char *text;
    size_t size;
    char inline_text[16];
};

static struct cxx_string (*dump_json)(bool with_entries, bool only_active);
static void (*cxx_delete)(void *);
static const volatile ptrdiff_t *hazard_count;
static atomic_int dumping_process; /* It holds a pid and not a flag, so that a forked child starts afresh. */

/* Not signal-safe. */
void nccl_configure(const volatile ptrdiff_t *hazards) {
    void *library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    if (library == NULL) {
        return;
    }
    hazard_count = hazards;
    cxx_delete = dlsym(library, DELETE_SYMBOL);
    dump_json = dlsym(library, DUMP_SYMBOL);
}

/* Signal-safe. */
static bool is_dumping(void) {
    /* The first test saves a system call in the usual case. */
    return dumping_process != 0 && dumping_process == getpid();
}

/* Signal-safe. */
void nccl_outwait_dump(void) {
    atomic_thread_fence(memory_order_seq_cst);
    for (int waited_ms = 0; is_dumping() && waited_ms < LONGEST_WAIT_MS; waited_ms++) {
        poll(NULL, 0, 1);
    }
}

/* Returns the recorder's counters as JSON, or an empty string during a hazard. Not signal-safe. */
static struct cxx_string dump_if_safe(void) {
    struct cxx_string json = {0};
    dumping_process = getpid();
    atomic_thread_fence(memory_order_seq_cst);
    if (*hazard_count == 0) {
        json = dump_json(false, false);
    }
    dumping_process = 0;
    return json;
}

/* Signal-safe. */
static void write_and_rename(const char *draft, const char *path, const char *text, size_t size) {
    int file = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file < 0) {
        return;
    }
    if (write(file, text, size) == (ssize_t)size) {
        rename(draft, path);
    }
    close(file);
}

/* Not signal-safe. */
void nccl_answer(const char *draft, const char *path) {
    if (dump_json == NULL || cxx_delete == NULL) {
        return;
    }
    struct cxx_string json = dump_if_safe();
    /* A text this short holds no counters, and has no memory to free. */
    if (json.size < sizeof json.inline_text) {
        return;
    }
    write_and_rename(draft, path, json.text, json.size);
    cxx_delete(json.text);
}
