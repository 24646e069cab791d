#include "bundle.h"

#include <stdlib.h>

#define MAGIC "__CLANG_OFFLOAD_BUNDLE__"
#define DEVICE_ID "hipv4-amdgcn-amd-amdhsa--"
#define HOST_ID                                                                                    \
    "host-x86_64-unknown-linux-gnu-" /* runtimes read no further than its first word               \
                                      */
#define HEADER_SIZE (sizeof MAGIC - 1 + sizeof(uint64_t))
#define NUMBERS_SIZE (3 * sizeof(uint64_t))
#define DEVICE_LINE_SIZE (NUMBERS_SIZE + sizeof DEVICE_ID - 1)
/* comgr wants a byte to spare. */
#define ROOM (TABLE_SIZE - HEADER_SIZE - NUMBERS_SIZE - sizeof HOST_ID)

_Static_assert(GPU_LIMIT *(DEVICE_LINE_SIZE + TARGET_SIZE) <= ROOM, "every known GPU must fit");

struct line {
    char target[TARGET_SIZE];
    const uint8_t *code;
    size_t size;
};

struct draft {
    struct line lines[ROOM / DEVICE_LINE_SIZE];
    size_t count, bytes;
};

static bool add_line(struct draft *draft, struct text target, const uint8_t *code, size_t size) {
    if (draft->bytes + DEVICE_LINE_SIZE + target.size > ROOM)
        return false;
    draft->bytes += DEVICE_LINE_SIZE + target.size;
    struct line *line = &draft->lines[draft->count++];
    *line = (struct line){.code = code, .size = size};
    memcpy(line->target, target.data, target.size);
    return true;
}

static void add_stub(struct draft *draft, struct text target, uint8_t *stubs) {
    add_line(draft, target, stub_for(stubs, processor_of(target)), STUB_SIZE);
}

static struct text processor_at(const struct entry *entry) {
    return processor_of(text_of(entry->target));
}

/* A processor goes in whole or not at all: half of its variants would give a GPU the wrong one. */
static bool add_code(struct draft *draft, const struct entry *entries, size_t count) {
    bool complete = true;
    for (size_t first = 0, next = 0; first < count; first = next) {
        size_t lines = draft->count, bytes = draft->bytes;
        bool fits = true;
        for (; next < count &&
               text_equal(processor_at(&entries[first]), processor_at(&entries[next]));
             next++)
            fits &= add_line(draft, text_of(entries[next].target), entries[next].code,
                             entries[next].size);
        if (!fits) {
            draft->count = lines;
            draft->bytes = bytes;
            complete = false;
        }
    }
    return complete;
}

static bool has_target(const struct draft *draft, const char *target) {
    for (size_t i = 0; i < draft->count; i++)
        if (strcmp(draft->lines[i].target, target) == 0)
            return true;
    return false;
}

static bool has_processor(const struct draft *draft, struct text processor) {
    for (size_t i = 0; i < draft->count; i++)
        if (text_equal(processor_of(text_of(draft->lines[i].target)), processor))
            return true;
    return false;
}

/* Unless the processor has code, or the stub would hide its generic's. */
static void hold_place(struct draft *draft, struct text processor, uint8_t *stubs) {
    if (is_target(processor) && !is_generic(processor) && !has_processor(draft, processor) &&
        !has_processor(draft, text_of(generic_of(processor))))
        add_stub(draft, processor, stubs);
}

/* For every processor that the binary was built for, or may have been, while there is room. */
static void hold_all_places(struct draft *draft, const struct marker *marker,
                            uint8_t *stubs) {
    struct reader digests = marker->digests;
    for (size_t left = read_map(&digests); left > 0; left--) {
        hold_place(draft, read_text(&digests), stubs);
        skip_value(&digests);
    }
    for (size_t i = 0; known_processor(i); i++) {
        struct text processor = text_of(known_processor(i));
        if (!is_present(marker->digests) || marker_lists(marker, text_of(generic_of(processor))))
            hold_place(draft, processor, stubs);
    }
}

static int compare_lines(const void *one, const void *other) {
    return compare_targets(((const struct line *)one)->target,
                           ((const struct line *)other)->target);
}

static uint8_t *put_line(uint8_t *at, uint64_t offset, uint64_t size, const char *id,
                         const char *target) {
    uint64_t numbers[] = {offset, size, strlen(id) + strlen(target)};
    at = mempcpy(at, numbers, sizeof numbers);
    at = mempcpy(at, id, strlen(id));
    return mempcpy(at, target, strlen(target));
}

static void put_table(uint8_t *table, const struct line *lines, size_t count) {
    uint64_t total = count + 1, end = TABLE_SIZE;
    uint8_t *at = mempcpy(mempcpy(table, MAGIC, sizeof MAGIC - 1), &total, sizeof total);
    for (size_t i = 0; i < count; i++) {
        uint64_t offset = (uintptr_t)lines[i].code - (uintptr_t)table;
        at = put_line(at, offset, lines[i].size, DEVICE_ID, lines[i].target);
        end = offset + lines[i].size > end ? offset + lines[i].size : end;
    }
    /* Some runtimes take the end of the last entry for the end of the bundle. */
    put_line(at, end, 0, HOST_ID, "");
}

void bundle_write_empty(uint8_t table[TABLE_SIZE]) {
    put_table(table, NULL, 0);
}

bool bundle_write(uint8_t table[TABLE_SIZE], const struct entry *entries, size_t count,
                  const struct gpus *gpus, const struct marker *marker,
                  uint8_t stubs[STUBS_SIZE]) {
    struct draft draft;
    draft.count = draft.bytes = 0;
    bool complete = add_code(&draft, entries, count);
    for (size_t i = 0; i < gpus->count; i++)
        if (!has_target(&draft, gpus->each[i].name))
            add_stub(&draft, text_of(gpus->each[i].name), stubs);
    if (!gpus->known)
        hold_all_places(&draft, marker, stubs);
    qsort(draft.lines, draft.count, sizeof *draft.lines, compare_lines);
    put_table(table, draft.lines, draft.count);
    return complete;
}
