/* Events, on which HSA's threads sleep until a signal changes. */
#include <errno.h>
#include <pthread.h>
#include <time.h>

#include "kfd.h"

static struct event {
    bool exists, is_set, resets_itself;
} events[KFD_SIGNAL_EVENT_LIMIT];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t some_event_set = PTHREAD_COND_INITIALIZER;

int create_event(struct kfd_ioctl_create_event_args *request) {
    uint32_t id = 1; /* 0 means none */
    pthread_mutex_lock(&mutex);
    while (id < COUNT(events) && events[id].exists)
        id++;
    if (id < COUNT(events))
        events[id] = (struct event){.exists = true, .resets_itself = request->auto_reset};
    pthread_mutex_unlock(&mutex);
    request->event_id = id;
    request->event_slot_index = id;
    request->event_trigger_data = id;
    request->event_page_offset = 1 << 16;
    return id < COUNT(events) ? 0 : ENOSPC;
}

int destroy_event(uint32_t id) {
    pthread_mutex_lock(&mutex);
    events[id].exists = false;
    pthread_mutex_unlock(&mutex);
    return 0;
}

int set_event(uint32_t id, bool is_set) {
    pthread_mutex_lock(&mutex);
    events[id].is_set = is_set;
    pthread_cond_broadcast(&some_event_set);
    pthread_mutex_unlock(&mutex);
    return 0;
}

/* Whether the wait is over. If so, it uses up the events that reset themselves. */
static bool take_events(const struct kfd_ioctl_wait_events_args *request) {
    const struct kfd_event_data *awaited = (void *)request->events_ptr;
    uint32_t set = 0;
    for (uint32_t i = 0; i < request->num_events; i++)
        set += events[awaited[i].event_id].is_set;
    if (set == 0 || (request->wait_for_all && set < request->num_events))
        return false;
    for (uint32_t i = 0; i < request->num_events; i++)
        if (events[awaited[i].event_id].resets_itself)
            events[awaited[i].event_id].is_set = false;
    return true;
}

int wait_for_events(struct kfd_ioctl_wait_events_args *request) {
    uint64_t limit = nanoseconds() + request->timeout * 1000000UL;
    struct timespec deadline = {.tv_sec = limit / 1000000000, .tv_nsec = limit % 1000000000};
    bool timed_out = false;
    pthread_mutex_lock(&mutex);
    while (!timed_out && !take_events(request))
        timed_out = pthread_cond_clockwait(&some_event_set, &mutex, CLOCK_MONOTONIC, &deadline);
    pthread_mutex_unlock(&mutex);
    request->wait_result = timed_out ? KFD_IOC_WAIT_RESULT_TIMEOUT : KFD_IOC_WAIT_RESULT_COMPLETE;
    return 0;
}
