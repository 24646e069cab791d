#include "payload.h"

#include <sys/mman.h>
#include <zstd.h>

#include "crc32.h"

/* zstd compares the frame's checksum. */
static fault expand(const uint8_t *frame, const struct blob *blob, uint8_t *memory) {
    ZSTD_DCtx *context = ZSTD_createDCtx();
    if (!context)
        return NO_MEMORY;
    size_t size = ZSTD_decompressDCtx(context, memory, blob->size, frame, blob->stored);
    ZSTD_freeDCtx(context);
    return size == blob->size ? NULL : "it is damaged: a code object does not decompress";
}

fault payload_load(const struct archive *archive, const struct blob *blob, const uint8_t **code) {
    const uint8_t *stored = archive->bytes + blob->offset;
    if (!archive->compressed) {
        *code = stored;
        bool intact = !blob->has_crc || crc32_add(0, stored, blob->size) == blob->crc;
        return intact ? NULL : "it is damaged: a code object does not match its checksum";
    }
    uint8_t *memory =
        mmap(NULL, blob->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return NO_MEMORY;
    /* Faulting in small pages takes about as long as the decompression. */
    madvise(memory, blob->size, MADV_HUGEPAGE);
    fault problem = expand(stored, blob, memory);
    if (problem)
        munmap(memory, blob->size);
    else
        mprotect(memory, blob->size, PROT_READ);
    *code = memory;
    return problem;
}

void payload_free(const struct archive *archive, const struct blob *blob, const uint8_t *code) {
    if (archive->compressed && code)
        munmap((void *)code, blob->size);
}
