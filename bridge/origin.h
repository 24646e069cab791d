/* Where a loaded binary's file is. */
#pragma once

#include "module.h"

/* Its real path, or failing that a name that is not absolute. To be freed; NULL without memory. */
char *origin_of(const struct module *module);
