/* Writing the table of an ordinary offload bundle, whose entries point at code elsewhere. */
#pragma once

#include "stub.h"
#include "plan.h"

/* A valid table with no code, to stand until there is a plan. */
void bundle_write_empty(uint8_t table[TABLE_SIZE]);
/* List one wrapper's entries, and stubs for GPUs that have none. False if some code had
 * to be left out, which happens only when the GPUs are not known. */
bool bundle_write(uint8_t table[TABLE_SIZE], const struct entry *entries, size_t count,
                  const struct gpus *gpus, const struct marker *marker,
                  uint8_t stubs[STUBS_SIZE]);
