/* What a GPU without code gets. If it had no entry at all, the bundle would fail for every GPU. */
#pragma once

#include <stdint.h>

#include "text.h"

#define PLACEHOLDER_SIZE 768UL
#define PLACEHOLDERS_SIZE (256 * PLACEHOLDER_SIZE) /* one for each EF_AMDGPU_MACH */

/* The processor's placeholder within `all`, which starts out as zeros and is written as needed. */
const uint8_t *placeholder_for(uint8_t all[PLACEHOLDERS_SIZE], struct text processor);
bool is_placeholder(const void *code, size_t size);
