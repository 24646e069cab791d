/* A HIP runtime, and the record by which a binary registers its device code with one. */
#pragma once

#include "module.h"

#define FAT_MAGIC 0x48495046U
#define SPLIT_MAGIC 0x4b504948U

struct wrapper {
    uint32_t magic, version;
    const void *data; /* a bundle, or the marker */
    uint64_t index;
};

typedef void **register_function(const struct wrapper *wrapper);

struct runtime {
    register_function *register_bundle; /* NULL if the process has no runtime */
    struct module module;
    unsigned version; /* see traits.h */
    bool has_loader;  /* it reads archives by itself */
    bool watched;     /* we hear its calls to HSA, so code can wait until it starts */
};
