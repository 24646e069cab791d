/* Finding a binary's archives, and holding on to them.
 *
 * Each file is mapped and closed as soon as it is found. It then stays ours whatever becomes of its
 * name, the process's root or its descriptors. None of it is read until a GPU may need it. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "archive.h"
#include "marker.h"
#include "target.h"

/* AMD's variables. Each lists archives: in place of the marker's, and ahead of those. */
#define ONLY_PATHS "ROCM_KPACK_PATH"
#define FIRST_PATHS "ROCM_KPACK_PATH_PREFIX"

/* A file that a search path led to. */
struct archive_file {
    struct archive_file *next; /* in the order of the search */
    char name[TARGET_SIZE];    /* what replaced the placeholder; empty if the path has none */
    bool from_variable;
    dev_t device;
    ino_t inode;
    const uint8_t *bytes; /* NULL unless it is mapped */
    size_t size;
    enum { UNREAD, USABLE, UNUSABLE } state;
    bool has_refused_code;
    struct archive archive;
    char path[];
};

struct search {
    const struct marker *marker;
    const char *binary; /* its real path, if that starts with a slash */
    bool absolute_only; /* the marker's relative paths must not be followed */
    bool overridden;    /* ONLY_PATHS was set */
    struct archive_file *files;
};

/* Add every archive that is installed, and has not been found yet. */
void search_run(struct search *search);
/* Where one of the marker's paths leads for this name. False if it cannot be followed. */
bool search_resolve(const struct search *search, struct text pattern, struct text name,
                    char path[PATH_MAX]);
/* Whether the archive has rows for the binary, and may be used. The first call reads its table,
 * and names it on stderr if it is damaged or from another build. */
bool search_read(const struct search *search, struct archive_file *file);
/* Stop counting the archive's pages as the process's memory. They come back if they are read. */
void search_drop_pages(const struct archive_file *file);
void search_free(struct search *search);
