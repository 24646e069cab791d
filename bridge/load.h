/* Getting the checked code of one wrapper for one GPU. */
#pragma once

#include "search.h"

/* NULL if there is none. The caller holds the lock, which this lets go while it expands or checks
 * a code object. So the caller must keep the search alive, and `gpu` must be its own copy. */
const struct blob *load_code(const struct search *search, uint64_t wrapper, const struct gpu *gpu);
