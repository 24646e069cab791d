/* Watching a HIP runtime hand code objects to comgr, the library that reads their metadata. The
 * caller must not hold the lock. */
#pragma once

#include "runtime.h"

/* From now on, put the real code in the place of each stub. False if we cannot be sure that the
 * runtime will come by us with every stub, so that its bundles must hold the code itself. */
bool comgr_watch(const struct runtime *runtime);
/* Whether the runtime loads comgr as it starts, and has not done so yet. */
bool comgr_is_awaited(const struct runtime *runtime);
