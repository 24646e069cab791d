#include "load.h"

#include "choice.h"
#include "lock.h"
#include "payload.h"
#include "report.h"

/* Expand and check a code object, without the lock.
 *
 * Should two threads want one object at once, both load it and the first one's copy stays. Waiting
 * would be no quicker, and could not end in the child of a fork. */
static void load_blob(const struct search *search, struct archive_file *file, struct blob *blob) {
    const struct archive *archive = &file->archive;
    const uint8_t *code = NULL;
    unlock();
    fault problem = payload_load(archive, blob, &code);
    search_drop_pages(file);
    lock();
    if (blob->code || blob->refused) {
        payload_free(archive, blob, problem ? NULL : code);
    } else if (problem) {
        if (!file->has_refused_code)
            report("%s: not using all of %s: %s", search->binary, file->path, problem);
        file->has_refused_code = blob->refused = true;
    } else {
        debug("%s: checked %zu bytes of %s", search->binary, (size_t)blob->size, file->path);
        blob->code = code;
    }
}

const struct blob *load_code(const struct search *search, uint64_t wrapper, const struct gpu *gpu) {
    for (;;) {
        struct choice choice = choose(search, wrapper, gpu);
        if (!choice.row)
            return NULL;
        struct blob *blob = &choice.file->archive.blobs[choice.row->ordinal];
        if (!blob->code)
            load_blob(search, choice.file, blob);
        if (blob->code) {
            debug("%.*s on %s: chose %.*s from %s", SHOW(choice.row->key), gpu->name,
                  SHOW(choice.row->target), choice.file->path);
            return blob;
        }
    }
}
