/* Watching the calls that a HIP runtime makes to HSA, the layer below it. */
#pragma once

#include "module.h"
#include "target.h"

/* From now on, call `registry_serve` when the runtime starts, before it reads any bundle, and
 * `registry_is_intact` when it loads a code object. False if its start cannot be seen. */
bool hsa_watch(const struct module *runtime);
/* After a successful `hsa_watch`: false if HSA has not started, so that HIP's start is to come. */
bool hsa_list_gpus(struct gpus *gpus);
