/* Which of HSA's GPUs a HIP runtime lets the program see. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A GPU as HSA lists it. */
struct agent {
    char uuid[32]; /* "GPU-" and 16 hex digits */
    bool visible;
};

/* Set `visible` as a runtime of this version (see traits.h) reads its variables. */
void visible_mark(struct agent *agents, size_t count, unsigned version);
