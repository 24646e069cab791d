/* A process can hold several copies of comgr, and one runtime can use two of them. When a wheel
 * bundles HIP 6.3, the runtime imports the wheel's renamed copy, but also opens the machine's by
 * name and keeps that function's address in a variable. Every such way must lead through us, and
 * each must still end in its own copy, because one copy cannot read another's handles. */
#include "comgr.h"

#include <errno.h>

#include "imports.h"
#include "lock.h"
#include "profiler.h"
#include "registry.h"
#include "scope.h"
#include "serve.h"
#include "traits.h"

#define LIBRARY "libamd_comgr"
#define SET_DATA "amd_comgr_set_data"

typedef int set_data_function(uint64_t data, size_t size, const void *bytes);

/* A hook cannot tell who called it, so each copy gets a hook of its own. */
#define COPY_LIMIT 8
static set_data_function *_Atomic originals[COPY_LIMIT];

/* A stub without code goes through as it is, and is refused on its way to HSA. */
static int on_set_data(size_t copy, uint64_t data, size_t size, const void *bytes) {
    int saved = errno;
    struct stub_owner owner;
    if (stub_read(bytes, size, &owner))
        registry_swap(owner, serve_comgr, &bytes, &size);
    errno = saved;
    return originals[copy](data, size, bytes);
}

#define HOOK(copy)                                                                                 \
    static int hook_##copy(uint64_t data, size_t size, const void *bytes) {                        \
        return on_set_data(copy, data, size, bytes);                                               \
    }
HOOK(0)
HOOK(1)
HOOK(2)
HOOK(3)
HOOK(4)
HOOK(5)
HOOK(6)
HOOK(7)
static set_data_function *const HOOKS[COPY_LIMIT] = {hook_0, hook_1, hook_2, hook_3,
                                                     hook_4, hook_5, hook_6, hook_7};

/* Return the hook that leads to `function`, which may be a hook already. NULL if none is left. */
static void *hook_for(void *function) {
    for (size_t copy = 0; copy < COPY_LIMIT; copy++) {
        if (!originals[copy])
            originals[copy] = function;
        if (originals[copy] == function || HOOKS[copy] == function)
            return HOOKS[copy];
    }
    return NULL;
}

/* The function as each loaded library defines it, be that a comgr or a tool that wraps one. */
struct definitions {
    size_t count;
    void *each[2 * COPY_LIMIT];
};

static bool add_definition(const struct module *module, void *data) {
    struct definitions *definitions = data;
    void *function = scope_export(module, SET_DATA);
    if (function)
        definitions->each[definitions->count++] = function;
    return definitions->count == COUNT(definitions->each);
}

static struct definitions list_definitions(void) {
    struct definitions definitions = {.count = 0};
    module_for_each(add_definition, &definitions);
    return definitions;
}

/* Hook each variable in which the runtime keeps the function. False unless there is one, and all
 * are hooked now. */
static bool hook_variables(const struct module *runtime, const struct definitions *definitions) {
    for (size_t i = 0; i < definitions->count; i++) {
        for (void **variable; (variable = import_variable(runtime, definitions->each[i]));) {
            void *hook = hook_for(definitions->each[i]);
            if (!hook)
                return false;
            __atomic_store_n(variable, hook, __ATOMIC_RELEASE);
        }
    }
    for (size_t copy = 0; copy < COPY_LIMIT && originals[copy]; copy++)
        if (import_variable(runtime, HOOKS[copy]))
            return true;
    return false;
}

/* False if the runtime does not import the function, or lazy binding has not reached it. */
static bool hook_import(const struct module *runtime) {
    void *function = import_binding(runtime, SET_DATA);
    void *hook = function ? hook_for(function) : NULL;
    return hook && (hook == function || import_rebind(runtime, SET_DATA, hook));
}

/* Whether it holds the function's name for dlsym. */
static bool looks_up_function(const struct module *runtime) {
    static uintptr_t last; /* the search takes a while, and most processes have one runtime */
    static bool has_name;
    if (last != runtime->start)
        has_name = module_has_constant(runtime, SET_DATA);
    last = runtime->start;
    return has_name;
}

bool comgr_watch(const struct runtime *runtime) {
    /* With this variable, the runtime writes each entry of a bundle to a file. */
    if (!traits_is_tested(runtime->version) || traits_switch("GPU_DUMP_CODE_OBJECT", false) ||
        profiler_is_attached())
        return false;
    const struct module *module = &runtime->module;
    struct definitions definitions = list_definitions();
    lock();
    bool hears_variables = hook_variables(module, &definitions);
    bool hears_import = hook_import(module);
    /* A runtime that does both reads a code object's kernels through the variable. */
    bool watching = hears_variables || (hears_import && !looks_up_function(module));
    unlock();
    return watching;
}

bool comgr_is_awaited(const struct runtime *runtime) {
    return traits_is_tested(runtime->version) && list_definitions().count == 0 &&
           module_contains(&runtime->module, LIBRARY);
}
