/* Where the GPUs are known, a table has one entry for each, under the GPU's own full name. The
 * runtime then has nothing left to choose, so its version's rules of matching do not matter.
 *
 * As a rule that entry is a stub. A runtime looks at no more than an entry's ELF header until a
 * kernel is first used. It then hands the entry to comgr, to read the list of kernels, and to HSA,
 * to load it. We hear both calls, and put the real code in the stub's place in each. Where we
 * cannot hear the first, the entry is the code itself, and only a GPU without code gets a stub. */
#include "serve.h"

#include "advice.h"
#include "choice.h"
#include "eager.h"
#include "load.h"
#include "report.h"
#include "stub.h"
#include "traits.h"

#define CODE_ALIGNMENT 256UL

static size_t aligned(size_t size) {
    return (size + CODE_ALIGNMENT - 1) / CODE_ALIGNMENT * CODE_ALIGNMENT;
}

/* Copy the code into the bundle's own memory. Return how much of that is in use. */
static size_t copy_code_into_bundle(struct bundle *bundle, struct entries *entries) {
    size_t size = TABLE_SIZE;
    for (size_t i = 0; i < entries->count; i++)
        size += aligned(entries->each[i].size);
    if (!bundle_allocate(bundle, size)) {
        report("%s: there is not enough memory for its GPU code", bundle->binary->search.binary);
        return TABLE_SIZE;
    }
    uint8_t *at = bundle->memory + TABLE_SIZE;
    for (size_t i = 0; i < entries->count; i++) {
        struct entry *entry = &entries->each[i];
        entry->code = memcpy(at, entry->code, entry->size);
        at += aligned(entry->size);
    }
    return size;
}

/* Write a table with all installed code, from which the runtime chooses. */
static void fill_for_any_gpu(struct binary *binary, struct bundle *bundle) {
    struct entries entries = {.count = 0};
    unsigned generation = binary->generation;
    if (!eager_list_code(&entries, &binary->search, bundle->index) && !binary->overflowed) {
        binary->overflowed = true;
        report("%s: more code is installed than one bundle can list, so some is left out; "
               "remove the packages for GPUs that this machine does not have",
               binary->search.binary);
    }
    if (binary->generation != generation || bundle->generation == generation)
        return; /* another thread came between */
    eager_add_stubs(&entries, &binary->marker, binary->runtime.version);
    /* With this variable, HIP 6.3 and 6.4 copy a bundle as one run of bytes. */
    bool must_be_contiguous = !binary->runtime.watched &&
                              traits_switch("HIP_ALWAYS_USE_NEW_COMGR_UNBUNDLING_ACTION", false);
    size_t size = must_be_contiguous ? copy_code_into_bundle(bundle, &entries) : TABLE_SIZE;
    bundle_write(bundle->memory, size, &entries, &binary->marker);
    bundle->generation = generation;
}

/* Return the processor that a GPU's stub names, or 0 for a stub that fails to build; see stub.c.
 * Where we hear only HSA, a stub must get that far, or the line about its GPU would never come. */
static uint8_t stub_machine(const struct binary *binary, size_t gpu) {
    if (traits_forgets_failed_loads(binary->runtime.version) &&
        (binary->on_first_use || binary->reported[gpu]))
        return 0;
    return machine_of(processor_of(text_of(binary->gpus.each[gpu].name)));
}

/* Write a table with one entry for each GPU. */
static void fill_for_known_gpus(struct binary *binary, struct bundle *bundle, size_t place) {
    const struct blob *blobs[GPU_LIMIT] = {NULL};
    unsigned generation = binary->generation;
    if (!binary->on_first_use || is_set("KPACK_VERIFY")) {
        for (size_t i = 0; i < binary->gpus.count; i++) {
            struct gpu gpu = binary->gpus.each[i];
            blobs[i] = load_code(&binary->search, bundle->index, &gpu);
        }
    }
    if (binary->generation != generation || bundle->generation == generation)
        return; /* another thread came between */
    struct entries entries = {.count = 0};
    size_t size = bundle_table_size(binary->gpus.count);
    for (size_t i = 0; i < binary->gpus.count; i++, size += STUB_SIZE) {
        struct text name = text_of(binary->gpus.each[i].name);
        struct stub_owner owner = {.binary = binary->serial, .bundle = place, .gpu = i};
        stub_write(bundle->memory + size, stub_machine(binary, i), owner);
        if (blobs[i] && !binary->on_first_use)
            bundle_add(&entries, name, blobs[i]->code, blobs[i]->size);
        else
            bundle_add(&entries, name, bundle->memory + size, STUB_SIZE);
        bundle->settled[i] = !binary->on_first_use;
        bundle->code[i] = NULL;
    }
    bundle_write(bundle->memory, size, &entries, &binary->marker);
    bundle->generation = generation;
}

