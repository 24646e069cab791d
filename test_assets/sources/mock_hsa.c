/* As much of HSA as the bridge and the mock of HIP need. Unlike the real one, it takes any name in
 * STAND_IN_GPUS. There, gfx1399/gfx13-generic also reports a generic. */
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mock.h"

enum { INVALID_ARGUMENT = 0x1001, NOT_INITIALIZED = 0x100b };
enum { AGENT_DEVICE = 17, AGENT_UUID = 0xa011, ISA_NAME_LENGTH = 0 };

/* The handle of an instruction set is the address of its name. */
static char names[GPU_LIMIT][2][96];
static unsigned gpu_count;
static atomic_bool started;

__attribute__((constructor)) static void read_gpus(void) {
    const char *at = getenv("STAND_IN_GPUS");
    for (; at && *at && gpu_count < GPU_LIMIT; gpu_count++) {
        sscanf(at, "%95[^,/]/%95[^,]", names[gpu_count][0], names[gpu_count][1]);
        at += strcspn(at, ",");
        at += *at == ',';
    }
}

int hsa_init(void) {
    started = true;
    return 0;
}

int hsa_iterate_agents(visitor *visit, void *data) {
    int status = started ? 0 : NOT_INITIALIZED;
    for (unsigned agent = CPU_AGENT; !status && agent < FIRST_GPU_AGENT + gpu_count; agent++)
        status = visit(agent, data);
    return status;
}

int hsa_agent_get_info(uint64_t agent, int attribute, void *value) {
    if (attribute == AGENT_DEVICE)
        *(uint32_t *)value = agent != CPU_AGENT;
    else if (attribute == AGENT_UUID)
        sprintf(value, "GPU-%016x", 0xabc0 + (unsigned)(agent - FIRST_GPU_AGENT));
    else
        return INVALID_ARGUMENT;
    return 0;
}

int hsa_agent_iterate_isas(uint64_t agent, visitor *visit, void *data) {
    char(*own)[96] = names[agent - FIRST_GPU_AGENT];
    int status = visit((uintptr_t)own[0], data);
    return status || !own[1][0] ? status : visit((uintptr_t)own[1], data);
}

int hsa_isa_get_info_alt(uint64_t isa, int attribute, void *value) {
    char name[128];
    int size = 1 + snprintf(name, sizeof name, "amdgcn-amd-amdhsa--%s", (const char *)isa);
    if (attribute == ISA_NAME_LENGTH)
        *(uint32_t *)value = size;
    else
        memcpy(value, name, size);
    return 0;
}

int hsa_amd_agent_iterate_memory_pools(uint64_t agent, visitor *visit, void *data) {
    return 0;
}

int hsa_code_object_reader_create_from_memory(const void *bytes, size_t size, struct code *reader) {
    *reader = (struct code){bytes, size};
    return 0;
}
