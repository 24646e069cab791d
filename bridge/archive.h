/* What one archive's table says about one binary. */
#pragma once

#include <stdint.h>

#include "text.h"

/* A code object as it is stored. Several rows may share one. */
struct blob {
    uint64_t offset, stored; /* where in the file, and how many bytes there */
    uint64_t size;           /* once expanded; 0 if none of the binary's rows has it */
    uint32_t crc;
    bool unchecked; /* it has a `crc` that has not been compared yet */
    bool wanted;
    const uint8_t *code; /* once it is loaded */
};

struct row {
    struct text key, target;
    uint64_t wrapper, ordinal, size;
};

struct archive {
    int fd;
    bool compressed;
    struct text family, digest; /* empty if the table has none */
    uint8_t *table;
    struct row *rows;
    struct blob *blobs;
    size_t row_count, blob_count;
};

/* A function that returns a `fault` returns NULL, or words that can follow the archive's path. */
typedef const char *fault;
#define NO_MEMORY "there is not enough memory for it"
#define UNREADABLE "it cannot be read to its end"

/* Read the rows of the binary `name`. The archive owns `fd`, and must be closed even on a fault. */
fault archive_read(struct archive *archive, int fd, uint64_t file_size, struct text name);
bool archive_fetch(const struct archive *archive, void *buffer, size_t size, uint64_t offset);
void archive_close(struct archive *archive);
