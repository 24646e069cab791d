/* A mock of libamdhip64 that reads bundles by the real one's rules: only 4,096 bytes of table, the
 * first entry that fits, and no code for any GPU if one has no entry. It prints what it loads as
 * the made-up driver does, and takes its GPUs from STAND_IN_GPUS too.
 *
 * With -DWITH_HSA it starts HSA at the first call and reads bundles then. It hands each code object
 * to comgr and then to HSA, and aborts if the two were given different bytes. It finds comgr with
 * dlsym, or imports it with -DIMPORTS_COMGR, or does both if -DOPENS_COMGR is given too. Without
 * HSA, it reads each bundle at registration.
 *
 *   MOCK_LIST           print every entry
 *   MOCK_COPY           work on a copy of each whole bundle
 *   MOCK_SKIPS_COMGR    read metadata without comgr
 *   MOCK_WRAPS_COMGR    keep the address of a wrapper, as if a tool had answered dlsym
 *   MOCK_STARTS_LAZILY  neither load comgr nor list a GPU's pools */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../kfd/hash.h"
#include "mock.h"

#define ID "hipv4-amdgcn-amd-amdhsa--"
#define STUB_NAME "libhipkpack "
enum { NO_BINARY = 209, INVALID_CODE = 218 };

struct wrapper {
    char magic[4];
    uint32_t version;
    const char *bundle;
    uint64_t index;
};

static struct module {
    struct module *next;
    const char *bundle;
    const void *kernel;
    char *copy;
    struct code code[GPU_LIMIT];
} *modules;

const char *mock_name = NAME;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static char gpus[GPU_LIMIT][96];
static int gpu_count;
static bool started;
static _Thread_local int device;

static bool fits(char *target, const char *gpu) {
    char processor[96], *features = target;
    sscanf(gpu, "%95[^:]", processor);
    bool same = strcmp(strsep(&features, ":"), processor) == 0;
#define GPU(name, machine, generic, siblings) same |= !strcmp(processor, name) && !strcmp(target, generic);
#include "../../bridge/gpus.inc"
    while (same && features)
        same = strstr(gpu, strsep(&features, ":"));
    return same;
}

/* As clang's unbundler does, it drops an entry that lies outside the bundle. */
static void copy_bundle(struct module *module, size_t size) {
    module->copy = memcpy(malloc(size), module->bundle, size);
    for (struct code *code = module->code; code < module->code + gpu_count; code++) {
        size_t offset = (uintptr_t)code->bytes - (uintptr_t)module->bundle;
        code->bytes = offset < size && code->size <= size - offset ? module->copy + offset : NULL;
    }
}

static void read_bundle(struct module *module) {
    const char *at = module->bundle + 32;
    uint64_t count, numbers[3] = {0}; /* offset, size, length of the id */
    if (memcmp(module->bundle, "__CLANG_OFFLOAD_BUNDLE__", 24) != 0)
        return;
    for (memcpy(&count, at - 8, 8); count > 0; count--, at += 24 + numbers[2]) {
        memcpy(numbers, at, 24);
        if (at + 24 + numbers[2] >= module->bundle + 4096)
            abort();
        if (strncmp(at + 24, ID, strlen(ID)) != 0)
            continue;
        char target[96], copy[96];
        snprintf(target, sizeof target, "%.*s", (int)(numbers[2] - strlen(ID)),
                 at + 24 + strlen(ID));
        if (getenv("MOCK_LIST"))
            printf("entry %s %lu\n", target, numbers[1]);
        for (int i = 0; i < gpu_count; i++) {
            if (!module->code[i].bytes && fits(strcpy(copy, target), gpus[i])) {
                module->code[i].bytes = (const char *)((uintptr_t)module->bundle + numbers[0]);
                module->code[i].size = numbers[1];
            }
        }
    }
    if (getenv("MOCK_COPY"))
        copy_bundle(module, numbers[0] + numbers[1]);
}

__attribute__((constructor)) static void read_gpus(void) {
    const char *at = getenv("STAND_IN_GPUS");
    for (int size; at && sscanf(at, "%95[^,/]%n", gpus[gpu_count], &size) == 1; gpu_count++) {
        at = strchr(at, ',');
        at = at ? at + 1 : NULL;
    }
#ifndef WITH_HSA
    started = true;
#endif
}

