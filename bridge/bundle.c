#include "bundle.h"

#include <stdlib.h>

#define MAGIC "__CLANG_OFFLOAD_BUNDLE__"
#define DEVICE_ID "hipv4-amdgcn-amd-amdhsa--"
/* Runtimes read no further than its first word. */
#define HOST_ID "host-x86_64-unknown-linux-gnu-"
#define NUMBERS_SIZE (3 * sizeof(uint64_t))
#define DEVICE_ENTRY_SIZE (NUMBERS_SIZE + sizeof DEVICE_ID - 1) /* without its target */
/* The header and the host's entry. comgr wants a byte to spare. */
#define EMPTY_SIZE (sizeof MAGIC - 1 + sizeof(uint64_t) + NUMBERS_SIZE + sizeof HOST_ID)
#define ALIGNMENT 64

_Static_assert(EMPTY_SIZE + GPU_LIMIT * (DEVICE_ENTRY_SIZE + TARGET_SIZE) <= TABLE_SIZE,
               "every known GPU must fit");

bool bundle_add(struct entries *entries, struct text target, const uint8_t *code, size_t size) {
    size_t bytes = EMPTY_SIZE + DEVICE_ENTRY_SIZE + target.size;
    for (size_t i = 0; i < entries->count; i++)
        bytes += DEVICE_ENTRY_SIZE + strlen(entries->each[i].target);
    if (bytes > TABLE_SIZE || entries->count == ENTRY_LIMIT)
        return false;
    struct entry *entry = &entries->each[entries->count++];
    *entry = (struct entry){.code = code, .size = size};
    memcpy(entry->target, target.data, target.size);
    return true;
}

size_t bundle_table_size(size_t count) {
    size_t size = EMPTY_SIZE + count * (DEVICE_ENTRY_SIZE + TARGET_SIZE);
    return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

/* Most runtimes take the first entry that fits, so a generic must follow its processors. Those keep
 * the marker's order, which decides between siblings. */
static size_t place_of(const struct entry *entry, const struct marker *marker) {
    struct reader digests = marker->digests;
    size_t count = read_map(&digests);
    if (is_generic(processor_at(entry)))
        return count + 1;
    for (size_t place = 0; place < count; place++) {
        if (text_equal(read_text(&digests), processor_at(entry)))
            return place;
        skip_value(&digests);
    }
    return count;
}

static int compare_entries(const void *first, const void *second, void *marker) {
    const struct entry *one = first, *other = second;
    int order = ORDER(place_of(one, marker), place_of(other, marker));
    return order ? order : compare_targets(one->target, other->target);
}

static uint8_t *put_entry(uint8_t *at, uint64_t offset, uint64_t size, const char *id,
                          const char *target) {
    uint64_t numbers[] = {offset, size, strlen(id) + strlen(target)};
    at = mempcpy(at, numbers, sizeof numbers);
    at = mempcpy(at, id, strlen(id));
    return mempcpy(at, target, strlen(target));
}

void bundle_write(uint8_t *bundle, size_t size, struct entries *entries,
                  const struct marker *marker) {
    qsort_r(entries->each, entries->count, sizeof *entries->each, compare_entries, (void *)marker);
    uint64_t total = entries->count + 1;
    uint8_t *at = mempcpy(mempcpy(bundle, MAGIC, sizeof MAGIC - 1), &total, sizeof total);
    /* The offset of code that lies below the bundle wraps around, and so does the runtime's sum. */
    for (const struct entry *entry = entries->each; entry < entries->each + entries->count; entry++)
        at = put_entry(at, (uintptr_t)entry->code - (uintptr_t)bundle, entry->size, DEVICE_ID,
                       entry->target);
    /* Some runtimes take the end of the last entry for the end of the bundle. */
    put_entry(at, size, 0, HOST_ID, "");
}
