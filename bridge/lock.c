#include "lock.h"

#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int cancel_state; /* of the thread that holds the mutex */

void lock(void) {
    /* We read files under the lock, and a thread that was cancelled there would keep it for ever.
     */
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    pthread_mutex_lock(&mutex);
    cancel_state = state;
}

void unlock(void) {
    int state = cancel_state;
    pthread_mutex_unlock(&mutex);
    pthread_setcancelstate(state, &state);
}

/* A child then starts with the lock free, no table half written, and none of our files open. */
__attribute__((constructor)) static void hold_across_fork(void) {
    pthread_atfork(lock, unlock, unlock);
}