#ifdef WITH_HSA
#ifndef IMPORTS_COMGR
#define OPENS_COMGR
#endif
#ifdef OPENS_COMGR
static __typeof__(amd_comgr_set_data) *set_data;

static int wrapped_set_data(struct code *data, size_t size, const void *bytes) {
    *data = (struct code){bytes, size};
    return 0;
}
#endif

static int list_pools(uint64_t agent, void *data) {
    if (agent != CPU_AGENT && getenv("MOCK_STARTS_LAZILY"))
        return 0;
#ifdef OPENS_COMGR
    if (agent == FIRST_GPU_AGENT && getenv("MOCK_WRAPS_COMGR"))
        set_data = wrapped_set_data;
    else if (agent == FIRST_GPU_AGENT)
        set_data = dlsym(dlopen("libamd_comgr.so.3", RTLD_LAZY), "amd_comgr_set_data");
#endif
    return hsa_amd_agent_iterate_memory_pools(agent, NULL, NULL);
}

/* Replace the code by what HSA is given. False if that is refused. */
static bool pass_down(struct code *code) {
    struct code metadata = *code;
    if (!getenv("MOCK_SKIPS_COMGR")) {
#ifdef IMPORTS_COMGR
        amd_comgr_set_data(&metadata, code->size, code->bytes);
#endif
#ifdef OPENS_COMGR
        set_data(&metadata, code->size, code->bytes);
#endif
    }
    if (hsa_code_object_reader_create_from_memory(code->bytes, code->size, code) != 0)
        return false;
    if (metadata.size != code->size || memcmp(metadata.bytes, code->bytes, code->size) != 0)
        abort();
    return true;
}
#endif

static void start(void) {
#ifdef WITH_HSA
    hsa_init();
    hsa_iterate_agents(list_pools, NULL);
    pthread_mutex_lock(&mutex);
    for (struct module *module = modules; module; module = module->next)
        if (module->bundle)
            read_bundle(module);
    started = true;
    pthread_mutex_unlock(&mutex);
#endif
}

void *__hipRegisterFatBinary(const struct wrapper *wrapper) {
    struct module *module = calloc(1, sizeof *module);
    if (getenv("MOCK_LIST"))
        printf("wrapper %.4s %lu %s\n", wrapper->magic, wrapper->index, NAME);
    module->bundle = memcmp(wrapper->magic, "FPIH", 4) == 0 ? wrapper->bundle : NULL;
    pthread_mutex_lock(&mutex);
    module->next = modules;
    modules = module;
    if (started && module->bundle)
        read_bundle(module);
    pthread_mutex_unlock(&mutex);
    return module;
}

void __hipUnregisterFatBinary(struct module *module) {
    pthread_mutex_lock(&mutex);
    struct module **place = &modules;
    while (*place != module)
        place = &(*place)->next;
    *place = module->next;
    pthread_mutex_unlock(&mutex);
    if (module->bundle) /* it must be there until this returns */
        (void)*(const volatile char *)module->bundle;
    free(module->copy);
    free(module);
}

void __hipRegisterFunction(struct module *module, const void *kernel) {
    pthread_mutex_lock(&mutex);
    for (struct module *own = modules; own; own = own->next)
        if (own == module && !own->kernel)
            own->kernel = kernel;
    pthread_mutex_unlock(&mutex);
}

int hipGetDeviceCount(int *count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    *count = gpu_count;
    return 0;
}

int hipSetDevice(int number) {
    device = number;
    return 0;
}

int hipFuncGetAttributes(void *attributes, const void *kernel) {
    pthread_mutex_lock(&mutex);
    struct module *module = modules;
    while (module->kernel != kernel)
        module = module->next;
    pthread_mutex_unlock(&mutex);
    for (int i = 0; i < gpu_count; i++)
        if (!module->code[i].bytes)
            return NO_BINARY;
    struct code code = module->code[device];
#ifdef WITH_HSA
    if (!pass_down(&code))
        return INVALID_CODE;
#endif
    if (memmem(code.bytes, code.size, STUB_NAME, strlen(STUB_NAME)))
        return INVALID_CODE;
    printf("load %s %zu %016llx\n", gpus[device], code.size, hash_of(code.bytes, code.size));
    return 0;
}

void __hipRegisterVar(void) {
}
void __hipPopCallConfiguration(void) {
}
void hipLaunchKernel(void) {
}
