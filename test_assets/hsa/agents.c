/* Starting up, and the GPUs that STAND_IN_GPUS makes up. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "stand_in.h"

#define ISA_PREFIX "amdgcn-amd-amdhsa--"
#define GENERIC_ISA 0x1000 /* added to the agent's number */

/* Attributes that are newer than the headers of Debian 12. */
enum {
    ASIC_REVISION = 0xa012,
    SVM_DIRECT_HOST_ACCESS = 0xa013,
    MEMORY_AVAILABLE = 0xa015,
    TIMESTAMP_FREQUENCY = 0xa016,
    SDMA_ENGINES = 0xa10a,
    XCC_COUNT = 0xa111,
    NEAREST_CPU = 0xa113,
    MEMORY_PROPERTIES = 0xa114,
    AQL_EXTENSIONS = 0xa115,
    SCRATCH_LIMIT_MAX = 0xa116,
    SCRATCH_LIMIT_CURRENT = 0xa117,
};

static struct {
    char name[96], generic[96];
} gpus[40];
static unsigned gpu_count;
static atomic_int users;

__attribute__((constructor)) static void read_gpus(void) {
    const char *at = getenv("STAND_IN_GPUS");
    for (; at && *at && gpu_count < sizeof gpus / sizeof *gpus; gpu_count++) {
        sscanf(at, "%95[^,/]/%95[^,]", gpus[gpu_count].name, gpus[gpu_count].generic);
        at += strcspn(at, ",");
        at += *at == ',';
    }
}

const char *gpu_name(hsa_agent_t agent) {
    return agent.handle == CPU_AGENT ? "cpu" : gpus[agent.handle - FIRST_GPU_AGENT].name;
}

