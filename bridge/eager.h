/* The entries of a bundle when we cannot know which GPUs there are. The caller holds the lock. */
#pragma once

#include "bundle.h"
#include "search.h"

/* Load and list all of the wrapper's installed code, as `load_code` does. False if the table has
 * no room for some of it. */
bool eager_list_code(struct entries *entries, const struct search *search, uint64_t wrapper);
/* Add a stub for each other processor that the binary was built for, or may have been, while there
 * is room. `version` is the runtime's. */
void eager_add_stubs(struct entries *entries, const struct marker *marker, unsigned version);
