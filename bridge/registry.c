#include "registry.h"

#include "lock.h"
#include "report.h"
#include "serve.h"

static struct binary *binaries; /* the newest first */

/* Free the binary if that was its last user. The caller holds the lock. */
static void drop_user(struct binary *binary) {
    if (--binary->users > 0)
        return;
    struct binary **place = &binaries;
    while (*place != binary)
        place = &(*place)->next;
    *place = binary->next;
    debug("%s: released", binary->search.binary);
    binary_free(binary);
}

struct bundle *registry_extend(const struct module *module, const struct wrapper *wrapper) {
    lock();
    /* Only the newest at this address can still be loaded. */
    struct binary *binary = binaries;
    while (binary && binary->start != module->start)
        binary = binary->next;
    struct bundle *bundle = NULL;
    if (binary && binary_owns(binary, module, wrapper))
        bundle = binary_add_bundle(binary, wrapper->index);
    if (bundle)
        serve_bundle(binary, binary->bundle_count - 1);
    unlock();
    return bundle;
}

void registry_add(struct binary *binary) {
    static uint64_t count;
    lock();
    binary->serial = ++count;
    binary->next = binaries;
    binaries = binary;
    unlock();
}

void registry_for_each(binary_visitor *visit, const void *data) {
    lock();
    for (struct binary *binary = binaries, *next; binary; binary = next) {
        binary->users++; /* so that it stays in the list while we are without the lock */
        unlock();
        visit(binary, data);
        lock();
        next = binary->next;
        drop_user(binary);
    }
    unlock();
}

bool registry_swap(struct stub_owner owner, serve_function *serve, const void **code,
                   size_t *size) {
    const struct blob *blob = NULL;
    lock();
    struct binary *binary = binaries;
    while (binary && binary->serial != owner.binary)
        binary = binary->next;
    if (binary && owner.bundle < binary->bundle_count && owner.gpu < binary->gpus.count) {
        binary->users++;
        blob = serve(binary, owner.bundle, owner.gpu);
        if (binary->users == 1) /* it was unloaded meanwhile, and its code goes with it */
            blob = NULL;
        drop_user(binary);
    }
    if (blob) {
        *code = blob->code;
        *size = blob->size;
    }
    unlock();
    return blob != NULL;
}

/* Forget the handle, if it is one of this binary's. Bundles are let go in the reverse of their
 * order, so as a rule it is the last. */
static bool claim_from(struct binary *binary, void **handle) {
    size_t place = binary->in_use;
    while (place > 0 && binary->bundles[place - 1]->handle != handle)
        place--;
    if (place == 0)
        return false;
    binary->bundles[place - 1]->handle = NULL;
    if (place == binary->in_use)
        binary->in_use--;
    return true;
}

static struct binary *claim(void **handle, const void *caller) {
    /* The caller's own binary comes first: that is quick, and right even if handles repeat. After
     * a tail call, the caller is not in the binary. */
    for (struct binary *binary = binaries; binary; binary = binary->next)
        if ((uintptr_t)caller - binary->start < binary->end - binary->start &&
            claim_from(binary, handle))
            return binary;
    for (struct binary *binary = binaries; binary; binary = binary->next)
        if (claim_from(binary, handle))
            return binary;
    return NULL;
}

struct binary *registry_claim(void **handle, const void *caller) {
    lock();
    struct binary *binary = handle ? claim(handle, caller) : NULL;
    unlock();
    return binary;
}

void registry_release(struct binary *binary) {
    lock();
    drop_user(binary);
    unlock();
}
