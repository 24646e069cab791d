#include "binary.h"

#include <stdlib.h>

#include "advice.h"
#include "bundle.h"
#include "origin.h"
#include "report.h"

/* Without memory for a plan, every GPU gets a stub. */
static struct plan no_plan;

struct binary *binary_new(const struct module *module, const struct wrapper *first,
                          struct runtime runtime) {
    struct marker marker;
    size_t readable = module_readable(module, first->data);
    marker_read(&marker, readable ? first->data : "", readable);
    struct binary *binary = calloc(1, sizeof *binary + marker.size);
    if (!binary)
        return NULL;
    binary->runtime = runtime;
    binary->start = module->start;
    binary->end = module->end;
    binary->first_wrapper = first;
    binary->marker_address = first->data;
    if (marker.size)
        memcpy(binary->marker_bytes, first->data, marker.size);
    marker_read(&binary->marker, binary->marker_bytes, marker.size);
    binary->path = origin_of(module);
    if (!binary->path) {
        free(binary);
        return NULL;
    }
    return binary;
}

bool binary_owns(const struct binary *binary, const struct module *module,
                 const struct wrapper *wrapper) {
    size_t size = binary->marker.size;
    return wrapper->data == binary->marker_address && wrapper != binary->first_wrapper &&
           module->start == binary->start && module->end == binary->end &&
           module_readable(module, wrapper->data) >= size &&
           (size == 0 || memcmp(wrapper->data, binary->marker_bytes, size) == 0);
}

static void fill(struct bundle *bundle) {
    struct binary *binary = bundle->binary;
    size_t count;
    const struct entry *entries = plan_find(binary->plan, bundle->index, &count);
    if (!bundle_write(bundle->table, entries, count, &binary->plan->gpus, &binary->marker,
                      binary->stubs) &&
        !binary->overflowed) {
        binary->overflowed = true;
        report("%s: more code is installed than one bundle can list, so some is left out; "
               "remove the packages for GPUs that this machine does not have",
               binary->path);
    }
}

struct bundle *binary_add_bundle(struct binary *binary, uint64_t index) {
    uint8_t *table = space_add_table(&binary->space);
    if (table && !binary->stubs)
        binary->stubs = space_add_memory(&binary->space, STUBS_SIZE);
    struct bundle *bundle = table && binary->stubs ? malloc(sizeof *bundle) : NULL;
    if (!bundle)
        return NULL;
    *bundle =
        (struct bundle){binary->bundles, binary, {FAT_MAGIC, 1, table, 0}, table, index, NULL};
    binary->bundles = bundle;
    binary->users++;
    if (binary->plan)
        fill(bundle);
    else
        bundle_write_empty(table);
    return bundle;
}

static bool are_same(const struct gpus *one, const struct gpus *other) {
    bool same = one->known == other->known && one->count == other->count;
    for (size_t i = 0; same && i < one->count; i++)
        same = strcmp(one->each[i].name, other->each[i].name) == 0;
    return same;
}

static void drop_plan(struct binary *binary) {
    if (binary->plan != &no_plan)
        free(binary->plan);
}

void binary_serve(struct binary *binary, const struct gpus *gpus) {
    /* The GPUs differ if we listed them while another thread was still starting HSA. */
    if (binary->plan && are_same(&binary->plan->gpus, gpus))
        return;
    drop_plan(binary);
    binary->plan = plan_make(&binary->marker, binary->path, gpus, &binary->space);
    if (!binary->plan) {
        binary->plan = &no_plan;
        report("%s: there is not enough memory for its GPU code", binary->path);
    } else if (binary->marker.size == 0) {
        report("%s is damaged: its marker does not say where its GPU code is", binary->path);
    } else {
        advise(binary->plan, &binary->marker, binary->path);
    }
    for (struct bundle *bundle = binary->bundles; bundle; bundle = bundle->next)
        fill(bundle);
}

void binary_free(struct binary *binary) {
    space_free(&binary->space);
    drop_plan(binary);
    free(binary->path);
    free(binary);
}
