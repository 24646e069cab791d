/* Filling in a binary's bundles, and answering for the stubs in them.
 *
 * The caller holds the lock, and counts among the binary's users. Each function lets the lock go
 * while it expands or checks code. */
#pragma once

#include "binary.h"

/* Fill in every table for these GPUs. Where we can swap code in `on_first_use`, none is loaded. */
void serve_binary(struct binary *binary, const struct gpus *gpus, bool on_first_use);
/* Fill in the table of the bundle in this place, if the binary is served and that is still due. */
void serve_bundle(struct binary *binary, size_t place);

/* The code that a stub stands for, as the runtime hands the stub to comgr and then to HSA. Without
 * code they return NULL, and a line has said why. */
const struct blob *serve_comgr(struct binary *binary, size_t place, size_t gpu);
const struct blob *serve_hsa(struct binary *binary, size_t place, size_t gpu);
