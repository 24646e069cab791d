/* Writing the table of an ordinary offload bundle, whose entries may point at code elsewhere. */
#pragma once

#include "marker.h"
#include "target.h"

#define TABLE_SIZE 4096 /* comgr is shown exactly this much of a bundle */
#define ENTRY_LIMIT 80  /* more than a table has room for */

struct entry {
    char target[TARGET_SIZE];
    const uint8_t *code;
    size_t size;
};

/* The entries of one table. All zeros is an empty list. */
struct entries {
    struct entry each[ENTRY_LIMIT];
    size_t count;
};

static inline struct text processor_at(const struct entry *entry) {
    return processor_of(text_of(entry->target));
}

/* False if the table has no room for it. It always has room for GPU_LIMIT entries. */
bool bundle_add(struct entries *entries, struct text target, const uint8_t *code, size_t size);
/* The most bytes that a table of so many entries can take, rounded up for what follows it. */
size_t bundle_table_size(size_t count);
/* Sort the entries, and write their table at the start of a bundle that has `size` bytes. */
void bundle_write(uint8_t *bundle, size_t size, struct entries *entries,
                  const struct marker *marker);
