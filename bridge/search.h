/* Finding a binary's archives, and turning away those that it must not use. */
#pragma once

#include <sys/types.h>

#include "archive.h"
#include "marker.h"
#include "target.h"

struct found {
    struct found *next; /* in the order of the search */
    struct archive archive;
    dev_t device;
    ino_t inode;
    bool usable;
    char path[];
};

struct search {
    const struct marker *marker;
    const char *binary; /* its real path, if that starts with a slash */
    struct found *found;
};

/* Open the archives that these GPUs accept, or every installed one if the GPUs are not known. */
void search_run(struct search *search, const struct gpus *gpus);
/* Name the archive on stderr, and stop using it. */
void search_reject(const struct search *search, struct found *found, fault why);
void search_close(struct search *search);
