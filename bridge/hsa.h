/* Watching the calls that a HIP runtime makes to HSA, the layer below it. */
#pragma once

#include "runtime.h"
#include "target.h"

/* From now on, serve the binaries when the runtime starts, before it reads any bundle. And put the
 * real code in the place of each stub that it loads, or refuse the stub. False if we cannot. */
bool hsa_watch(const struct runtime *runtime);
/* After a successful `hsa_watch`: false if HSA has not started, so that HIP's start is to come. */
bool hsa_list_gpus(struct gpus *gpus);
