/* Finds and signals this process's threads. _threads.h describes the functions. */
#define _GNU_SOURCE
#include "_threads.h"

#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    LISTING_BYTES = 512, /* It is small, because a handler may have little stack. */
    MOST_READS = 4096,   /* The listing has no end if the job keeps starting threads. */
};

/* This is the kernel's linux_dirent64. readdir() would allocate memory, which a handler must not. */
struct folder_entry {
    uint64_t inode;
    uint64_t next;
    unsigned short size;
    unsigned char type;
    char name[];
};

/* Signal-safe. */
pid_t this_thread(void) {
    return (pid_t)syscall(SYS_gettid);
}

/* Signal-safe. */
void signal_thread(pid_t thread, int signal) {
    syscall(SYS_tgkill, getpid(), thread, signal);
}

/* Returns the number in an entry's name, or 0 for "." and "..". Signal-safe. */
static pid_t parse_thread_id(const char *name) {
    pid_t thread = 0;
    for (const char *digit = name; *digit >= '0' && *digit <= '9'; digit++) {
        thread = thread * 10 + (*digit - '0');
    }
    return thread;
}

/* Signal-safe. */
static void signal_listed_threads(const char *listing, long size, int signal) {
    long offset = 0;
    while (offset < size) {
        const struct folder_entry *entry = (const struct folder_entry *)(listing + offset);
        pid_t thread = parse_thread_id(entry->name);
        if (thread != 0 && thread != this_thread()) {
            signal_thread(thread, signal);
        }
        offset += entry->size;
    }
}

/* Signal-safe. */
void signal_other_threads(int tasks, int signal) {
    _Alignas(struct folder_entry) char listing[LISTING_BYTES];
    for (int reads = 0; reads < MOST_READS; reads++) {
        long size = syscall(SYS_getdents64, tasks, listing, sizeof listing);
        if (size <= 0) {
            return;
        }
        signal_listed_threads(listing, size, signal);
    }
}
