#include "comgr.h"

#include <errno.h>

#include "imports.h"
#include "lock.h"
#include "registry.h"
#include "scope.h"
#include "serve.h"
#include "traits.h"

#define LIBRARY "libamd_comgr"
#define SET_DATA "amd_comgr_set_data"

/* A hook cannot tell which runtime called it, so only those that share one comgr are watched. */
static int (*_Atomic set_data)(uint64_t data, size_t size, const void *bytes);

/* A stub without code goes through as it is, and is refused on its way to HSA. */
static int on_set_data(uint64_t data, size_t size, const void *bytes) {
    int saved = errno;
    struct stub_owner owner;
    if (stub_read(bytes, size, &owner))
        registry_swap(owner, serve_comgr, &bytes, &size);
    errno = saved;
    return set_data(data, size, bytes);
}

/* A runtime imports the function, or looks it up and keeps its address, or does both. */
static bool calls(const struct module *runtime, const void *function) {
    return import_variable(runtime, function) || import_binding(runtime, SET_DATA) == function;
}

static bool has_function(const struct module *module, const void *unused) {
    (void)unused;
    return scope_export(module, SET_DATA) != NULL;
}

/* Another tool may define the function too, and then gets the runtime's import but no variable. */
static bool is_comgr_of(const struct module *module, const void *runtime) {
    void *function = strstr(module->name, LIBRARY) ? scope_export(module, SET_DATA) : NULL;
    return function && calls(runtime, function);
}

static bool rebind(const struct module *runtime, void *function) {
    if (set_data && set_data != function)
        return false;
    set_data = function;
    for (void **variable; (variable = import_variable(runtime, function));)
        __atomic_store_n(variable, (void *)on_set_data, __ATOMIC_RELEASE);
    return import_binding(runtime, SET_DATA) != function ||
           import_rebind(runtime, SET_DATA, (void *)on_set_data);
}

bool comgr_watch(const struct runtime *runtime) {
    /* With this variable, the runtime writes each entry of a bundle to a file. */
    if (!traits_is_tested(runtime->version) || traits_switch("GPU_DUMP_CODE_OBJECT", false))
        return false;
    struct module comgr;
    bool is_direct = module_find(is_comgr_of, &runtime->module, &comgr);
    lock();
    bool watching = is_direct ? rebind(&runtime->module, scope_export(&comgr, SET_DATA))
                              : calls(&runtime->module, (void *)on_set_data);
    unlock();
    return watching;
}

bool comgr_is_awaited(const struct runtime *runtime) {
    struct module comgr;
    return traits_is_tested(runtime->version) && !module_find(has_function, NULL, &comgr) &&
           module_contains(&runtime->module, LIBRARY);
}
