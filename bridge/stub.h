/* What a GPU without code gets. If it had no entry at all, the bundle would fail for every GPU. */
#pragma once

#include <stdint.h>

#include "text.h"

#define STUB_SIZE 768UL
#define STUBS_SIZE (256 * STUB_SIZE) /* one for each EF_AMDGPU_MACH */

/* The processor's stub within `all`, which starts out as zeros and is written as needed. */
const uint8_t *stub_for(uint8_t all[STUBS_SIZE], struct text processor);
bool is_stub(const void *code, size_t size);
