/* The marker of a split binary: its name in the archives, where they are, and which build it is. */
#pragma once

#include "msgpack.h"

#define MARKER_LIMIT 65536
#define PLACEHOLDER "@GFXARCH@"

/* It points into the bytes that it was read from. Its readers are known to be well formed. */
struct marker {
    size_t size;
    struct text name;
    struct reader paths;      /* an array of texts */
    struct reader digests;    /* a map from processor to digest; may be absent */
    struct reader left_out;   /* an array of the targets that a repack dropped; may be absent */
    struct text host_package; /* empty outside a package, and up to release 0.2 */
    bool host_has_archives;   /* it has no device packages */
};

/* `size` is how much may be read; the marker can end sooner. A bad one is left with no paths. */
bool marker_read(struct marker *marker, const void *data, size_t size);
/* Whether it is of release 0.1, or of another tool. It then says neither which build it is, nor
 * which processors that was for. */
bool marker_predates_digests(const struct marker *marker);
/* Whether the processor has an archive for this binary. */
bool marker_lists(const struct marker *marker, struct text processor);
/* Whether code with this digest, in the archive for `processor`, is of the marker's build. */
bool marker_accepts(const struct marker *marker, struct text processor, struct text digest);

/* Cut a search path around its placeholder. Without one, `head` is all of it. */
bool split_search_path(struct text path, struct text *head, struct text *tail);
/* Whether it leads to archives with debug information, which few machines have. */
bool is_debug_path(struct text path);
/* The NAME of a path that ends in NAME_@GFXARCH@.kpack, or an empty text. */
struct text package_in_path(struct text path);
