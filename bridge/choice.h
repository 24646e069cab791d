/* Choosing the code object that the fat binary would have given one wrapper on one GPU. */
#pragma once

#include "search.h"

struct choice {
    struct archive_file *file;
    const struct row *row; /* NULL if there is no code */
    /* Without code: the processor whose archive may have it, but is absent or was refused. It is
     * empty if the binary was not built with such code. */
    struct text lacking;
};

/* It reads the archives that it needs. ANY_WRAPPER asks whether the GPU has code at all. */
struct choice choose(const struct search *search, uint64_t wrapper, const struct gpu *gpu);
/* Whether the archive is to be searched. That reads it, unless an earlier one answers for it. */
bool is_in_use(const struct search *search, struct archive_file *file);
/* Whether the binary may have been built for one of the processor's siblings. */
bool may_have_sibling(const struct marker *marker, struct text processor);
