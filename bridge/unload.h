/* Hearing that a library is being unloaded. */
#pragma once

#include "module.h"

#define UNREGISTER "__hipUnregisterFatBinary"

/* From now on, release each of the library's bundles once the runtime has let go of it. */
void unload_watch(const struct module *library);
