/* Looking symbols up as the dynamic loader would for another module. */
#pragma once

#include "module.h"

/* The function of this name that the module itself defines, or NULL. It takes no lock. */
void *scope_export(const struct module *module, const char *name);

/* The other two take the loader's lock, so the caller must not hold ours. */

/* What `name` would be bound to if the module imported it. `known_import` is a function of the same
 * library that it does import. */
void *scope_find(const struct module *module, const char *name, const char *known_import);
/* Keep the module loaded for the rest of the process. */
bool scope_pin(const struct module *module);
