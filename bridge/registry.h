/* Every split binary of the process. Each function takes the lock by itself. */
#pragma once

#include "binary.h"
#include "stub.h"

/* The bundle for a later wrapper of a binary that is here already, or NULL. */
struct bundle *registry_extend(const struct module *module, const struct wrapper *wrapper);
/* Add a binary that has its first bundle. */
void registry_add(struct binary *binary);

/* Serve one binary that cannot wait, unless it has been served meanwhile. */
void registry_serve_now(struct binary *binary, const struct gpus *gpus);
/* Serve every binary that waits for its runtime to start. Until it is `past_comgr`, serve only
 * those whose runtime we know too little of to let them wait. */
void registry_serve(const struct gpus *gpus, bool past_comgr);

/* Replace a stub by the code that `serve` finds for it. False if there is none. */
typedef const struct blob *serve_function(struct binary *binary, size_t place, size_t gpu);
bool registry_swap(struct stub_owner owner, serve_function *serve, const void **code, size_t *size);

/* Forget the handle of one bundle, if it is ours, and return its binary. */
struct binary *registry_claim(void **handle, const void *caller);
/* Each claim must be released. A binary goes with its last bundle. */
void registry_release(struct binary *binary);
