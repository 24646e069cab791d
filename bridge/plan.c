/* Where the GPUs are known, each gets the best row that it accepts, under the GPU's own full name.
 * The runtime then has nothing left to choose, so its version's rules of matching do not matter.
 * Otherwise every row is listed under its own target, in the order that first-fit needs. */
#include "plan.h"

#include <stdlib.h>

#include "payload.h"
#include "report.h"
#include "search.h"

struct offer {
    char target[TARGET_SIZE];
    int rank;
    size_t turn; /* between equals, the earlier archive wins */
    const struct row *row;
    struct found *found;
};

struct offers {
    struct offer *each;
    size_t count;
};

#define ORDER(one, other) (((one) > (other)) - ((one) < (other)))

static int compare_places(const struct offer *one, const struct offer *other) {
    int order = ORDER(one->row->wrapper, other->row->wrapper);
    return order ? order : compare_targets(one->target, other->target);
}

static int compare_offers(const void *first, const void *second) {
    const struct offer *one = first, *other = second;
    int order = compare_places(one, other);
    if (order == 0)
        order = ORDER(one->rank, other->rank);
    return order ? order : ORDER(one->turn, other->turn);
}

static void add_offer(struct offers *offers, struct found *found, const struct row *row,
                      struct text target, int rank) {
    struct offer *offer = &offers->each[offers->count];
    *offer = (struct offer){.rank = rank, .turn = offers->count++, .row = row, .found = found};
    memcpy(offer->target, target.data, target.size);
}

static void offer_row(struct offers *offers, struct found *found, const struct row *row,
                      const struct gpus *gpus) {
    if (row->size == 0 || !is_target(row->target))
        return;
    if (!gpus->known)
        add_offer(offers, found, row, row->target, 0);
    for (size_t i = 0; i < gpus->count; i++) {
        int rank = rank_of(&gpus->each[i], row->target);
        if (rank >= 0)
            add_offer(offers, found, row, text_of(gpus->each[i].name), rank);
    }
}

static struct blob *blob_of(const struct offer *offer) {
    return &offer->found->archive.blobs[offer->row->ordinal];
}

/* Leave the best offer for each wrapper and target, and mark its blob as wanted. */
static void choose(struct offers *offers, const struct search *search, const struct gpus *gpus) {
    offers->count = 0;
    for (struct found *found = search->found; found; found = found->next)
        for (size_t i = 0; found->usable && i < found->archive.row_count; i++)
            offer_row(offers, found, &found->archive.rows[i], gpus);
    qsort(offers->each, offers->count, sizeof *offers->each, compare_offers);
    size_t kept = 0;
    for (size_t i = 0; i < offers->count; i++) {
        if (kept == 0 || compare_places(&offers->each[kept - 1], &offers->each[i]) != 0) {
            blob_of(&offers->each[i])->wanted = true;
            offers->each[kept++] = offers->each[i];
        }
    }
    offers->count = kept;
}

/* False if that showed an archive to be damaged, so that the choice must be made again. */
static bool load(const struct search *search, struct space *space) {
    for (struct found *found = search->found; found; found = found->next) {
        fault wrong = found->usable ? payload_load(&found->archive, space) : NULL;
        if (wrong) {
            search_reject(search, found, wrong);
            return false;
        }
    }
    return true;
}

static bool is_installed(const struct search *search, const struct gpu *gpu) {
    for (const struct found *found = search->found; found; found = found->next) {
        for (size_t i = 0; found->usable && i < found->archive.row_count; i++) {
            struct text processor = processor_of(found->archive.rows[i].target);
            if (text_equal(processor, processor_of(text_of(gpu->name))) ||
                (text_equal(processor, text_of(gpu->generic)) &&
                 !marker_lists(search->marker, processor_of(text_of(gpu->name)))))
                return true;
        }
    }
    return false;
}

static void write_entry(struct entry *entry, const struct offer *offer, const char *archive) {
    const struct blob *blob = blob_of(offer);
    *entry = (struct entry){.wrapper = offer->row->wrapper,
                            .code = blob->code,
                            .size = blob->size,
                            .crc = blob->crc,
                            .unchecked = blob->unchecked,
                            .archive = archive};
    memcpy(entry->target, offer->target, TARGET_SIZE);
    debug("%.*s on %s: chose %.*s, %zu bytes, from %s", SHOW(offer->row->key), offer->target,
          SHOW(offer->row->target), entry->size, archive);
}

/* Copy out what must outlive the search. The archives' paths go behind the entries. */
static struct plan *write_plan(const struct offers *offers, const struct search *search,
                               const struct gpus *gpus) {
    size_t size = sizeof(struct plan) + offers->count * sizeof(struct entry);
    for (const struct found *found = search->found; found; found = found->next)
        size += strlen(found->path) + 1;
    struct plan *plan = calloc(1, size);
    if (!plan)
        return NULL;
    plan->gpus = *gpus;
    plan->count = offers->count;
    for (size_t i = 0; i < gpus->count; i++)
        plan->installed[i] = is_installed(search, &gpus->each[i]);
    char *path = (char *)&plan->entries[plan->count];
    for (const struct found *found = search->found; found; found = found->next) {
        char *end = stpcpy(path, found->path);
        for (size_t i = 0; i < offers->count; i++)
            if (offers->each[i].found == found)
                write_entry(&plan->entries[i], &offers->each[i], path);
        path = end + 1;
    }
    return plan;
}

struct plan *plan_make(const struct marker *marker, const char *binary, const struct gpus *gpus,
                       struct space *space) {
    struct search search = {marker, binary, NULL};
    search_run(&search, gpus);
    size_t rows = 0;
    for (const struct found *found = search.found; found; found = found->next)
        rows += found->usable ? found->archive.row_count : 0;
    struct offers offers = {calloc(rows * (gpus->count + 1) + 1, sizeof *offers.each), 0};
    struct plan *plan = NULL;
    if (offers.each) {
        do
            choose(&offers, &search, gpus);
        while (!load(&search, space));
        plan = write_plan(&offers, &search, gpus);
    }
    free(offers.each);
    search_close(&search);
    return plan;
}

const struct entry *plan_find(const struct plan *plan, uint64_t wrapper, size_t *count) {
    size_t low = 0, high = plan->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (plan->entries[middle].wrapper < wrapper)
            low = middle + 1;
        else
            high = middle;
    }
    while (high < plan->count && plan->entries[high].wrapper == wrapper)
        high++;
    *count = high - low;
    return plan->entries + low;
}
