/* A GPU takes the best row that it accepts: its own processor's, or else its generic's. Between
 * equal rows the earlier archive wins, and a row whose code was refused gives way to the next.
 *
 * Some runtimes go on to a sibling, but only if the bundle has none of the GPU's own code. Of the
 * siblings they take the code that states most features, and of equals the first in the bundle.
 * The marker lists the processors in that order. So we must not step past a processor that is
 * listed but lacks its archive: for all we know, the runtime would have stopped there. */
#include "choice.h"

#include <stdio.h>

/* The first sound archive of a processor answers for it. So a debug archive comes before the
 * ordinary one, and a moved tree is not mixed with the system's copy. */
bool is_in_use(const struct search *search, struct archive_file *file) {
    for (const struct archive_file *earlier = search->files; earlier != file;
         earlier = earlier->next) {
        bool is_sound = earlier->state == USABLE && !earlier->has_refused_code;
        struct text name = earlier->name[0] ? text_of(earlier->name) : earlier->archive.family;
        if (is_sound && file->name[0] && text_equal(name, text_of(file->name)))
            return false;
    }
    return search_read(search, file);
}

/* The archive's rows for the wrapper, unless its name shows that it is for another processor. */
static struct rows rows_for(const struct search *search, struct archive_file *file,
                            uint64_t wrapper, struct text processor) {
    if ((file->name[0] && !text_equal(processor_of(text_of(file->name)), processor)) ||
        !is_in_use(search, file))
        return (struct rows){NULL, 0};
    return archive_rows(&file->archive, wrapper);
}

static bool is_installed(const struct search *search, struct text processor) {
    for (struct archive_file *file = search->files; file; file = file->next) {
        struct rows rows = rows_for(search, file, ANY_WRAPPER, processor);
        for (size_t i = 0; i < rows.count; i++)
            if (text_equal(processor_of(rows.each[i].target), processor))
                return true;
    }
    return false;
}

/* The best of one processor's rows. */
static struct choice choose_among(const struct search *search, uint64_t wrapper,
                                  const struct gpu *gpu, struct text processor) {
    struct choice best = {.lacking = text_of("")};
    int best_rank = 0;
    for (struct archive_file *file = search->files; file; file = file->next) {
        struct rows rows = rows_for(search, file, wrapper, processor);
        for (size_t i = 0; i < rows.count; i++) {
            const struct row *row = &rows.each[i];
            int rank = rank_of(gpu, row->target);
            if (rank < 0 || row->size == 0 || !text_equal(processor_of(row->target), processor))
                continue;
            if (file->archive.blobs[row->ordinal].refused) {
                best.lacking = processor;
            } else if (!best.row || rank < best_rank) {
                best.file = file;
                best.row = row;
                best_rank = rank;
            }
        }
    }
    if (!best.row && marker_lists(search->marker, processor) && !is_installed(search, processor))
        best.lacking = processor;
    return best;
}

/* An archive also lists a code object under names with more features than the bundle gave it. */
static size_t features_stated(struct choice choice) {
    struct rows rows = archive_rows(&choice.file->archive, choice.row->wrapper);
    size_t fewest = FEATURE_LIMIT;
    for (size_t i = 0; i < rows.count; i++) {
        size_t count = feature_count(rows.each[i].target);
        if (rows.each[i].ordinal == choice.row->ordinal && count < fewest)
            fewest = count;
    }
    return fewest;
}

/* One of the processor's siblings that the binary was built for; empty past the last. A marker of
 * the first release lists no processors, so any sibling may be one. */
static struct text built_sibling(const struct marker *marker, struct text processor, size_t skip) {
    struct text siblings = siblings_of(processor);
    struct reader digests = marker->digests;
    if (marker_predates_digests(marker)) {
        for (; skip > 0; skip--)
            text_take(&siblings, ' ');
        return text_take(&siblings, ' ');
    }
    for (size_t left = read_map(&digests); left > 0; left--) {
        struct text built = read_text(&digests);
        skip_value(&digests);
        if (text_lists(siblings, built) && skip-- == 0)
            return built;
    }
    return text_of("");
}

bool may_have_sibling(const struct marker *marker, struct text processor) {
    return built_sibling(marker, processor, 0).size > 0;
}

static struct choice choose_sibling(const struct search *search, uint64_t wrapper,
                                    const struct gpu *gpu) {
    struct text gpu_processor = processor_of(text_of(gpu->name));
    struct choice best = {.lacking = text_of("")};
    for (size_t number = 0;; number++) {
        struct text sibling = built_sibling(search->marker, gpu_processor, number);
        if (sibling.size == 0)
            return best;
        struct gpu alike = {.generic = ""}; /* the sibling, with this GPU's features */
        (void)snprintf(alike.name, TARGET_SIZE, "%.*s%s", SHOW(sibling),
                       gpu->name + gpu_processor.size);
        struct choice choice = choose_among(search, wrapper, &alike, sibling);
        if (!best.row && !choice.row && choice.lacking.size > 0)
            return choice;
        if (choice.row && (!best.row || features_stated(choice) > features_stated(best)))
            best = choice;
    }
}

struct choice choose(const struct search *search, uint64_t wrapper, const struct gpu *gpu) {
    struct text gpu_processor = processor_of(text_of(gpu->name));
    struct choice choice = choose_among(search, wrapper, gpu, gpu_processor);
    if (!choice.row && gpu->runs_generic_code && gpu->generic[0]) {
        struct choice generic = choose_among(search, wrapper, gpu, text_of(gpu->generic));
        /* A processor's archive has copies of the generic code, so the other would add nothing. */
        if (generic.row || (choice.lacking.size == 0 && !is_installed(search, gpu_processor)))
            choice = generic;
    }
    if (!choice.row && choice.lacking.size == 0 && gpu->runs_sibling_code)
        choice = choose_sibling(search, wrapper, gpu);
    /* A marker of the first release does not say what was built. */
    if (!choice.row && choice.lacking.size == 0 && marker_predates_digests(search->marker) &&
        !is_installed(search, gpu_processor))
        choice.lacking = gpu_processor;
    return choice;
}
