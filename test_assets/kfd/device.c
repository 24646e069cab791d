/* /dev/kfd and the render nodes: opening them, and the requests that HSA sends them. */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "kfd.h"

/* Every device is one empty file, which we know again by its inode. */
static int device;
static struct stat identity;

__attribute__((constructor)) static void make_device(void) {
    device = memfd_create("made-up GPU", MFD_CLOEXEC);
    fstat(device, &identity);
    /* We have neither copy engines nor images. */
    setenv("HSA_ENABLE_SDMA", "0", true);
    setenv("HSA_DISABLE_IMAGE", "1", true);
}

static int open_device(void) {
    return fcntl(device, F_DUPFD_CLOEXEC, 0);
}

static bool is_device(int fd) {
    struct stat file;
    return fd >= 0 && fstat(fd, &file) == 0 && file.st_dev == identity.st_dev &&
           file.st_ino == identity.st_ino;
}

int open(const char *path, int flags, ...) {
    unsigned minor;
    if (sscanf(path, "/dev/dri/renderD%u", &minor) == 1 && is_denied(minor)) {
        errno = EPERM;
        return -1;
    }
    if (strcmp(path, "/dev/kfd") == 0 || strncmp(path, "/dev/dri/", strlen("/dev/dri/")) == 0)
        return open_device();
    va_list more;
    va_start(more, flags);
    mode_t mode = va_arg(more, mode_t);
    va_end(more);
    return ORIGINAL(open)(path, flags, mode);
}

/* HSA maps a device over memory that it has allocated, and that memory is the GPU's already. What
 * else it maps, such as doorbells, need only be writable. */
void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset) {
    if (flags & MAP_ANONYMOUS || !is_device(fd))
        return mmap64(address, size, protection, flags, fd, offset);
    if (flags & MAP_FIXED)
        return address;
    return mmap64(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

uint64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000UL + now.tv_nsec;
}

static int tell_time(struct kfd_ioctl_get_clock_counters_args *request) {
    request->system_clock_freq = 1000000000;
    request->system_clock_counter = nanoseconds();
    request->cpu_clock_counter = request->gpu_clock_counter = request->system_clock_counter;
    return 0;
}

/* A negative value only asks. */
static int set_xnack(struct kfd_ioctl_set_xnack_mode_args *request) {
    if (request->xnack_enabled < 0)
        request->xnack_enabled = wants_xnack();
    return 0;
}

/* A request's code includes the size of its structure, which has grown over the years. */
#define REQUEST(name) _IOC_NR(AMDKFD_IOC_##name)

static int answer(unsigned number, void *request) {
    struct kfd_ioctl_map_memory_to_gpu_args *mapping = request;
    const uint32_t *id = request; /* where a request is about one event or queue */
    switch (number) {
    case REQUEST(GET_VERSION):
        *(struct kfd_ioctl_get_version_args *)request = (struct kfd_ioctl_get_version_args){1, 11};
        return 0;
    case REQUEST(GET_CLOCK_COUNTERS):
        return tell_time(request);
    case REQUEST(SET_XNACK_MODE):
        return set_xnack(request);

    case REQUEST(GET_PROCESS_APERTURES_NEW):
        return list_apertures(request);
    case REQUEST(AVAILABLE_MEMORY):
        ((struct kfd_ioctl_get_available_memory_args *)request)->available = 1UL << 32;
        return 0;
    case REQUEST(ALLOC_MEMORY_OF_GPU):
        return allocate_memory(request);
    case REQUEST(FREE_MEMORY_OF_GPU):
        return free_memory(request);
    case REQUEST(MAP_MEMORY_TO_GPU):
    case REQUEST(UNMAP_MEMORY_FROM_GPU):
        mapping->n_success = mapping->n_devices;
        return 0;

    case REQUEST(CREATE_EVENT):
        return create_event(request);
    case REQUEST(DESTROY_EVENT):
        return destroy_event(*id);
    case REQUEST(SET_EVENT):
    case REQUEST(RESET_EVENT):
        return set_event(*id, number == REQUEST(SET_EVENT));
    case REQUEST(WAIT_EVENTS):
        return wait_for_events(request);

    case REQUEST(CREATE_QUEUE):
        return create_queue(request);
    case REQUEST(DESTROY_QUEUE):
        return destroy_queue(*id);

    case REQUEST(ACQUIRE_VM): /* these set up hardware that we do not have */
    case REQUEST(SET_CU_MASK):
    case REQUEST(SET_MEMORY_POLICY):
    case REQUEST(SET_SCRATCH_BACKING_VA):
    case REQUEST(SET_TRAP_HANDLER):
    case REQUEST(SVM):
    case REQUEST(UPDATE_QUEUE):
        return 0;
    default:
        return EINVAL;
    }
}

int ioctl(int fd, unsigned long code, ...) {
    va_list more;
    va_start(more, code);
    void *request = va_arg(more, void *);
    va_end(more);
    if (!is_device(fd))
        return ORIGINAL(ioctl)(fd, code, request);
    int error = answer(_IOC_NR(code), request);
    if (error)
        errno = error;
    return error ? -1 : 0;
}

/* libdrm would ask a render node far more than HSA wants to know, so we take its place too. */

int drmOpenRender(int minor) {
    return open_device();
}

int drmCommandWriteRead(int fd, unsigned long command, void *data, unsigned long size) {
    return -EINVAL;
}

int amdgpu_device_initialize(int fd, uint32_t *major, uint32_t *minor, void **handle) {
    *major = 3;
    *minor = 60;
    *handle = &device;
    return 0;
}

int amdgpu_device_deinitialize(void *handle) {
    return 0;
}

int amdgpu_device_get_fd(void *handle) {
    return open_device();
}

const char *amdgpu_get_marketing_name(void *handle) {
    return "made-up GPU";
}

int amdgpu_query_gpu_info(void *handle, void *info) {
    enum { SIZE_OF_AMDGPU_GPU_INFO = 416 };
    memset(info, 0, SIZE_OF_AMDGPU_GPU_INFO);
    return 0;
}
