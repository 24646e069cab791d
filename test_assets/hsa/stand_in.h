/* A stand-in for libhsa-runtime64, on which a real HIP runtime starts without a GPU.
 * It runs no GPU code. README.md says how to use it. */
#pragma once

#define LITTLEENDIAN_CPU /* older headers know only x86 */
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <string.h>

/* Agents are numbered. A GPU's number is also that of its instruction set and memory pools. */
enum { CPU_AGENT = 1, FIRST_GPU_AGENT = 2 };

/* Such as gfx90a:sramecc+:xnack-. */
const char *gpu_name(hsa_agent_t agent);

static inline hsa_status_t copy_out(void *to, const void *from, size_t size) {
    memcpy(to, from, size);
    return HSA_STATUS_SUCCESS;
}

/* Store the value of an attribute, whose type the caller knows from the attribute's number. */
#define ANSWER(to, type, ...) copy_out(to, &(type){__VA_ARGS__}, sizeof(type))
