/* Any bytes as a marker, through everything that reads one. */
#include "serving.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct marker marker, again;
    /* A binary keeps a copy of just the marker's own bytes, and reads that. */
    if (marker_read(&marker, data, size))
        require(marker.size <= size && marker_read(&again, data, marker.size));
    marker_accepts(&marker, text_of("gfx1100"), text_of("digest"));
    serve_in_every_way(data, size, size);
    return 0;
}
