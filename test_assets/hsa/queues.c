/* Signals and queues. Ringing a queue's doorbell completes its packets without running them. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "stand_in.h"

#define POLL_MICROSECONDS 100

/* HIP reaches into both of these, at the offsets that AMD's ABI gives their fields. */
struct signal {
    int64_t kind;
    _Atomic int64_t value;
    int64_t rest_of_abi[6];
    struct queue *queue; /* if it is a doorbell */
};

struct queue {
    hsa_queue_t public;
    char rest_of_abi[512];
    _Atomic uint64_t read, written;
    pthread_mutex_t mutex;
};

static struct signal *signal_of(hsa_signal_t signal) {
    return (struct signal *)signal.handle;
}

static void *zeroed(size_t alignment, size_t size) {
    size = (size + alignment - 1) / alignment * alignment;
    return memset(aligned_alloc(alignment, size), 0, size);
}

static void complete_packets(struct queue *queue) {
    hsa_kernel_dispatch_packet_t *packets = queue->public.base_address;
    pthread_mutex_lock(&queue->mutex);
    while (queue->read < queue->written) {
        hsa_kernel_dispatch_packet_t *packet = &packets[queue->read % queue->public.size];
        if ((uint8_t)packet->header == HSA_PACKET_TYPE_INVALID)
            break;
        packet->header = HSA_PACKET_TYPE_INVALID;
        if (packet->completion_signal.handle) /* every kind of packet has it in this place */
            signal_of(packet->completion_signal)->value--;
        queue->read++;
    }
    pthread_mutex_unlock(&queue->mutex);
}

hsa_status_t hsa_amd_signal_create(hsa_signal_value_t value, uint32_t count,
                                   const hsa_agent_t *agents, uint64_t flags,
                                   hsa_signal_t *result) {
    struct signal *signal = zeroed(64, sizeof *signal);
    signal->kind = 1;
    signal->value = value;
    return ANSWER(result, uint64_t, (uintptr_t)signal);
}

hsa_status_t hsa_signal_create(hsa_signal_value_t value, uint32_t count, const hsa_agent_t *agents,
                               hsa_signal_t *result) {
    return hsa_amd_signal_create(value, count, agents, 0, result);
}

void hsa_signal_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
    signal_of(signal)->value = value;
    if (signal_of(signal)->queue)
        complete_packets(signal_of(signal)->queue);
}

void hsa_signal_add_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
    signal_of(signal)->value += value;
}

void hsa_signal_subtract_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
    signal_of(signal)->value -= value;
}

hsa_signal_value_t hsa_signal_load_relaxed(hsa_signal_t signal) {
    return signal_of(signal)->value;
}

static bool is_met(hsa_signal_condition_t condition, int64_t value, int64_t bound) {
    switch (condition) {
    case HSA_SIGNAL_CONDITION_EQ:
        return value == bound;
    case HSA_SIGNAL_CONDITION_NE:
        return value != bound;
    case HSA_SIGNAL_CONDITION_LT:
        return value < bound;
    default:
        return value >= bound;
    }
}

hsa_signal_value_t hsa_signal_wait_scacquire(hsa_signal_t signal, hsa_signal_condition_t condition,
                                             hsa_signal_value_t bound, uint64_t timeout,
                                             hsa_wait_state_t state) {
    for (uint64_t polls = timeout / POLL_MICROSECONDS;; polls--) {
        int64_t value = signal_of(signal)->value;
        if (polls == 0 || is_met(condition, value, bound))
            return value;
        usleep(POLL_MICROSECONDS);
    }
}

struct watch {
    hsa_signal_t signal;
    hsa_signal_condition_t condition;
    hsa_signal_value_t bound;
    hsa_amd_signal_handler handler;
    void *data;
};

static void *keep_watch(void *argument) {
    struct watch *watch = argument;
    for (bool again = true; again;) {
        int64_t value = hsa_signal_wait_scacquire(watch->signal, watch->condition, watch->bound,
                                                  UINT64_MAX, HSA_WAIT_STATE_BLOCKED);
        again = watch->handler(value, watch->data);
    }
    free(watch);
    return NULL;
}

hsa_status_t hsa_amd_signal_async_handler(hsa_signal_t signal, hsa_signal_condition_t condition,
                                          hsa_signal_value_t bound, hsa_amd_signal_handler handler,
                                          void *data) {
    struct watch *watch = malloc(sizeof *watch);
    *watch = (struct watch){signal, condition, bound, handler, data};
    pthread_t thread;
    if (pthread_create(&thread, NULL, keep_watch, watch) != 0)
        return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    pthread_detach(thread);
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_queue_create(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                              void (*on_error)(hsa_status_t, hsa_queue_t *, void *), void *data,
                              uint32_t private_size, uint32_t group_size, hsa_queue_t **result) {
    hsa_kernel_dispatch_packet_t *packets = zeroed(4096, size * sizeof *packets);
    for (uint32_t i = 0; i < size; i++)
        packets[i].header = HSA_PACKET_TYPE_INVALID;
    struct queue *queue = zeroed(64, sizeof *queue);
    queue->public = (hsa_queue_t){.type = type, .base_address = packets, .size = size};
    pthread_mutex_init(&queue->mutex, NULL);
    hsa_signal_create(0, 0, NULL, &queue->public.doorbell_signal);
    signal_of(queue->public.doorbell_signal)->queue = queue;
    return ANSWER(result, hsa_queue_t *, &queue->public);
}

uint64_t hsa_queue_add_write_index_screlease(const hsa_queue_t *queue, uint64_t count) {
    return atomic_fetch_add(&((struct queue *)queue)->written, count);
}

uint64_t hsa_queue_load_write_index_relaxed(const hsa_queue_t *queue) {
    return ((struct queue *)queue)->written;
}

uint64_t hsa_queue_load_read_index_relaxed(const hsa_queue_t *queue) {
    return ((struct queue *)queue)->read;
}

/* Every access above is sequentially consistent, so it serves for the stronger orders too. */
#define ALIAS(name, original) __typeof__(original) name __attribute__((alias(#original)))
ALIAS(hsa_signal_store_screlease, hsa_signal_store_relaxed);
ALIAS(hsa_signal_silent_store_relaxed, hsa_signal_store_relaxed);
ALIAS(hsa_queue_load_write_index_scacquire, hsa_queue_load_write_index_relaxed);
ALIAS(hsa_queue_load_read_index_scacquire, hsa_queue_load_read_index_relaxed);
