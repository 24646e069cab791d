/* Choosing the code object of each wrapper for each GPU. */
#pragma once

#include "marker.h"
#include "space.h"
#include "target.h"

/* A line of one wrapper's table. */
struct entry {
    uint64_t wrapper;
    char target[TARGET_SIZE];
    const uint8_t *code;
    size_t size;
    uint32_t crc;
    bool unchecked;      /* `crc` is still to be compared */
    const char *archive; /* its path */
};

/* One allocation holds it all, so `free` disposes of it. */
struct plan {
    struct gpus gpus;
    bool installed[GPU_LIMIT]; /* a usable archive has code for the processor of gpus.each[i] */
    size_t count;
    struct entry entries[]; /* by wrapper, and then by `compare_targets` */
};

/* Load what these GPUs need into `space`. No file stays open. NULL if memory runs out. */
struct plan *plan_make(const struct marker *marker, const char *binary, const struct gpus *gpus,
                       struct space *space);
/* The entries of one wrapper. */
const struct entry *plan_find(const struct plan *plan, uint64_t wrapper, size_t *count);
