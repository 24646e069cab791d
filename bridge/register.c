/* The bridge's one export. A split binary calls it in place of __hipRegisterFatBinary, and it gives
 * the runtime an ordinary bundle made from the installed archives. README.md has the whole. */
#include <errno.h>

#include "binding.h"
#include "comgr.h"
#include "eager.h"
#include "hsa.h"
#include "lock.h"
#include "origin.h"
#include "registry.h"
#include "report.h"
#include "serve.h"
#include "unload.h"

static const char *name_of(const struct module *module) {
    return module->name[0] ? module->name : program_invocation_name;
}

/* Return a wrapper whose bundle has only stubs, for when memory has run out. The split wrapper
 * itself would abort the runtime. */
static const struct wrapper *fallback_wrapper(const struct module *module, unsigned version) {
    static _Alignas(TABLE_SIZE) uint8_t table[TABLE_SIZE];
    static const struct wrapper wrapper = {.magic = FAT_MAGIC, .version = 1, .data = table};
    report("%s: there is not enough memory for its GPU code", name_of(module));
    lock();
    if (table[0] == 0) {
        struct marker none;
        struct entries entries = {.count = 0};
        marker_read(&none, "", 0);
        eager_add_stubs(&entries, &none, version);
        bundle_write(table, TABLE_SIZE, &entries, &none);
    }
    unlock();
    return &wrapper;
}

/* Fill in the binary's bundles now, unless our hook will do that when HIP starts.
 *
 * The binary is in the registry, and the runtime is watched, before we ask whether HIP has started.
 * So a start on another thread is either seen here or still to reach our hook. */
static void serve_unless_waiting(struct binary *binary) {
    struct gpus gpus = {.known = false};
    const struct runtime *runtime = &binary->runtime;
    if (runtime->watched && (!hsa_list_gpus(&gpus) || comgr_is_awaited(runtime)))
        return;
    bool on_first_use = runtime->watched && comgr_watch(runtime);
    lock();
    if (binary->generation == 0)
        serve_binary(binary, &gpus, on_first_use);
    serve_bundle(binary, 0); /* another thread that is serving it may not have come to this yet */
    unlock();
}

/* Return the bundle for the binary's first wrapper. NULL if memory runs out. */
static struct bundle *add_binary(const struct module *module, const struct wrapper *wrapper,
                                 struct runtime runtime) {
    struct binary *binary = binary_new(module, origin_of(module), wrapper, runtime);
    if (!binary)
        return NULL;
    struct bundle *bundle = binary_add_bundle(binary, wrapper->index);
    if (!bundle) {
        binary_free(binary);
        return NULL;
    }
    registry_add(binary);
    if (module->name[0]) /* the program itself is never unloaded */
        unload_watch(module);
    serve_unless_waiting(binary);
    return bundle;
}

static void **hand_over(struct bundle *bundle) {
    void **handle = bundle->binary->runtime.register_bundle(&bundle->wrapper);
    bundle->handle = handle;
    return handle;
}

/* Register one wrapper: find its binary and its runtime, and give that a bundle of ours. */
static void **register_wrapper(const struct wrapper *wrapper, const void *caller) {
    struct module module;
    if (!module_at(wrapper, &module))
        module_at(caller, &module);
    bool split = wrapper && wrapper->magic == SPLIT_MAGIC && wrapper->version == 1;
    struct bundle *bundle = split ? registry_extend(&module, wrapper) : NULL;
    if (bundle)
        return hand_over(bundle);

    struct runtime runtime = find_runtime(&module, split);
    if (!runtime.register_bundle) {
        report("%s: no HIP runtime is loaded", name_of(&module));
        return NULL;
    }
    if (!split || runtime.has_loader)
        return runtime.register_bundle(wrapper);
    bundle = add_binary(&module, wrapper, runtime);
    return bundle ? hand_over(bundle)
                  : runtime.register_bundle(fallback_wrapper(&module, runtime.version));
}

__attribute__((visibility("default"))) void **hipkpack_register(const void *wrapper);

void **hipkpack_register(const void *wrapper) {
    int saved = errno;
    void **handle = register_wrapper(wrapper, __builtin_return_address(0));
    errno = saved;
    return handle;
}
