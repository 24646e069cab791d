/* A GPU's memory is the process's own, at the same addresses. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "kfd.h"

/* The exception: HSA 5.2 gives the GPU a second address for host memory that it pins. */
static struct alias {
    struct alias *next;
    uint64_t gpu_address, host_address, size;
} *aliases;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

int list_apertures(struct kfd_ioctl_get_process_apertures_new_args *request) {
    struct kfd_process_device_apertures *list = (void *)request->kfd_process_device_apertures_ptr;
    request->num_of_nodes = gpu_count();
    for (unsigned node = 1; list && node <= gpu_count(); node++) {
        list[node - 1] = (struct kfd_process_device_apertures){
            .gpu_id = GPU_ID(node),
            .gpuvm_base = 16 << 20,
            .gpuvm_limit = (1UL << 47) - 1,
            .lds_base = 0x1000000000000,
            .lds_limit = 0x10000ffffffff,
            .scratch_base = 0x2000000000000,
            .scratch_limit = 0x20000ffffffff,
        };
    }
    return 0;
}

/* HSA has reserved the addresses. For pinned memory, `mmap_offset` is where the host has it. */
int allocate_memory(struct kfd_ioctl_alloc_memory_of_gpu_args *request) {
    request->handle = request->va_addr;
    if (!(request->flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR)) {
        request->mmap_offset = 1 << 16;
        return mprotect((void *)request->va_addr, request->size, PROT_READ | PROT_WRITE) ? errno : 0;
    }
    struct alias *alias = malloc(sizeof *alias);
    pthread_mutex_lock(&mutex);
    *alias = (struct alias){aliases, request->va_addr, request->mmap_offset, request->size};
    aliases = alias;
    pthread_mutex_unlock(&mutex);
    return 0;
}

int free_memory(const struct kfd_ioctl_free_memory_of_gpu_args *request) {
    pthread_mutex_lock(&mutex);
    struct alias **place = &aliases;
    while (*place && (*place)->gpu_address != request->handle)
        place = &(*place)->next;
    struct alias *alias = *place;
    if (alias)
        *place = alias->next;
    pthread_mutex_unlock(&mutex);
    free(alias);
    return 0;
}

void *host_address(uint64_t gpu_address) {
    pthread_mutex_lock(&mutex);
    const struct alias *alias = aliases;
    while (alias && gpu_address - alias->gpu_address >= alias->size)
        alias = alias->next;
    uint64_t shift = alias ? alias->host_address - alias->gpu_address : 0;
    pthread_mutex_unlock(&mutex);
    return (void *)(gpu_address + shift);
}
