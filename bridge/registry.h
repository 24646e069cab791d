/* Every split binary of the process. Each function takes the lock by itself. */
#pragma once

#include "binary.h"

/* The bundle for a later wrapper of a binary that is here already, or NULL. */
struct bundle *registry_extend(const struct module *module, const struct wrapper *wrapper);
/* The bundle for a binary's first wrapper. NULL if memory runs out. */
struct bundle *registry_add(const struct module *module, const struct wrapper *wrapper,
                            struct runtime runtime);
void registry_set_handle(struct bundle *bundle, void **handle);

/* Serve one binary that cannot wait, unless it has been served meanwhile. */
void registry_serve_now(struct binary *binary, const struct gpus *gpus);
/* Serve every binary that waits for its runtime to start. */
void registry_serve(const struct gpus *gpus);
/* False, with a line on stderr, if this is code of ours whose check was put off, and it fails. */
bool registry_is_intact(const void *code, size_t size);

/* Take the bundle of this handle off its binary, if it is ours. It must then be released. */
struct bundle *registry_claim(void **handle, const void *caller);
/* A binary goes with its last bundle. */
void registry_release(struct bundle *bundle);
