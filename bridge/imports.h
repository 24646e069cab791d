/* Reading and changing where a module's calls to other libraries go. Nothing here locks. */
#pragma once

#include "module.h"

bool import_exists(const struct module *module, const char *function);
/* What the import is bound to. NULL if it has none such, or lazy binding has not reached it. */
void *import_binding(const struct module *module, const char *function);
/* Make the module's calls of an imported function go elsewhere. False if some may still not. */
bool import_rebind(const struct module *module, const char *function, void *replacement);

/* A module that found a function with dlsym keeps its address in a variable. This returns such a
 * variable, or NULL. */
void **import_variable(const struct module *module, const void *function);
