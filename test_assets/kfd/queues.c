/* The command processor. A doorbell is mere memory here, so one thread looks at every queue in turn.
 * It completes each packet without running an instruction. But HSA moves code into a GPU's memory
 * with kernels of its own, so the CPU does what those would have done. */
#include <errno.h>
#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kfd.h"

#define PAUSE_MICROSECONDS 300
#define LOAD(place) __atomic_load_n(place, __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)

/* AMD's packet that waits for a signal to have some value. Debian 12's headers lack it. */
enum { BARRIER_VALUE = 2 };
struct barrier_value {
    uint16_t header;
    uint8_t format, unused[5];
    hsa_signal_t signal;
    int64_t value, mask;
    uint32_t condition;
};

union packet {
    uint16_t header;
    hsa_kernel_dispatch_packet_t dispatch; /* every kind has its completion signal in this place */
    hsa_barrier_and_packet_t barrier;
    struct barrier_value barrier_value;
};

static struct queue {
    union packet *ring; /* NULL if the queue does not exist */
    uint64_t length, *read, *written;
} queues[256];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static int64_t value_of(hsa_signal_t signal) {
    return LOAD(&((amd_signal_t *)signal.handle)->value);
}

static bool is_met(const struct barrier_value *barrier) {
    if (barrier->format != BARRIER_VALUE || !barrier->signal.handle)
        return true;
    int64_t value = value_of(barrier->signal) & barrier->mask;
    switch (barrier->condition) {
    case HSA_SIGNAL_CONDITION_EQ:
        return value == barrier->value;
    case HSA_SIGNAL_CONDITION_NE:
        return value != barrier->value;
    case HSA_SIGNAL_CONDITION_LT:
        return value < barrier->value;
    default:
        return value >= barrier->value;
    }
}

static bool can_start(const union packet *packet, uint8_t type) {
    if (type == HSA_PACKET_TYPE_VENDOR_SPECIFIC)
        return is_met(&packet->barrier_value);
    if (type == HSA_PACKET_TYPE_BARRIER_AND) {
        for (size_t i = 0; i < COUNT(packet->barrier.dep_signal); i++)
            if (packet->barrier.dep_signal[i].handle && value_of(packet->barrier.dep_signal[i]))
                return false;
    }
    return type != HSA_PACKET_TYPE_INVALID;
}

/* HSA has one kernel that fills and two that copy. Each works in phases, and is given the addresses
 * at which those start and end. The size of the grid comes last, which shows whose list it is. */
static void do_work_of_hsa(const hsa_kernel_dispatch_packet_t *packet) {
    const struct {
        uint64_t start, second_phase, end;
        uint32_t value, grid;
    } *fill = packet->kernarg_address;
    const struct range {
        uint64_t from, to;
    } *phases = packet->kernarg_address;
    if (fill->grid == packet->grid_size_x) {
        for (uint64_t at = fill->start; at < fill->end; at += sizeof fill->value)
            *(uint32_t *)host_address(at) = fill->value;
        return;
    }
    bool are_aligned = (phases[0].from - phases[0].to) % 4 == 0;
    const struct range *end = &phases[are_aligned ? 4 : 2];
    if (*(const uint32_t *)(end + 1) != packet->grid_size_x) {
        fputs("the made-up driver does not know one of HSA's kernels\n", stderr);
        abort();
    }
    memmove(host_address(phases[0].to), host_address(phases[0].from), end->from - phases[0].from);
}

static void complete(amd_signal_t *signal) {
    uint32_t event = signal->event_mailbox_ptr ? signal->event_id : 0;
    signal->start_ts = signal->end_ts = nanoseconds();
    __atomic_sub_fetch(&signal->value, 1, __ATOMIC_RELEASE); /* after which it may be freed */
    if (event)
        set_event(event, true);
}

static bool take_packet(struct queue *queue) {
    if (!queue->ring || *queue->read >= LOAD(queue->written))
        return false;
    union packet *packet = &queue->ring[*queue->read % queue->length];
    uint8_t type = LOAD(&packet->header);
    if (!can_start(packet, type))
        return false;
    const hsa_kernel_dispatch_packet_t *dispatch = &packet->dispatch;
    if (type == HSA_PACKET_TYPE_KERNEL_DISPATCH &&
        !witness_launch(dispatch->kernel_object, dispatch->kernarg_address))
        do_work_of_hsa(dispatch);
    amd_signal_t *signal = (amd_signal_t *)dispatch->completion_signal.handle;
    STORE(&packet->header, HSA_PACKET_TYPE_INVALID);
    STORE(queue->read, *queue->read + 1);
    if (signal)
        complete(signal);
    return true;
}

static void *process(void *unused) {
    for (;; usleep(PAUSE_MICROSECONDS)) {
        pthread_mutex_lock(&mutex);
        for (size_t id = 0; id < COUNT(queues); id++)
            while (take_packet(&queues[id]))
                continue;
        pthread_mutex_unlock(&mutex);
    }
    return NULL;
}

static void start_processing(void) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, process, NULL) != 0)
        abort();
}

int create_queue(struct kfd_ioctl_create_queue_args *request) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (request->queue_type != KFD_IOC_QUEUE_TYPE_COMPUTE_AQL)
        return EINVAL;
    pthread_once(&once, start_processing);
    uint32_t id = 0;
    pthread_mutex_lock(&mutex);
    while (id < COUNT(queues) && queues[id].ring)
        id++;
    if (id < COUNT(queues))
        queues[id] = (struct queue){.ring = (void *)request->ring_base_address,
                                    .length = request->ring_size / sizeof(union packet),
                                    .read = (void *)request->read_pointer_address,
                                    .written = (void *)request->write_pointer_address};
    pthread_mutex_unlock(&mutex);
    request->queue_id = id;
    request->doorbell_offset = id * sizeof(uint64_t);
    return id < COUNT(queues) ? 0 : ENOSPC;
}

int destroy_queue(uint32_t id) {
    pthread_mutex_lock(&mutex);
    queues[id].ring = NULL;
    pthread_mutex_unlock(&mutex);
    return 0;
}
