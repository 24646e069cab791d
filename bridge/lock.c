#include "lock.h"

#include <pthread.h>
#include <signal.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
/* What to give back to the thread that holds the mutex. */
static struct thread_state {
    int cancel;
    sigset_t blocked;
} holder;

/* Reading an archive's table can wait for the disk. A thread that was cancelled meanwhile would
 * keep the lock for ever, and a signal handler that called exit or fork would wait for itself. */
void lock(void) {
    struct thread_state state;
    sigset_t signals;
    sigfillset(&signals);
    sigdelset(&signals, SIGSEGV); /* a fault cannot wait */
    sigdelset(&signals, SIGBUS);
    sigdelset(&signals, SIGSYS);
    pthread_sigmask(SIG_BLOCK, &signals, &state.blocked);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state.cancel);
    pthread_mutex_lock(&mutex);
    holder = state;
}

void unlock(void) {
    struct thread_state state = holder;
    pthread_mutex_unlock(&mutex);
    pthread_setcancelstate(state.cancel, &state.cancel);
    pthread_sigmask(SIG_SETMASK, &state.blocked, NULL);
}

/* A child then starts with the lock free, and no table half written. */
__attribute__((constructor)) static void hold_across_fork(void) {
    pthread_atfork(lock, unlock, unlock);
}
