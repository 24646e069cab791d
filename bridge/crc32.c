/* Sixteen bytes at a time: tables[n][b] is what the byte b adds to the remainder when n more bytes
 * follow it. The look-ups of one step do not wait for each other. */
#include "crc32.h"

#include <pthread.h>

#define STEP 16

static uint32_t tables[STEP][256];

static void make_tables(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t remainder = byte;
        for (int n = 0; n < STEP; n++) {
            for (int bit = 0; bit < 8; bit++)
                remainder = remainder >> 1 ^ (remainder & 1 ? 0xedb88320 : 0);
            tables[n][byte] = remainder;
        }
    }
}

uint32_t crc32_add(uint32_t crc, const void *data, size_t size) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_tables);
    const uint8_t *bytes = data;
    crc = ~crc;
    for (; size >= STEP; size -= STEP, bytes += STEP) {
        uint32_t next = 0;
#pragma GCC unroll 16
        for (int i = STEP - 1; i >= 0; i--)
            next ^= tables[STEP - 1 - i][(bytes[i] ^ (i < 4 ? crc >> 8 * i : 0)) & 0xff];
        crc = next;
    }
    for (; size > 0; size--, bytes++)
        crc = crc >> 8 ^ tables[0][(crc ^ *bytes) & 0xff];
    return ~crc;
}
