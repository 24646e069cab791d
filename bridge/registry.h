/* Every split binary of the process. Each function takes the lock by itself. */
#pragma once

#include "binary.h"
#include "stub.h"

/* The bundle for a later wrapper of a binary that is here already, or NULL. */
struct bundle *registry_extend(const struct module *module, const struct wrapper *wrapper);
/* Add a binary that has its first bundle. */
void registry_add(struct binary *binary);

/* Call `visit` for each binary, without the lock. The binary is not freed during that call. */
typedef void binary_visitor(struct binary *binary, const void *data);
void registry_for_each(binary_visitor *visit, const void *data);

/* Replace a stub by the code that `serve` finds for it. False if there is none. */
typedef const struct blob *serve_function(struct binary *binary, size_t place, size_t gpu);
bool registry_swap(struct stub_owner owner, serve_function *serve, const void **code, size_t *size);

/* Forget the handle of one bundle, if it is ours, and return its binary. */
struct binary *registry_claim(void **handle, const void *caller);
/* Each claim must be released. A binary goes with its last bundle. */
void registry_release(struct binary *binary);
