/* Printing what HSA loads and what a GPU is told to run. It sits between HIP and the real HSA, below
 * the bridge, and passes every call on unchanged. */
#include <hsa/hsa.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hash.h"
#include "kfd.h"

/* HIP compiles a few kernels of its own, for copies and fills. */
#define OWN_PREFIX "__amd_rocclr_"
/* HSA may have come with a library that was loaded locally, and so be out of RTLD_NEXT's reach. */
#define HSA(name)                                                                                  \
    ((__typeof__(name) *)dlsym(dlopen("libhsa-runtime64.so.1", RTLD_LAZY | RTLD_NOLOAD), #name))

/* A test may define this, to have the CPU do a kernel's work. */
__attribute__((weak)) void play_kernel(const char *name, void *arguments);

struct name {
    char text[128];
};

static struct kernel {
    struct kernel *next;
    uint64_t descriptor;
    struct name gpu;
    char name[];
} *_Atomic kernels; /* the newest first */

/* HIP loads a code object right after it has made a reader of it. */
static _Thread_local struct {
    const void *bytes;
    size_t size;
} last_read;

static bool is_quiet(void) {
    return getenv("STAND_IN_QUIET") != NULL;
}

static hsa_status_t take_name(hsa_isa_t isa, void *name) {
    char full[sizeof(struct name)] = "";
    HSA(hsa_isa_get_info_alt)(isa, HSA_ISA_INFO_NAME, full);
    strcpy(name, strstr(full, "gfx"));
    return HSA_STATUS_INFO_BREAK;
}

static struct name name_of(hsa_agent_t gpu) {
    struct name name;
    HSA(hsa_agent_iterate_isas)(gpu, take_name, name.text);
    return name;
}

hsa_status_t hsa_code_object_reader_create_from_memory(const void *bytes, size_t size,
                                                       hsa_code_object_reader_t *reader) {
    last_read.bytes = bytes;
    last_read.size = size;
    return HSA(hsa_code_object_reader_create_from_memory)(bytes, size, reader);
}

hsa_status_t hsa_executable_load_agent_code_object(hsa_executable_t executable, hsa_agent_t gpu,
                                                   hsa_code_object_reader_t reader,
                                                   const char *options,
                                                   hsa_loaded_code_object_t *loaded) {
    hsa_status_t status =
        HSA(hsa_executable_load_agent_code_object)(executable, gpu, reader, options, loaded);
    if (!is_quiet() && !memmem(last_read.bytes, last_read.size, OWN_PREFIX, strlen(OWN_PREFIX))) {
        printf("%s %s %zu %016llx\n", status == HSA_STATUS_SUCCESS ? "load" : "refuse",
               name_of(gpu).text, last_read.size, hash_of(last_read.bytes, last_read.size));
        fflush(stdout);
    }
    return status;
}

/* The symbol of a kernel's descriptor is the kernel's name and ".kd". */
hsa_status_t hsa_executable_get_symbol_by_name(hsa_executable_t executable, const char *name,
                                               const hsa_agent_t *gpu,
                                               hsa_executable_symbol_t *symbol) {
    static __typeof__(hsa_executable_get_symbol_by_name) *_Atomic find;
    static __typeof__(hsa_executable_symbol_get_info) *_Atomic ask;
    static _Thread_local hsa_agent_t last_gpu;
    static _Thread_local struct name last_name;
    if (!find) { /* a library has thousands of kernels, and this must not weigh on a benchmark */
        ask = HSA(hsa_executable_symbol_get_info);
        find = HSA(hsa_executable_get_symbol_by_name);
    }
    hsa_status_t status = find(executable, name, gpu, symbol);
    const char *suffix = strrchr(name, '.');
    if (status != HSA_STATUS_SUCCESS || !gpu || !suffix || strcmp(suffix, ".kd") != 0)
        return status;
    if (last_gpu.handle != gpu->handle)
        last_name = name_of(last_gpu = *gpu);
    struct kernel *kernel = calloc(1, sizeof *kernel + strlen(name));
    memcpy(kernel->name, name, suffix - name);
    kernel->gpu = last_name;
    ask(*symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &kernel->descriptor);
    while (!atomic_compare_exchange_weak(&kernels, &kernel->next, kernel))
        continue;
    return status;
}

/* A descriptor says how to start a kernel, and where its first instruction is. We take the
 * instructions as far as the first s_endpgm, which has a new number from gfx11 on. */
static void print_launch(const struct kernel *kernel) {
    enum { DESCRIPTOR_SIZE = 64, ENTRY_OFFSET = 16 };
    const char *descriptor = (const char *)kernel->descriptor;
    const uint32_t *code = (const void *)(descriptor + *(const int64_t *)(descriptor + ENTRY_OFFSET));
    size_t count = 0;
    while (code[count] != 0xbf810000 && code[count] != 0xbfb00000)
        count++;
    printf("launch %s %s %016llx %016llx\n", kernel->gpu.text, kernel->name,
           hash_of(descriptor, DESCRIPTOR_SIZE), hash_of(code, count * sizeof *code));
    fflush(stdout);
}

bool witness_launch(uint64_t descriptor, void *arguments) {
    const struct kernel *kernel = kernels;
    while (kernel && kernel->descriptor != descriptor)
        kernel = kernel->next;
    if (!kernel)
        return false;
    if (!is_quiet() && strncmp(kernel->name, OWN_PREFIX, strlen(OWN_PREFIX)) != 0)
        print_launch(kernel);
    if (play_kernel)
        play_kernel(kernel->name, arguments);
    return true;
}
