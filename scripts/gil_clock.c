// Adds up the CPU time for which threads hold Python's global lock. scripts/host_time.py loads it with LD_PRELOAD.
// CPython signals one condition variable whenever it gives the lock up, and another whenever it has taken it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <time.h>

void* PyEval_SaveThread(void) __attribute__((weak));
void PyEval_RestoreThread(void*) __attribute__((weak));

static pthread_cond_t *released, *taken;
static __thread pthread_cond_t* last;
static __thread double since;
static double held;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

int pthread_cond_signal(pthread_cond_t* condition) {
    static int (*real)(pthread_cond_t*);
    if (!real) real = (int (*)(pthread_cond_t*))dlsym(RTLD_NEXT, "pthread_cond_signal");
    last = condition;
    if (condition == taken) since = now();
    if (condition == released && since) held += now() - since;
    return real(condition);
}

// Call it with the lock held. The first call finds the two variables.
double seconds_held(void) {
    void* state = PyEval_SaveThread();
    released = last;
    PyEval_RestoreThread(state);
    taken = last;
    since = now();
    return held;
}
