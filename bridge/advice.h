/* Telling the user why a GPU has no code, and what would help. */
#pragma once

#include "search.h"

/* When HIP starts: write one line if the program can see GPUs, and the binary has code for none of
 * them. Return whether it did. */
bool advise_at_start(const struct search *search, const struct gpus *gpus);
/* Write one line for a GPU on which the runtime wants this wrapper's code. */
void advise_at_use(const struct search *search, uint64_t wrapper, const struct gpu *gpu);
/* Where we will hear of neither: write one line if a privileged program has found no archive
 * because it may not follow relative paths. */
void advise_unwatched(const struct search *search);
