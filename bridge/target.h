/* Names such as gfx90a:sramecc+:xnack-, and which of them a GPU can run. */
#pragma once

#include <stdint.h>

#include "text.h"

#define TARGET_SIZE 64 /* with the terminator */
#define FEATURE_LIMIT 4
#define GPU_LIMIT 32

struct gpu {
    char name[TARGET_SIZE];
    char generic[TARGET_SIZE]; /* a processor, or empty */
    bool hidden;               /* HIP_VISIBLE_DEVICES leaves out every GPU of this name */
    bool runs_generic_code, runs_sibling_code; /* on the runtime at hand */
};

/* The distinct GPUs of the machine. Unless they are `known`, any GPU may turn up. */
struct gpus {
    bool known;
    size_t count;
    struct gpu each[GPU_LIMIT];
};

/* Whether the text is fit to go into a file's name and a bundle's table. */
bool is_target(struct text text);
unsigned feature_count(struct text target);
bool is_generic(struct text processor);
struct text processor_of(struct text target);
/* By the GPU table. Empty for a processor that has no generic or is not in it. */
const char *generic_of(struct text processor);
/* The other processors whose code it can run, with spaces between them. */
struct text siblings_of(struct text processor);
/* Its EF_AMDGPU_MACH, or 0. */
uint8_t machine_of(struct text processor);
/* The names in the GPU table, newest first, and then NULL. */
const char *known_processor(size_t number);

/* The place of `target` among the names that the GPU accepts, where 0 is the best; or -1. */
int rank_of(const struct gpu *gpu, struct text target);
/* An order in which the first target that fits a GPU is also the best for it. */
int compare_targets(const char *one, const char *other);
