#include "binding.h"

#include "hsa.h"
#include "lock.h"
#include "report.h"
#include "scope.h"
#include "traits.h"
#include "unload.h"

/* Each of these is pinned, so its address never comes to mean something else. */
static struct runtime known[8];
static size_t known_count;

static bool recall_runtime(struct runtime *runtime) {
    for (size_t i = 0; i < known_count; i++) {
        if (known[i].register_bundle == runtime->register_bundle) {
            *runtime = known[i];
            return true;
        }
    }
    return false;
}

static void examine_runtime(struct runtime *runtime) {
    if (!module_at((void *)runtime->register_bundle, &runtime->module))
        return;
    bool pinned = scope_pin(&runtime->module);
    runtime->version = traits_version(&runtime->module);
    runtime->has_loader = traits_has_loader(&runtime->module, runtime->version);
    runtime->watched =
        pinned && !runtime->has_loader && !is_set("KPACK_EAGER") && hsa_watch(runtime);
    debug("the runtime is %s; %s",
          runtime->module.name[0] ? runtime->module.name : "in the program",
          runtime->has_loader ? "it has its own loader, and gets wrappers unchanged"
          : runtime->watched  ? "its calls to HSA are watched"
                              : "all installed code is loaded at once");
    lock();
    if (pinned && !recall_runtime(runtime) && known_count < COUNT(known))
        known[known_count++] = *runtime;
    unlock();
}

struct runtime find_runtime(const struct module *binary, bool split) {
    struct runtime runtime = {.register_bundle =
                                  scope_find(binary, "__hipRegisterFatBinary", UNREGISTER)};
    if (!split || !runtime.register_bundle)
        return runtime;
    lock();
    bool seen = recall_runtime(&runtime);
    unlock();
    if (!seen)
        examine_runtime(&runtime);
    return runtime;
}
