/* One loaded split binary, and the bundles that stand in for its wrappers. Nothing here locks. */
#pragma once

#include "plan.h"
#include "runtime.h"

struct bundle {
    struct bundle *next;
    struct binary *binary;
    struct wrapper wrapper; /* what the runtime is given */
    uint8_t *table;
    uint64_t index;
    void **handle; /* what the runtime gave back */
};

/* It keeps no pointer that it follows into the binary, which may be unloaded without a word. */
struct binary {
    struct binary *next;
    struct runtime runtime;
    uintptr_t start, end;
    const void *first_wrapper, *marker_address;
    char *path;
    struct marker marker;
    struct space space;
    uint8_t *stubs;
    struct plan *plan;      /* NULL until the binary is served */
    struct bundle *bundles; /* the newest first */
    size_t users;           /* bundles that are not released yet */
    bool overflowed;
    uint8_t marker_bytes[];
};

/* These two return NULL if memory runs out. */
struct binary *binary_new(const struct module *module, const struct wrapper *first,
                          struct runtime runtime);
struct bundle *binary_add_bundle(struct binary *binary, uint64_t index);
/* Whether the wrapper is another of this binary's, and not of one loaded in its place since. */
bool binary_owns(const struct binary *binary, const struct module *module,
                 const struct wrapper *wrapper);
/* Load the code for these GPUs and fill in the tables, unless that was done for the same GPUs. */
void binary_serve(struct binary *binary, const struct gpus *gpus);
void binary_free(struct binary *binary);
