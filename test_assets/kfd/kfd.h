/* What the parts of the made-up driver share. Each request returns 0, or an errno. */
#pragma once

#include <dlfcn.h>
#include <linux/kfd_ioctl.h>
#include <stdbool.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
/* The function that one of ours takes the place of. */
#define ORIGINAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

/* Node 0 is the CPU, and the GPUs follow. */
#define GPU_ID(node) (5000U + (node))
#define RENDER_MINOR(node) (127U + (node))

#pragma GCC visibility push(hidden)

/* topology.c */
unsigned gpu_count(void);
bool is_denied(unsigned render_minor);
bool wants_xnack(void);

/* device.c */
uint64_t nanoseconds(void);

/* memory.c */
int list_apertures(struct kfd_ioctl_get_process_apertures_new_args *request);
int allocate_memory(struct kfd_ioctl_alloc_memory_of_gpu_args *request);
int free_memory(const struct kfd_ioctl_free_memory_of_gpu_args *request);
void *host_address(uint64_t gpu_address);

/* events.c */
int create_event(struct kfd_ioctl_create_event_args *request);
int destroy_event(uint32_t id);
int set_event(uint32_t id, bool is_set);
int wait_for_events(struct kfd_ioctl_wait_events_args *request);

/* queues.c */
int create_queue(struct kfd_ioctl_create_queue_args *request);
int destroy_queue(uint32_t id);

/* witness.c: false if HIP has never asked for this kernel, so that it is one of HSA's own. */
bool witness_launch(uint64_t kernel, void *arguments);

#pragma GCC visibility pop
