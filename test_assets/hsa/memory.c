/* Memory pools. All memory is the host's. */
#include <sys/mman.h>

#include "stand_in.h"

/* A pool's handle is its agent's number times POOL_KINDS, plus its kind. */
enum { FINE_GRAINED, KERNEL_ARGUMENTS, COARSE_GRAINED, GROUP, POOL_KINDS };

hsa_status_t hsa_amd_agent_iterate_memory_pools(
    hsa_agent_t agent, hsa_status_t (*visit)(hsa_amd_memory_pool_t, void *), void *data) {
    bool cpu = agent.handle == CPU_AGENT;
    for (int kind = cpu ? FINE_GRAINED : COARSE_GRAINED; kind < (cpu ? GROUP : POOL_KINDS); kind++)
        visit((hsa_amd_memory_pool_t){agent.handle * POOL_KINDS + kind}, data);
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t pool,
                                          hsa_amd_memory_pool_info_t attribute, void *value) {
    static const uint32_t flags[POOL_KINDS] = {
        [FINE_GRAINED] = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED,
        [KERNEL_ARGUMENTS] = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED |
                             HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT,
        [COARSE_GRAINED] = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED,
    };
    int kind = pool.handle % POOL_KINDS;
    switch (attribute) {
    case HSA_AMD_MEMORY_POOL_INFO_SEGMENT:
        return ANSWER(value, hsa_amd_segment_t,
                      kind == GROUP ? HSA_AMD_SEGMENT_GROUP : HSA_AMD_SEGMENT_GLOBAL);
    case HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS:
        return ANSWER(value, uint32_t, flags[kind]);
    case HSA_AMD_MEMORY_POOL_INFO_SIZE:
        return ANSWER(value, size_t, kind == GROUP ? 64UL << 10 : 4UL << 30);
    default: /* granules and alignments */
        return ANSWER(value, size_t, 4096);
    }
}

hsa_status_t hsa_amd_agent_memory_pool_get_info(hsa_agent_t agent, hsa_amd_memory_pool_t pool,
                                                hsa_amd_agent_memory_pool_info_t attribute,
                                                void *value) {
    switch (attribute) {
    case HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS:
        return ANSWER(value, uint32_t, HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT);
    case HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS:
        return ANSWER(value, uint32_t, 1);
    default:
        return ANSWER(value, hsa_amd_memory_pool_link_info_t,
                      .link_type = HSA_AMD_LINK_INFO_TYPE_PCIE, .numa_distance = 10,
                      .atomic_support_32bit = true, .atomic_support_64bit = true);
    }
}

/* Nothing is given back: the programs are short, and untouched pages cost nothing. */
hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t pool, size_t size, uint32_t flags,
                                          void **memory) {
    *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                   -1, 0);
    return *memory == MAP_FAILED ? HSA_STATUS_ERROR_OUT_OF_RESOURCES : HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_memory_lock_to_pool(void *memory, size_t size, hsa_agent_t *agents, int count,
                                         hsa_amd_memory_pool_t pool, uint32_t flags, void **view) {
    return ANSWER(view, void *, memory);
}

hsa_status_t hsa_memory_copy(void *to, const void *from, size_t size) {
    return copy_out(to, from, size);
}

hsa_status_t hsa_amd_memory_async_copy(void *to, hsa_agent_t to_agent, const void *from,
                                       hsa_agent_t from_agent, size_t size, uint32_t count,
                                       const hsa_signal_t *after, hsa_signal_t done) {
    memcpy(to, from, size);
    hsa_signal_subtract_relaxed(done, 1);
    return HSA_STATUS_SUCCESS;
}

/* The headers of Debian 12 lack this one. */
hsa_status_t hsa_amd_memory_copy_engine_status(hsa_agent_t to, hsa_agent_t from,
                                               uint32_t *engines) {
    return ANSWER(engines, uint32_t, 1);
}
