/* The compiler gives each wrapper a destructor that calls UNREGISTER. Only after that call may the
 * bundle go: until then the runtime can read it, and knows the wrapper by the bundle's address. */
#include "unload.h"

#include "imports.h"
#include "lock.h"
#include "registry.h"
#include "report.h"
#include "scope.h"

typedef void unregister_function(void **handle);

/* Libraries can be bound to different runtimes, so there is a hook for each of the first few. */
#define HOOK_COUNT 4
static unregister_function *_Atomic originals[HOOK_COUNT];

static void unregister(size_t number, void **handle, const void *caller) {
    /* Claim it first: once it is unregistered, another thread may be given the same handle. */
    struct binary *binary = registry_claim(handle, caller);
    originals[number](handle);
    if (binary)
        registry_release(binary);
}

#define HOOK(number)                                                                               \
    static void hook_##number(void **handle) {                                                     \
        unregister(number, handle, __builtin_return_address(0));                                   \
    }
HOOK(0)
HOOK(1)
HOOK(2)
HOOK(3)
static unregister_function *const HOOKS[HOOK_COUNT] = {hook_0, hook_1, hook_2, hook_3};

void unload_watch(const struct module *library) {
    unregister_function *original = import_binding(library, UNREGISTER);
    for (size_t i = 0; i < HOOK_COUNT; i++)
        if (original == HOOKS[i])
            return;
    if (!original)
        original = scope_find(library, UNREGISTER, UNREGISTER);
    bool watching = false;
    lock();
    for (size_t i = 0; original && i < HOOK_COUNT; i++) {
        if (!originals[i] || originals[i] == original) {
            originals[i] = original;
            watching = import_rebind(library, UNREGISTER, (void *)HOOKS[i]);
            break;
        }
    }
    unlock();
    if (!watching)
        debug("%s: its unloading cannot be seen, so its code will stay in memory", library->name);
}
