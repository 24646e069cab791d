/* Finding the HIP runtime that a binary is bound to, and starting to watch it. */
#pragma once

#include "runtime.h"

/* Find the binary's runtime. Unless the binary is `split`, only `register_bundle` is set, and the
 * runtime is left alone. */
struct runtime find_runtime(const struct module *binary, bool split);
