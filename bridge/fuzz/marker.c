/* Any bytes as a marker, through everything that reads one. It follows no search path. */
#include <stdlib.h>

#include "advice.h"
#include "bundle.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const struct plan plan = {
        .gpus = {true, 2, {{"gfx90a:xnack-", "", false}, {"gfx1100", "gfx11-generic", false}}}};
    static const struct gpus unknown;
    static uint8_t stubs[STUBS_SIZE];
    uint8_t table[TABLE_SIZE];
    struct marker marker, again;

    /* A binary keeps a copy of just the marker's own bytes, and reads that. */
    if (marker_read(&marker, data, size) &&
        (marker.size > size || !marker_read(&again, data, marker.size)))
        abort();
    marker_accepts(&marker, text_of("gfx1100"), text_of("digest"));
    advise(&plan, &marker, "binary");
    bundle_write(table, NULL, 0, &unknown, &marker, stubs);
    return 0;
}
