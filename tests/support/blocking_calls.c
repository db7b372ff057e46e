/* Threads in the calls that a stop disturbs (see signal(7)), as a native client that does not retry would make them. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/aio_abi.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/inotify.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

static struct timespec an_hour = {3600, 0};
static char bytes[4 << 20];
static struct iovec one_byte = {bytes, 1};
static struct mmsghdr message = {.msg_hdr = {.msg_iov = &one_byte, .msg_iovlen = 1}};
static struct epoll_event event;
static int semaphore;

static int with_timeouts(int socket) {
    struct timeval timeout = {3600, 0};
    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    return socket;
}

static int pair(int type, size_t bytes_waiting) {
    int ends[2];
    socketpair(AF_UNIX, type, 0, ends);
    if (bytes_waiting) send(ends[1], bytes, bytes_waiting, 0);
    return ends[0];
}

static int silent(void) { return with_timeouts(pair(SOCK_STREAM, 0)); }

static int full(void) {
    int socket = silent();
    while (send(socket, bytes, 4096, MSG_DONTWAIT) > 0) {}
    return socket;
}

static int listener(void) {
    int server = with_timeouts(socket(AF_UNIX, SOCK_STREAM, 0));
    bind(server, &(struct sockaddr){AF_UNIX}, sizeof(sa_family_t));
    listen(server, 0);
    return server;
}

static long connect_to_a_full_queue(void) {
    struct sockaddr_un address;
    socklen_t size = sizeof address;
    getsockname(listener(), (struct sockaddr *)&address, &size);
    connect(socket(AF_UNIX, SOCK_STREAM, 0), (struct sockaddr *)&address, size);
    return connect(with_timeouts(socket(AF_UNIX, SOCK_STREAM, 0)), (struct sockaddr *)&address, size);
}

static sigset_t *a_signal_that_never_comes(void) {
    static sigset_t set;
    sigaddset(&set, SIGRTMIN + 3);
    return &set;
}

static long wait_for_io(void) {
    aio_context_t context = 0;
    struct io_event done;
    if (syscall(SYS_io_setup, 1, &context) != 0) return pause(); /* The kernel has no such calls. */
    return syscall(SYS_io_getevents, context, 1, 1, &done, NULL);
}

static long write_much_to_a_pipe(void) {
    int ends[2];
    return pipe(ends) ? -1 : write(ends[1], bytes, sizeof bytes);
}

/* It is in and out of the call all the time, so a capture finds it at every stage of that. */
static long poll_briefly_for_ever(void) {
    int poller = epoll_create1(0);
    while (epoll_wait(poller, &event, 1, 1) == 0) {}
    return -1;
}

static long compute_and_poll_for_ever(void) {
    int poller = epoll_create1(0);
    do {
        for (clock_t until = clock() + CLOCKS_PER_SEC / 8; clock() < until;) {}
    } while (epoll_wait(poller, &event, 1, 1) == 0);
    return -1;
}

#define EACH_CALL(X)                                                             \
    X(accept, accept(listener(), NULL, NULL))                                    \
    X(recv, recv(silent(), bytes, 1, 0))                                         \
    X(recvfrom, recvfrom(silent(), bytes, 1, 0, NULL, NULL))                     \
    X(recvmsg, recvmsg(silent(), &message.msg_hdr, 0))                           \
    X(recvmmsg, recvmmsg(silent(), &message, 1, 0, &an_hour))                    \
    X(read, read(silent(), bytes, 1))                                            \
    X(connect, connect_to_a_full_queue())                                        \
    X(send, send(full(), bytes, 1, 0))                                           \
    X(sendto, sendto(full(), bytes, 1, 0, NULL, 0))                              \
    X(sendmsg, sendmsg(full(), &message.msg_hdr, 0))                             \
    X(epoll_wait, epoll_wait(epoll_create1(0), &event, 1, -1))                   \
    X(epoll_pwait, epoll_pwait(epoll_create1(0), &event, 1, 3600000, NULL))      \
    X(semop, semop(semaphore, &(struct sembuf){0, -1, 0}, 1))                    \
    X(semtimedop, semtimedop(semaphore, &(struct sembuf){0, -1, 0}, 1, &an_hour)) \
    X(sigtimedwait, sigtimedwait(a_signal_that_never_comes(), NULL, &an_hour))   \
    X(sigwaitinfo, sigwaitinfo(a_signal_that_never_comes(), NULL))               \
    X(inotify, read(inotify_init(), bytes, 4096))                                \
    X(io_getevents, wait_for_io())                                               \
    X(nanosleep, nanosleep(&an_hour, NULL))                                      \
    X(long_send, send(pair(SOCK_STREAM, 0), bytes, sizeof bytes, 0))             \
    X(long_write, write_much_to_a_pipe())                                        \
    X(whole_recv, recv(pair(SOCK_STREAM, 1), bytes, 2, MSG_WAITALL))             \
    X(brief_polls, poll_briefly_for_ever())                                      \
    X(rare_polls, compute_and_poll_for_ever())

/* None of the calls has a reason to return. */
#define DEFINE_THREAD(name, call)                                                  \
    static void *parked_in_##name(void *unused) {                                  \
        pthread_setname_np(pthread_self(), #name);                                 \
        long result = call;                                                        \
        dprintf(1, "disturbed: %s gave %ld (%s)\n", #name, result, strerror(errno)); \
        return unused;                                                             \
    }
EACH_CALL(DEFINE_THREAD)

/* The threads block every signal, as a library's own mostly do. Returns their number. */
int park(void) {
    sigset_t all, before;
    pthread_t thread;
    int count = 0;
    semaphore = semget(IPC_PRIVATE, 1, 0600);
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
#define START_THREAD(name, call) count += pthread_create(&thread, NULL, parked_in_##name, NULL) == 0;
    EACH_CALL(START_THREAD)
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return count;
}

/* The test removes it, since it outlasts the process. */
int semaphore_id(void) { return semaphore; }
