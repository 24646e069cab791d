/* One loaded split binary, and the bundles that stand in for its wrappers. Nothing here locks. */
#pragma once

#include "runtime.h"
#include "search.h"

struct bundle {
    struct binary *binary;
    struct wrapper wrapper; /* what the runtime is given */
    void **_Atomic handle;  /* what it gave back; NULL once it has let go */
    uint64_t index;         /* the split wrapper's */
    uint8_t *memory;        /* the table and a stub for each GPU; all zeros until it is served */
    size_t size;
    unsigned generation; /* the binary's generation when the table was written */
    const struct blob *code[GPU_LIMIT];
    bool settled[GPU_LIMIT]; /* the runtime has read that code's metadata, so it must not change */
};

/* It keeps no pointer that it follows into the binary, which may be unloaded without a word. */
struct binary {
    struct binary *next;
    uint64_t serial;
    size_t users; /* bundles that are not released yet, and threads that are at work on it */
    struct runtime runtime;
    uintptr_t start, end;
    const void *first_wrapper, *marker_address;
    struct marker marker;
    struct search search;

    struct bundle **bundles;
    size_t bundle_count, bundle_room;
    size_t in_use; /* no bundle from this one on has a handle */

    unsigned generation; /* 0 until it is served; it grows when the list of GPUs changes */
    struct gpus gpus;
    bool on_first_use;        /* its tables list stubs even where there is code */
    bool reported[GPU_LIMIT]; /* a line has said that this GPU lacks code */
    bool overflowed;
    uint8_t marker_bytes[];
};

/* Read a binary's marker, and map its archives. It takes `path` over. NULL if memory runs out. */
struct binary *binary_new(const struct module *module, char *path, const struct wrapper *first,
                          struct runtime runtime);
/* Add a blank bundle for the wrapper with this index. NULL if memory runs out. */
struct bundle *binary_add_bundle(struct binary *binary, uint64_t index);
/* Give the bundle new, zeroed memory, before the runtime is told of it. False on failure. */
bool bundle_allocate(struct bundle *bundle, size_t size);
/* Whether the wrapper is another of this binary's, and not of one loaded in its place since. */
bool binary_owns(const struct binary *binary, const struct module *module,
                 const struct wrapper *wrapper);
void binary_free(struct binary *binary);
