/* Noticing a profiler, which would read our stubs in place of the code. */
#pragma once

#include <stdbool.h>

/* Whether rocprofiler-sdk is in the process, or is about to be loaded. It takes a lock of the
 * dynamic loader, so the caller must not hold ours. */
bool profiler_is_attached(void);
