/* What one archive's table says about one binary. */
#pragma once

#include <stdint.h>

#include "text.h"

/* A code object as it is stored. Several rows may share one. */
struct blob {
    uint64_t offset, stored; /* where in the file, and how many bytes there */
    uint64_t size;           /* once expanded; 0 if none of the binary's rows has it */
    uint32_t crc;
    bool has_crc;
    bool refused;        /* it could not be loaded */
    const uint8_t *code; /* once it is loaded and checked */
};

struct row {
    struct text key, target;
    uint64_t wrapper, ordinal, size;
};

struct rows {
    const struct row *each;
    size_t count;
};

/* It points into the bytes that it was read from. */
struct archive {
    const uint8_t *bytes;
    bool compressed;
    struct text family, digest; /* empty if the table has none */
    struct row *rows;
    struct blob *blobs;
    size_t row_count, blob_count;
};

/* A function that returns a `fault` returns NULL, or words that can follow the archive's path. */
typedef const char *fault;
#define NO_MEMORY "there is not enough memory for it"

#define ANY_WRAPPER UINT64_MAX

/* Read the rows of the binary `name`. The archive must be freed even after a fault. */
fault archive_read(struct archive *archive, const uint8_t *bytes, size_t size, struct text name);
struct rows archive_rows(const struct archive *archive, uint64_t wrapper);
void archive_free(struct archive *archive);
