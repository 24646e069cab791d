/* The program exports __hipRegisterFunction, and so hears of each kernel on its way to the runtime.
 * It does not link to HIP, so that one build serves every version. */
#define _GNU_SOURCE
#include "kernels.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local struct {
    void *handle, *kernel;
} wrappers[4096];
_Thread_local size_t wrapper_count;

static int find_runtime(struct dl_phdr_info *object, size_t size, void *path) {
    *(const char **)path = object->dlpi_name;
    return strstr(object->dlpi_name, "libamdhip64.so") != NULL;
}

static void *hip_function(const char *name) {
    const char *path;
    void *runtime = dl_iterate_phdr(find_runtime, &path) ? dlopen(path, RTLD_LAZY) : NULL;
    void *function = runtime ? dlsym(runtime, name) : NULL;
    if (!function) {
        fprintf(stderr, "no loaded HIP runtime has %s\n", name);
        exit(2);
    }
    dlclose(runtime);
    return function;
}

void __hipRegisterFunction(void *handle, void *kernel, char *symbol, char *name, unsigned limit,
                           void *thread, void *block, void *block_size, void *grid, void *warp) {
    if (wrapper_count == 0 || wrappers[wrapper_count - 1].handle != handle) {
        if (wrapper_count == sizeof wrappers / sizeof *wrappers)
            abort();
        wrappers[wrapper_count].handle = handle;
        wrappers[wrapper_count++].kernel = kernel;
    }
    __typeof__(__hipRegisterFunction) *original = hip_function("__hipRegisterFunction");
    original(handle, kernel, symbol, name, limit, thread, block, block_size, grid, warp);
}

int start_hip(void) {
    int (*count_devices)(int *) = hip_function("hipGetDeviceCount");
    int count = 0;
    return count_devices(&count) == 0 ? count : 0;
}

int use_kernels(void) {
    int (*set_device)(int) = hip_function("hipSetDevice");
    int (*get_attributes)(void *, const void *) = hip_function("hipFuncGetAttributes");
    int failures = 0;
    for (int device = 0, count = start_hip(); device < count; device++) {
        for (size_t i = 0; i < wrapper_count; i++) {
            long attributes[64];
            int error = set_device(device);
            if (!error)
                error = get_attributes(attributes, wrappers[i].kernel);
            if (error) {
                printf("error %d from wrapper %zu on device %d\n", error, i, device);
                failures++;
            }
        }
    }
    fflush(stdout);
    return failures;
}
