/* Looking symbols up as the dynamic loader would for another object. All of it takes the loader's
 * lock, so the caller must not hold ours. */
#pragma once

#include "object.h"

/* What `name` would be bound to if the object imported it. `witness` is a function of the same
 * library that it does import. */
void *scope_find(const struct object *object, const char *name, const char *witness);
/* Keep the object loaded for the rest of the process. */
bool scope_pin(const struct object *object);
