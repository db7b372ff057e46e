/* Real faults, and every kind of handler that a job's libraries install for them. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int *volatile nowhere = (int *)0x20;
static volatile int zero;

void fault(int number) {
    switch (number) {
    case SIGSEGV: *nowhere = 1; break;
    case SIGABRT: abort();
    case SIGBUS: *(volatile char *)mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, fileno(tmpfile()), 0) = 1; break;
#ifdef __x86_64__
    case SIGFPE: zero = 7 / zero; break;
    case SIGILL: __builtin_trap();
#else
    case SIGFPE: raise(SIGFPE); break;
    case SIGILL: __asm__(".word 0");
#endif
    }
}

void raised(int number) { raise(number); }

int overflow(int depth) {
    volatile char frame[512];
    frame[0] = (char)depth;
    return zero ? 0 : overflow(depth + 1) + frame[0];
}

static pthread_barrier_t start;
static void *fault_together(void *number) {
    pthread_barrier_wait(&start);
    fault((int)(long)number);
    return NULL;
}

void fault_on_threads(int number, int count) {
    pthread_t thread;
    pthread_barrier_init(&start, NULL, count);
    while (count--) pthread_create(&thread, NULL, fault_together, (void *)(long)number);
    for (;;) pause();
}

static struct sigaction before;
static sigjmp_buf safe;
static char *guarded;

static void speak(void) { (void)!write(2, "their handler ran\n", 18); }
static void reraises(int number) { speak(), signal(number, SIG_DFL), raise(number); }
static void returns(int number) { (void)number, speak(); }
static void exits(int number) { (void)number, speak(), _exit(77); }
static void aborts(int number) { speak(), signal(number, SIG_DFL), abort(); }
static void faults(int number) { (void)number, speak(), fault(SIGSEGV); }
static void restores(int number) { speak(), sigaction(number, &before, NULL), raise(number); }
static void jumps(int number) { (void)number, siglongjmp(safe, 1); }
static void repairs(int number) { (void)number, mprotect(guarded, 4096, PROT_WRITE); }

static void chains(int number, siginfo_t *info, void *context) {
    speak();
    if (before.sa_handler == SIG_DFL) signal(number, SIG_DFL), raise(number);
    else before.sa_sigaction(number, info, context);
}

static void chains_with_one_argument(int number) {
    speak();
    if (before.sa_handler == SIG_DFL) signal(number, SIG_DFL), raise(number);
    else ((void (*)(int, long, long))(void *)before.sa_handler)(number, 0xbad, 0xbad);
}

void install(const char *kind, int number) {
    static const struct { const char *kind; void *handler; int flags; } kinds[] = {
        {"ignores", SIG_IGN, 0}, {"reraises", reraises, 0}, {"reraises-at-once", reraises, SA_NODEFER},
        {"one-shot", returns, SA_RESETHAND}, {"exits", exits, 0}, {"aborts", aborts, 0}, {"faults", faults, 0},
        {"restores", restores, SA_NODEFER}, {"chains", chains, SA_SIGINFO},
        {"chains-with-one-argument", chains_with_one_argument, 0}, {"jumps", jumps, 0}, {"repairs", repairs, 0},
    };
    for (unsigned i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        struct sigaction action = {.sa_handler = kinds[i].handler, .sa_flags = kinds[i].flags};
        if (!strcmp(kind, kinds[i].kind)) sigaction(number, &action, &before);
    }
}

/* As a JVM does. */
void survive(int times) {
    guarded = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (volatile int done = 0; done < times; done++) {
        mprotect(guarded, 4096, PROT_NONE);
        if (!sigsetjmp(safe, 1)) *(volatile char *)guarded = 1;
    }
}

/* Under LD_PRELOAD, this comes before flightrec's handler. */
__attribute__((constructor)) static void install_first(void) {
    if (getenv("FIRST_HANDLER")) install(getenv("FIRST_HANDLER"), atoi(getenv("FIRST_SIGNAL")));
}
