/* Every row is listed under its own target, as in the fat binary, and the runtime chooses. */
#include "eager.h"

#include "choice.h"
#include "load.h"
#include "stub.h"
#include "traits.h"

/* The first of the wrapper's targets that sorts after `last`. False if there is none. */
static bool next_target(const struct search *search, uint64_t wrapper, char last[TARGET_SIZE]) {
    char best[TARGET_SIZE] = "";
    for (struct archive_file *file = search->files; file; file = file->next) {
        if (!is_in_use(search, file))
            continue;
        struct rows rows = archive_rows(&file->archive, wrapper);
        for (size_t i = 0; i < rows.count; i++) {
            char target[TARGET_SIZE] = "";
            if (!is_target(rows.each[i].target))
                continue;
            memcpy(target, rows.each[i].target.data, rows.each[i].target.size);
            if ((!last[0] || compare_targets(target, last) > 0) &&
                (!best[0] || compare_targets(target, best) < 0))
                memcpy(best, target, TARGET_SIZE);
        }
    }
    memcpy(last, best, TARGET_SIZE);
    return best[0] != '\0';
}

bool eager_list_code(struct entries *entries, const struct search *search, uint64_t wrapper) {
    struct gpu gpu = {.name = ""}; /* one that has just the target's features */
    while (next_target(search, wrapper, gpu.name)) {
        const struct blob *blob = load_code(search, wrapper, &gpu);
        if (!blob || bundle_add(entries, text_of(gpu.name), blob->code, blob->size))
            continue;
        /* Half of a processor's variants would give a GPU the wrong one. */
        while (entries->count > 0 && text_equal(processor_at(&entries->each[entries->count - 1]),
                                                processor_of(text_of(gpu.name))))
            entries->count--;
        return false;
    }
    return true;
}

/* Add a stub for this processor, which keeps a GPU without code from failing the others. But it
 * must not hide code that the GPU could run, which includes a sibling's unless the binary was built
 * for that GPU itself. */
static void add_stub(struct entries *entries, const struct marker *marker, struct text processor,
                     unsigned version) {
    if (!is_target(processor) || is_generic(processor))
        return;
    struct text generic = text_of(generic_of(processor));
    struct text siblings = marker_lists(marker, processor) ? text_of("") : siblings_of(processor);
    for (size_t i = 0; i < entries->count; i++) {
        const struct entry *entry = &entries->each[i];
        struct text listed = processor_at(entry);
        struct stub_owner owner;
        if (text_equal(listed, processor) || text_equal(listed, generic) ||
            (text_lists(siblings, listed) && !stub_read(entry->code, entry->size, &owner)))
            return;
    }
    uint8_t machine = traits_forgets_failed_loads(version) ? 0 : machine_of(processor);
    bundle_add(entries, processor, stub_unowned(machine), STUB_SIZE);
}

void eager_add_stubs(struct entries *entries, const struct marker *marker, unsigned version) {
    struct reader digests = marker->digests;
    for (size_t left = read_map(&digests); left > 0; left--) {
        add_stub(entries, marker, read_text(&digests), version);
        skip_value(&digests);
    }
    for (size_t i = 0; known_processor(i); i++) {
        struct text processor = text_of(known_processor(i));
        if (marker_predates_digests(marker) || marker_lists(marker, text_of(generic_of(processor))))
            add_stub(entries, marker, processor, version);
    }
}
