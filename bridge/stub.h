/* The small code object, with nothing to run, that a bundle holds in place of real code. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define STUB_SIZE 768UL

/* Whose code it stands for. That is written within the stub, so a copy of it serves as well. */
struct stub_owner {
    uint64_t binary; /* a serial number; 0 for none */
    uint64_t bundle; /* its place among the binary's bundles */
    uint64_t gpu;    /* its place among the binary's GPUs */
};

/* `machine` is the GPU's EF_AMDGPU_MACH. With 0, the stub fails to build, and never reaches HSA. */
void stub_write(uint8_t stub[STUB_SIZE], uint8_t machine, struct stub_owner owner);
/* One that stands for no code, and lasts for ever. The caller holds the lock. */
const uint8_t *stub_unowned(uint8_t machine);
/* False if the code is no stub. */
bool stub_read(const void *code, size_t size, struct stub_owner *owner);
