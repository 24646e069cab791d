/* Looking symbols up as the dynamic loader would for another module. All of it takes the loader's
 * lock, so the caller must not hold ours. */
#pragma once

#include "module.h"

/* What `name` would be bound to if the module imported it. `witness` is a function of the same
 * library that it does import. */
void *scope_find(const struct module *module, const char *name, const char *witness);
/* Keep the module loaded for the rest of the process. */
bool scope_pin(const struct module *module);
