/* Any bytes as an archive, from opening it to writing a bundle's table. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bundle.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void serve(const struct marker *marker, const struct gpus *gpus) {
    static uint8_t stubs[STUBS_SIZE];
    static volatile uint8_t sink;
    uint8_t table[TABLE_SIZE];
    struct space space = {0};
    struct plan *plan = plan_make(marker, "binary", gpus, &space);
    if (!plan)
        abort();
    for (size_t i = 0, count = 0; i < plan->count; i += count) {
        const struct entry *entries = plan_find(plan, plan->entries[i].wrapper, &count);
        if (entries != &plan->entries[i] || count == 0)
            abort();
        for (size_t n = 0; n < count; n++)
            sink += entries[n].code[0] + entries[n].code[entries[n].size - 1];
        if (!bundle_write(table, entries, count, gpus, marker, stubs) && gpus->known)
            abort();
    }
    free(plan);
    space_free(&space);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct gpus unknown;
    static const struct gpus known = {
        true, 2, {{"gfx90a:sramecc+:xnack-", "", false}, {"gfx1100", "gfx11-generic", false}}};
    int fd = memfd_create("archive", 0);
    if (fd < 0 || write(fd, data, size) != (ssize_t)size)
        abort();
    char path[32], bytes[128];
    int length = snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    length =
        snprintf(bytes, sizeof bytes, "\x82\xabkernel_name\xa3lib\xb2kpack_search_paths\x91%c%s",
                 0xa0 + length, path);
    struct marker marker;
    if (!marker_read(&marker, bytes, (size_t)length))
        abort();
    serve(&marker, &known);
    serve(&marker, &unknown);
    close(fd);
    return 0;
}
