#include "runtime.h"

#include "hsa.h"
#include "lock.h"
#include "report.h"
#include "scope.h"
#include "unload.h"

/* Each of these is pinned, so its address never comes to mean something else. */
static struct runtime known[8];
static size_t known_count;

/* Such a runtime links to AMD's loader, opens it by name, or has it built in. */
static bool has_loader(const struct module *runtime) {
    static const char *const signs[] = {"librocm_kpack", "kpack_load_code_object",
                                        "ROCM_KPACK_PATH"};
    for (size_t i = 0; i < COUNT(signs); i++)
        if (module_contains(runtime, signs[i]))
            return true;
    return false;
}

static bool recall(struct runtime *runtime) {
    for (size_t i = 0; i < known_count; i++) {
        if (known[i].register_bundle == runtime->register_bundle) {
            *runtime = known[i];
            return true;
        }
    }
    return false;
}

static void examine(struct runtime *runtime) {
    struct module module;
    if (!module_at((void *)runtime->register_bundle, &module))
        return;
    bool pinned = scope_pin(&module);
    runtime->has_loader = has_loader(&module);
    runtime->watched =
        pinned && !runtime->has_loader && !is_set("KPACK_EAGER") && hsa_watch(&module);
    debug("the runtime is %s; %s", module.name[0] ? module.name : "in the program",
          runtime->has_loader ? "it has its own loader, and gets wrappers unchanged"
          : runtime->watched  ? "code is loaded when it starts"
                              : "all installed code is loaded at once");
    lock();
    if (pinned && !recall(runtime) && known_count < COUNT(known))
        known[known_count++] = *runtime;
    unlock();
}

struct runtime runtime_of(const struct module *binary, bool split) {
    struct runtime runtime = {.register_bundle =
                                  scope_find(binary, "__hipRegisterFatBinary", UNREGISTER)};
    if (!split || !runtime.register_bundle)
        return runtime;
    lock();
    bool seen = recall(&runtime);
    unlock();
    if (!seen)
        examine(&runtime);
    return runtime;
}
