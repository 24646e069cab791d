/* A mock of libamdhip64 that reads bundles by the real one's rules: only 4,096 bytes of table, the
 * first entry that fits, and no code for any GPU if one has no entry. It prints what it loads as
 * the stand-in for HSA does, and takes its GPUs from STAND_IN_GPUS too.
 *
 * With -DWITH_HSA it starts HSA at the first call and reads bundles then. Without, it reads each at
 * registration. MOCK_LIST prints every entry, and MOCK_COPY copies each bundle whole. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../hsa/hash.h"

#define ID "hipv4-amdgcn-amd-amdhsa--"
#define GPU_LIMIT 40
enum { NO_BINARY = 209, INVALID_CODE = 218 };

int hsa_init(void);
int hsa_iterate_agents(int (*visit)(uint64_t, void *), void *data);
int hsa_code_object_reader_create_from_memory(const void *code, size_t size, uint64_t *reader);
int hsa_code_object_reader_destroy(uint64_t reader);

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
    struct {
        const char *bytes;
        size_t size;
    } code[GPU_LIMIT];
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
#define GPU(name, machine, generic) same |= !strcmp(processor, name) && !strcmp(target, generic);
#include "../../bridge/gpus.inc"
    while (same && features)
        same = strstr(gpu, strsep(&features, ":"));
    return same;
}

static void read_bundle(struct module *module) {
    const char *at = module->bundle + 32;
    uint64_t count, numbers[3] = {0}; /* offset, size, length of the id */
    if (memcmp(module->bundle, "__CLANG_OFFLOAD_BUNDLE__", 24) != 0)
        abort();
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
        printf("copied %lu %llx\n", numbers[0] + numbers[1],
               hash_of(module->bundle, numbers[0] + numbers[1]));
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
static int ignore_agent(uint64_t agent, void *data) {
    return 0;
}
#endif

static void start(void) {
#ifdef WITH_HSA
    hsa_init();
    hsa_iterate_agents(ignore_agent, NULL);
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
    if (module->bundle && module->bundle[0] != '_') /* it must be there until this returns */
        abort();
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
    const char *bytes = module->code[device].bytes;
    size_t size = module->code[device].size;
    if (memmem(bytes, size, "libhipkpack placeholder", 23))
        return INVALID_CODE;
#ifdef WITH_HSA
    uint64_t reader;
    if (hsa_code_object_reader_create_from_memory(bytes, size, &reader) != 0)
        return INVALID_CODE;
    hsa_code_object_reader_destroy(reader);
#endif
    printf("load %s %zu %016llx\n", gpus[device], size, hash_of(bytes, size));
    return 0;
}

void __hipRegisterVar(void) {
}
void __hipPopCallConfiguration(void) {
}
void hipLaunchKernel(void) {
}
