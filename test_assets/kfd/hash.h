/* The hash by which code objects are logged: 64-bit FNV-1a. */
#pragma once

#include <stddef.h>

static inline unsigned long long hash_of(const void *data, size_t size) {
    unsigned long long hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)data)[i]) * 0x100000001b3;
    return hash;
}
