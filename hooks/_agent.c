/* Sends messages from the crash handler to the node's agent. _agent.h describes the functions. */
#define _GNU_SOURCE
#include "_agent.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static struct sockaddr_un agent_address;

/* Not signal-safe. */
bool agent_configure(const char *path) {
    if (strlen(path) >= sizeof agent_address.sun_path) {
        return false;
    }
    agent_address.sun_family = AF_UNIX;
    strcpy(agent_address.sun_path, path);
    return true;
}

/* Signal-safe. */
int agent_send(const void *message, size_t size) {
    /* The socket is made now and not kept open, because a job may close a descriptor that it does
     * not know, and reuse the number. */
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (connection < 0) {
        return NO_CONNECTION;
    }
    bool is_connected = connect(connection, (struct sockaddr *)&agent_address, sizeof agent_address) == 0;
    if (is_connected && send(connection, message, size, MSG_NOSIGNAL) > 0) {
        return connection;
    }
    close(connection);
    return NO_CONNECTION;
}

/* Signal-safe. */
int agent_report(struct report *report, enum report_kind kind) {
    report->kind = kind;
    report->parent = getppid();
    return agent_send(report, sizeof *report);
}