void serve_bundle(struct binary *binary, size_t place) {
    struct bundle *bundle = binary->bundles[place];
    while (bundle->generation != binary->generation) {
        if (binary->gpus.known)
            fill_for_known_gpus(binary, bundle, place);
        else
            fill_for_any_gpu(binary, bundle);
    }
}

/* Look for the GPU's archive again, as its package may have been installed since the binary was
 * loaded. But only a digest can show that such an archive is of the same build. */
static void search_again_if_lacking(struct binary *binary, uint64_t wrapper,
                                    const struct gpu *gpu) {
    struct choice choice = choose(&binary->search, wrapper, gpu);
    if (!choice.row && choice.lacking.size > 0 && !marker_predates_digests(&binary->marker))
        search_run(&binary->search);
}

static bool are_same(const struct gpus *one, const struct gpus *other) {
    bool same = one->known == other->known && one->count == other->count;
    for (size_t i = 0; same && i < one->count; i++)
        same = strcmp(one->each[i].name, other->each[i].name) == 0;
    return same;
}

/* Looking for Debian's patch takes a while, so we do that only if it could change the code that the
 * GPU gets, or what its user is told. */
static bool siblings_matter(const struct marker *marker, const struct gpu *gpu) {
    struct text processor = processor_of(text_of(gpu->name));
    bool lost_own_code = is_present(marker->left_out) && !marker_lists(marker, processor);
    return may_have_sibling(marker, processor) || lost_own_code;
}

/* Note the GPUs, which makes every table out of date, and say so if none of them has code. */
static void set_gpus(struct binary *binary, const struct gpus *gpus, bool on_first_use) {
    binary->generation++;
    binary->gpus = *gpus;
    binary->on_first_use = on_first_use;
    for (size_t i = 0; i < gpus->count; i++) {
        struct gpu *gpu = &binary->gpus.each[i];
        gpu->runs_generic_code = traits_runs_generic_code(binary->runtime.version);
        gpu->runs_sibling_code = siblings_matter(&binary->marker, gpu) &&
                                 traits_runs_sibling_code(&binary->runtime.module);
        if (!gpu->hidden)
            search_again_if_lacking(binary, ANY_WRAPPER, gpu);
    }
    if (gpus->known)
        debug("%s: its code is loaded %s", binary->search.binary,
              on_first_use ? "when it is first used" : "now, for the GPUs that are here");
    else
        advise_unwatched(&binary->search);
    bool reported = advise_at_start(&binary->search, &binary->gpus);
    for (size_t i = 0; i < gpus->count; i++)
        binary->reported[i] = reported && !gpus->each[i].hidden;
}

void serve_binary(struct binary *binary, const struct gpus *gpus, bool on_first_use) {
    /* The GPUs differ if we listed them while another thread was still starting HSA. */
    if (binary->generation == 0 || !are_same(&binary->gpus, gpus))
        set_gpus(binary, gpus, on_first_use);
    for (size_t place = 0; place < binary->bundle_count; place++)
        serve_bundle(binary, place);
}

static void report_missing_code(struct binary *binary, const struct bundle *bundle, size_t gpu) {
    if (!binary->reported[gpu])
        advise_at_use(&binary->search, bundle->index, &binary->gpus.each[gpu]);
    binary->reported[gpu] = true;
}

const struct blob *serve_comgr(struct binary *binary, size_t place, size_t gpu) {
    struct bundle *bundle = binary->bundles[place];
    if (!bundle->settled[gpu]) {
        struct gpu copy = binary->gpus.each[gpu];
        search_again_if_lacking(binary, bundle->index, &copy);
        const struct blob *blob = load_code(&binary->search, bundle->index, &copy);
        if (!bundle->settled[gpu])
            bundle->code[gpu] = blob;
        bundle->settled[gpu] = true;
    }
    if (!bundle->code[gpu])
        report_missing_code(binary, bundle, gpu);
    return bundle->code[gpu];
}

const struct blob *serve_hsa(struct binary *binary, size_t place, size_t gpu) {
    struct bundle *bundle = binary->bundles[place];
    /* The runtime then has the stub's empty list of kernels, so the code would be no use to it. */
    if (!bundle->settled[gpu] && !binary->reported[gpu]) {
        report("%s: this HIP runtime reads code in a way that the bridge cannot follow; "
               "set KPACK_EAGER=1",
               binary->search.binary);
        binary->reported[gpu] = true;
    }
    if (!bundle->code[gpu])
        report_missing_code(binary, bundle, gpu);
    return bundle->code[gpu];
}
