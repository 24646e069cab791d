/* zlib's CRC-32, so that the bridge need not link to zlib. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Start with a `crc` of 0. */
uint32_t crc32_add(uint32_t crc, const void *data, size_t size);
