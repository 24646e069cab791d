/* The bridge's one export. A split binary calls it in place of __hipRegisterFatBinary, and it gives
 * the runtime an ordinary bundle made from the installed archives. docs/bridge.md has the whole. */
#include <errno.h>

#include "bundle.h"
#include "hsa.h"
#include "lock.h"
#include "registry.h"
#include "report.h"
#include "unload.h"

/* A split wrapper would abort the runtime, so without memory it gets a bundle of stubs. */
static const struct wrapper *last_resort(const struct module *module) {
    static struct {
        _Alignas(TABLE_SIZE) uint8_t table[TABLE_SIZE];
        uint8_t stubs[STUBS_SIZE];
        struct wrapper wrapper;
        struct gpus unknown;
    } spare;
    report("%s: there is not enough memory for its GPU code",
           module->name[0] ? module->name : program_invocation_name);
    lock();
    if (!spare.wrapper.data) {
        struct marker none;
        marker_read(&none, "", 0);
        bundle_write(spare.table, NULL, 0, &spare.unknown, &none, spare.stubs);
        spare.wrapper = (struct wrapper){FAT_MAGIC, 1, spare.table, 0};
    }
    unlock();
    return &spare.wrapper;
}

static void **hand_over(struct bundle *bundle) {
    void **handle = bundle->binary->runtime.register_bundle(&bundle->wrapper);
    registry_set_handle(bundle, handle);
    return handle;
}

/* The binary is in the registry, and the runtime is watched, before we ask whether HSA has started.
 * So a start on another thread is either seen here or still to reach our hook. */
static void serve_unless_waiting(struct binary *binary) {
    struct gpus gpus = {.known = false};
    if (!binary->runtime.watched || hsa_list_gpus(&gpus))
        registry_serve_now(binary, &gpus);
}

static void **register_wrapper(const struct wrapper *wrapper, const void *caller) {
    struct module module;
    if (!module_at(wrapper, &module))
        module_at(caller, &module);
    bool split = wrapper && wrapper->magic == SPLIT_MAGIC && wrapper->version == 1;
    struct bundle *bundle = split ? registry_extend(&module, wrapper) : NULL;
    if (bundle)
        return hand_over(bundle);

    struct runtime runtime = runtime_of(&module, split);
    if (!runtime.register_bundle) {
        report("%s: no HIP runtime is loaded",
               module.name[0] ? module.name : program_invocation_name);
        return NULL;
    }
    if (!split || runtime.has_loader)
        return runtime.register_bundle(wrapper);
    bundle = registry_add(&module, wrapper, runtime);
    if (!bundle)
        return runtime.register_bundle(last_resort(&module));
    if (module.name[0]) /* the program itself is never unloaded */
        unload_watch(&module);
    serve_unless_waiting(bundle->binary);
    return hand_over(bundle);
}

__attribute__((visibility("default"))) void **hipkpack_register(const void *wrapper);

void **hipkpack_register(const void *wrapper) {
    int saved = errno;
    void **handle = register_wrapper(wrapper, __builtin_return_address(0));
    errno = saved;
    return handle;
}