hsa_status_t hsa_init(void) {
    users++;
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_shut_down(void) {
    users--;
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_status_string(hsa_status_t status, const char **text) {
    return ANSWER(text, const char *, "an error of the stand-in");
}

hsa_status_t hsa_system_get_info(hsa_system_info_t attribute, void *value) {
    static atomic_ulong ticks;
    switch (attribute) {
    case HSA_SYSTEM_INFO_VERSION_MAJOR:
    case HSA_SYSTEM_INFO_VERSION_MINOR:
        return ANSWER(value, uint16_t, 1);
    case HSA_SYSTEM_INFO_TIMESTAMP:
        return ANSWER(value, uint64_t, ++ticks);
    case HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY:
        return ANSWER(value, uint64_t, 1000000);
    default: /* whether some feature of AMD's is there */
        return ANSWER(value, bool, false);
    }
}

hsa_status_t hsa_system_get_major_extension_table(uint16_t extension, uint16_t version, size_t size,
                                                  void *table) {
    memset(table, 0, size);
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_iterate_agents(hsa_status_t (*visit)(hsa_agent_t, void *), void *data) {
    hsa_status_t status = users ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_NOT_INITIALIZED;
    for (unsigned agent = CPU_AGENT; !status && agent < FIRST_GPU_AGENT + gpu_count; agent++)
        status = visit((hsa_agent_t){agent}, data);
    return status;
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void *value) {
    typedef uint8_t extensions[128];
    typedef uint16_t group_sizes[3];
    typedef uint32_t cache_sizes[4];
    const char *name = gpu_name(agent);
    switch ((int)attribute) {
    case HSA_AGENT_INFO_NAME:
    case HSA_AMD_AGENT_INFO_PRODUCT_NAME:
        snprintf(value, 64, "%.*s", (int)strcspn(name, ":"), name);
        return HSA_STATUS_SUCCESS;
    case HSA_AMD_AGENT_INFO_UUID:
        snprintf(value, 21, "GPU-%016x", (unsigned)agent.handle);
        return HSA_STATUS_SUCCESS;
    case HSA_AGENT_INFO_DEVICE:
        return ANSWER(value, hsa_device_type_t,
                      agent.handle == CPU_AGENT ? HSA_DEVICE_TYPE_CPU : HSA_DEVICE_TYPE_GPU);
    case HSA_AGENT_INFO_NODE:
    case HSA_AMD_AGENT_INFO_DRIVER_NODE_ID:
    case HSA_AMD_AGENT_INFO_BDFID:
        return ANSWER(value, uint32_t, agent.handle - CPU_AGENT);
    case HSA_AGENT_INFO_WAVEFRONT_SIZE:
        return ANSWER(value, uint32_t, strncmp(name, "gfx1", 4) == 0 ? 32 : 64);
    case HSA_AGENT_INFO_WORKGROUP_MAX_SIZE:
    case HSA_AGENT_INFO_QUEUE_MAX_SIZE:
        return ANSWER(value, uint32_t, 1024);
    case HSA_AGENT_INFO_WORKGROUP_MAX_DIM:
        return ANSWER(value, group_sizes, 1024, 1024, 1024);
    case HSA_AGENT_INFO_GRID_MAX_DIM:
        return ANSWER(value, hsa_dim3_t, INT32_MAX, INT32_MAX, INT32_MAX);
    case HSA_AGENT_INFO_CACHE_SIZE:
        return ANSWER(value, cache_sizes, 1 << 15, 1 << 21);
    case HSA_AGENT_INFO_VERSION_MAJOR:
    case HSA_AGENT_INFO_VERSION_MINOR:
        return ANSWER(value, uint16_t, 1);
    case HSA_AGENT_INFO_EXTENSIONS:
        return ANSWER(value, extensions, 0);
    case HSA_AMD_AGENT_INFO_HDP_FLUSH:
        return ANSWER(value, hsa_amd_hdp_flush_t, NULL, NULL);
    case NEAREST_CPU:
        return ANSWER(value, hsa_agent_t, CPU_AGENT);
    case HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES:
    case SVM_DIRECT_HOST_ACCESS:
        return ANSWER(value, bool, false);
    case MEMORY_PROPERTIES:
    case AQL_EXTENSIONS:
        return ANSWER(value, uint64_t, 0);
    case MEMORY_AVAILABLE:
    case TIMESTAMP_FREQUENCY:
    case SCRATCH_LIMIT_MAX:
    case SCRATCH_LIMIT_CURRENT:
        return ANSWER(value, uint64_t, 1 << 30);
    case HSA_AGENT_INFO_PROFILE: /* the base profile */
    case HSA_AMD_AGENT_INFO_DOMAIN:
        return ANSWER(value, uint32_t, 0);
    case ASIC_REVISION:
    case XCC_COUNT:
        return ANSWER(value, uint32_t, 1);
    case HSA_AMD_AGENT_INFO_NUM_SIMDS_PER_CU:
    case SDMA_ENGINES:
        return ANSWER(value, uint32_t, 2);
    default: /* HIP divides by some of the other counts */
        return ANSWER(value, uint32_t, 32);
    }
}

hsa_status_t hsa_agent_iterate_isas(hsa_agent_t agent, hsa_status_t (*visit)(hsa_isa_t, void *),
                                    void *data) {
    if (agent.handle == CPU_AGENT)
        return HSA_STATUS_SUCCESS;
    hsa_status_t status = visit((hsa_isa_t){agent.handle}, data);
    if (!status && gpus[agent.handle - FIRST_GPU_AGENT].generic[0])
        status = visit((hsa_isa_t){agent.handle + GENERIC_ISA}, data);
    return status;
}

hsa_status_t hsa_isa_get_info_alt(hsa_isa_t isa, hsa_isa_info_t attribute, void *value) {
    unsigned gpu = isa.handle % GENERIC_ISA - FIRST_GPU_AGENT;
    char name[128];
    int size = 1 + snprintf(name, sizeof name, ISA_PREFIX "%s",
                            isa.handle > GENERIC_ISA ? gpus[gpu].generic : gpus[gpu].name);
    if (attribute == HSA_ISA_INFO_NAME_LENGTH)
        return ANSWER(value, uint32_t, size);
    if (attribute == HSA_ISA_INFO_NAME)
        return copy_out(value, name, size);
    return HSA_STATUS_ERROR_INVALID_ARGUMENT;
}
