#include "payload.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <zstd.h>

#include "crc32.h"
#include "report.h"

/* More uncompressed code than this is too slow to read at start, when little of it may be used. */
#define CHECK_LIMIT (8UL << 20)
#define CHUNK_SIZE (128UL << 10)
#define CODE_ALIGNMENT 256UL
#define BAD_CODE "it is damaged: a code object does not match its checksum"

#define EACH_DUE(blob, archive)                                                                    \
    for (struct blob * (blob) = (archive)->blobs;                                                  \
         (blob) < (archive)->blobs + (archive)->blob_count; (blob)++)                              \
        if ((blob)->wanted && !(blob)->code)

static size_t aligned(size_t size) {
    return (size + CODE_ALIGNMENT - 1) / CODE_ALIGNMENT * CODE_ALIGNMENT;
}

/* It reads the file rather than the mapping, so the pages do not count against the process. */
static fault check(const struct archive *archive, struct blob *blob, uint8_t *chunk) {
    uint32_t crc = 0;
    for (uint64_t done = 0; done < blob->size; done += CHUNK_SIZE) {
        size_t size = blob->size - done < CHUNK_SIZE ? blob->size - done : CHUNK_SIZE;
        if (!archive_fetch(archive, chunk, size, blob->offset + done))
            return UNREADABLE;
        crc = crc32_add(crc, chunk, size);
    }
    blob->unchecked = false;
    return crc == blob->crc ? NULL : BAD_CODE;
}

static fault check_all(struct archive *archive) {
    uint8_t *chunk = malloc(CHUNK_SIZE);
    fault wrong = chunk ? NULL : NO_MEMORY;
    EACH_DUE (blob, archive) {
        if (!wrong && blob->unchecked)
            wrong = check(archive, blob, chunk);
    }
    free(chunk);
    return wrong;
}

static fault map_all(struct archive *archive, struct space *space) {
    uint64_t start = UINT64_MAX, end = 0;
    EACH_DUE (blob, archive) {
        start = blob->offset < start ? blob->offset : start;
        end = blob->offset + blob->size > end ? blob->offset + blob->size : end;
    }
    const uint8_t *view = space_add_file(space, archive->fd, start, end - start);
    if (!view)
        return "it cannot be mapped into memory";
    EACH_DUE (blob, archive) {
        blob->code = view + (blob->offset - start);
    }
    return NULL;
}

static fault expand(const struct archive *archive, const struct blob *blob, ZSTD_DCtx *context,
                    uint8_t *code) {
    uint8_t *frame = malloc(blob->stored + 1);
    fault wrong = NULL;
    if (!frame)
        wrong = NO_MEMORY;
    else if (!archive_fetch(archive, frame, blob->stored, blob->offset))
        wrong = UNREADABLE;
    else if (ZSTD_decompressDCtx(context, code, blob->size, frame, blob->stored) != blob->size)
        wrong = "it is damaged: a code object does not decompress";
    free(frame);
    return wrong;
}

static fault expand_all(struct archive *archive, struct space *space, size_t total) {
    uint8_t *memory = space_add_memory(space, total), *next = memory;
    if (!memory)
        return NO_MEMORY;
    /* Faulting in small pages takes about as long as the decompression. */
    madvise(memory, total, MADV_HUGEPAGE);
    ZSTD_DCtx *context = ZSTD_createDCtx();
    fault wrong = context ? NULL : NO_MEMORY;
    EACH_DUE (blob, archive) {
        if (!wrong)
            wrong = expand(archive, blob, context, next);
        blob->code = next;
        next += aligned(blob->size);
    }
    ZSTD_freeDCtx(context);
    if (wrong)
        space_undo(space);
    else
        mprotect(memory, total, PROT_READ);
    return wrong;
}

fault payload_load(struct archive *archive, struct space *space) {
    size_t total = 0;
    EACH_DUE (blob, archive) {
        total += aligned(blob->size);
    }
    if (total == 0)
        return NULL;
    if (archive->compressed)
        return expand_all(archive, space, total);
    fault wrong = total <= CHECK_LIMIT || is_set("KPACK_VERIFY") ? check_all(archive) : NULL;
    return wrong ? wrong : map_all(archive, space);
}
