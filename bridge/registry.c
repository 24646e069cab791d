#include "registry.h"

#include <stdlib.h>

#include "crc32.h"
#include "lock.h"
#include "report.h"

static struct binary *binaries; /* the newest first */

struct bundle *registry_extend(const struct module *module, const struct wrapper *wrapper) {
    lock();
    /* Only the newest at this address can still be loaded. */
    struct binary *binary = binaries;
    while (binary && binary->start != module->start)
        binary = binary->next;
    struct bundle *bundle = NULL;
    if (binary && binary_owns(binary, module, wrapper))
        bundle = binary_add_bundle(binary, wrapper->index);
    unlock();
    return bundle;
}

struct bundle *registry_add(const struct module *module, const struct wrapper *wrapper,
                            struct runtime runtime) {
    struct binary *binary = binary_new(module, wrapper, runtime);
    if (!binary)
        return NULL;
    struct bundle *bundle = binary_add_bundle(binary, wrapper->index);
    if (!bundle) {
        binary_free(binary);
        return NULL;
    }
    lock();
    binary->next = binaries;
    binaries = binary;
    unlock();
    return bundle;
}

void registry_set_handle(struct bundle *bundle, void **handle) {
    lock();
    bundle->handle = handle;
    unlock();
}

void registry_serve_now(struct binary *binary, const struct gpus *gpus) {
    lock();
    if (!binary->plan)
        binary_serve(binary, gpus);
    unlock();
}

void registry_serve(const struct gpus *gpus) {
    lock();
    for (struct binary *binary = binaries; binary; binary = binary->next)
        if (binary->runtime.watched)
            binary_serve(binary, gpus);
    unlock();
}

static const struct entry *unchecked_entry(const struct plan *plan, const void *code, size_t size) {
    for (size_t i = 0; plan && i < plan->count; i++) {
        const struct entry *entry = &plan->entries[i];
        if (entry->unchecked && entry->code == code && entry->size == size)
            return entry;
    }
    return NULL;
}

bool registry_is_intact(const void *code, size_t size) {
    bool intact = true;
    lock();
    for (const struct binary *binary = binaries; binary; binary = binary->next) {
        const struct entry *entry = unchecked_entry(binary->plan, code, size);
        if (!entry)
            continue;
        intact = crc32_add(0, code, size) == entry->crc;
        if (intact)
            debug("%s: checked %zu bytes of %s", binary->path, size, entry->archive);
        else
            report(
                "%s: not using a code object of %s: it is damaged: it does not match its checksum",
                binary->path, entry->archive);
    }
    unlock();
    return intact;
}

static struct bundle *claim_from(struct binary *binary, void **handle) {
    struct bundle **place = &binary->bundles;
    while (*place && (*place)->handle != handle)
        place = &(*place)->next;
    struct bundle *bundle = *place;
    if (bundle)
        *place = bundle->next;
    return bundle;
}

struct bundle *registry_claim(void **handle, const void *caller) {
    if (!handle)
        return NULL;
    struct bundle *bundle = NULL;
    lock();
    /* The caller's own binary comes first: that is quick, and right even if handles repeat. After
     * a tail call, the caller is not in the binary. */
    for (struct binary *binary = binaries; binary && !bundle; binary = binary->next)
        if ((uintptr_t)caller - binary->start < binary->end - binary->start)
            bundle = claim_from(binary, handle);
    for (struct binary *binary = binaries; binary && !bundle; binary = binary->next)
        bundle = claim_from(binary, handle);
    unlock();
    return bundle;
}

void registry_release(struct bundle *bundle) {
    struct binary *binary = bundle->binary;
    free(bundle);
    lock();
    if (--binary->users == 0) {
        struct binary **place = &binaries;
        while (*place != binary)
            place = &(*place)->next;
        *place = binary->next;
        debug("%s: released", binary->path);
        binary_free(binary);
    }
    unlock();
}
