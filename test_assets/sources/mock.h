/* What the mock of HIP calls in the mocks below it. The names are the real ones. In place of a
 * handle, comgr and HSA are given a `struct code`, in which they note what they were handed. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define GPU_LIMIT 40
enum { CPU_AGENT = 1, FIRST_GPU_AGENT };

struct code {
    const char *bytes;
    size_t size;
};

typedef int visitor(uint64_t handle, void *data);

int amd_comgr_set_data(struct code *data, size_t size, const void *bytes);

int hsa_init(void);
int hsa_iterate_agents(visitor *visit, void *data);
int hsa_amd_agent_iterate_memory_pools(uint64_t agent, visitor *visit, void *data);
int hsa_code_object_reader_create_from_memory(const void *bytes, size_t size, struct code *reader);
