#include "scope.h"

#include <dlfcn.h>

static void *open_loaded(const struct module *module, int flags) {
    return module->name[0] ? dlopen(module->name, RTLD_LAZY | RTLD_NOLOAD | flags) : NULL;
}

static void *find_in(void *handle, const char *name) {
    return handle ? dlsym(handle, name) : NULL;
}

void *scope_find(const struct module *module, const char *name, const char *witness) {
    void *own = open_loaded(module, 0);
    Lmid_t space = LM_ID_BASE;
    if (own)
        dlinfo(own, RTLD_DI_LMID, &space);
    void *global = space == LM_ID_BASE ? dlopen(NULL, RTLD_LAZY) : NULL;

    void *found = find_in(global, name), *nearby = find_in(own, name);
    if (!found) {
        found = nearby;
    } else if (nearby && nearby != found) {
        /* The global one wins, except under RTLD_DEEPBIND, which shows only in what was bound. */
        void *bound = module_binding(module, witness);
        if (bound && bound == find_in(own, witness) && bound != find_in(global, witness))
            found = nearby;
    }
    /* The module may lean on the dependencies of whatever loaded it, and we share that scope. */
    if (!found)
        found = dlsym(RTLD_DEFAULT, name);

    if (own)
        dlclose(own);
    if (global)
        dlclose(global);
    dlerror(); /* our misses are not the program's */
    return found;
}

bool scope_pin(const struct module *module) {
    bool pinned = !module->name[0] || open_loaded(module, RTLD_NODELETE);
    dlerror();
    return pinned;
}
