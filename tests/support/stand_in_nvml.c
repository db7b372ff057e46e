/* The part of libnvidia-ml that flightrec uses, with one GPU. Files in $STAND_IN_FOLDER steer it:
 *
 *   xid      The GPU reports Xid 79.
 *   stuck    The query for memory hangs.
 *   freed    No memory is in use.
 *   lost     The GPU has fallen off the bus, so queries about it fail.
 *   abort    nvmlInit ends the process.
 *   no-init, no-count, no-set, no-register, no-wait, no-use    That call fails.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, DRIVER_NOT_LOADED = 9, TIMEOUT = 10, GPU_IS_LOST = 15, UNKNOWN = 999 };
struct memory { unsigned long long total, free, used; };
struct use { unsigned gpu, memory; };
struct event { void *device; unsigned long long type, data; };

static int registered;

static int exists(const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("STAND_IN_FOLDER"), name);
    return access(path, F_OK) == 0;
}

static int fails_with(const char *name, int error) { return exists(name) ? error : SUCCESS; }

int nvmlInitWithFlags(unsigned flags) {
    if (exists("abort")) _exit(7);
    return fails_with("no-init", DRIVER_NOT_LOADED);
}

int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1, fails_with("no-count", UNKNOWN); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) { return *device = (void *)8, fails_with("lost", GPU_IS_LOST); }
int nvmlDeviceGetIndex(void *device, unsigned *index) { return *index = 0, fails_with("lost", GPU_IS_LOST); }
int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, void *list) { return NOT_SUPPORTED; }
int nvmlDeviceGetUtilizationRates(void *device, struct use *use) { return use->gpu = 100, fails_with("no-use", UNKNOWN); }
int nvmlDeviceGetTotalEccErrors(void *device, int type, int counter, unsigned long long *count) { return *count = 2, SUCCESS; }
int nvmlEventSetCreate(void **set) { return *set = (void *)8, fails_with("no-set", UNKNOWN); }

int nvmlDeviceRegisterEvents(void *device, unsigned long long types, void *set) {
    if (exists("no-register")) return UNKNOWN;
    registered = 1;
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(void *device, struct memory *memory) {
    unsigned long long used = exists("freed") ? 0 : 70ull << 30;
    while (exists("stuck")) usleep(20000);
    *memory = (struct memory){80ull << 30, (80ull << 30) - used, used};
    return SUCCESS;
}

int nvmlEventSetWait_v2(void *set, struct event *event, unsigned timeout_ms) {
    usleep(20000);
    if (exists("no-wait")) return UNKNOWN;
    *event = (struct event){(void *)8, 8, 79};
    return registered && exists("xid") ? SUCCESS : TIMEOUT;
}
