/* The memory of one binary's bundles: their tables, and above those their code. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define TABLE_SIZE 4096 /* comgr is shown exactly this much of a bundle */

/* All zeros is an empty space. */
struct space {
    struct mapping *mappings; /* the newest first */
    uintptr_t bottom, top;    /* where it would like to grow */
    uint8_t *tables;
    size_t tables_left;
};

/* Each returns NULL on failure. Tables and memory are private, anonymous, writable and zeroed. */
uint8_t *space_add_table(struct space *space);
uint8_t *space_add_memory(struct space *space, size_t size);
const uint8_t *space_add_file(struct space *space, int fd, uint64_t offset, size_t size);
/* Take back the last `space_add_memory`. */
void space_undo(struct space *space);
void space_free(struct space *space);
