#include "scope.h"

#include <dlfcn.h>

static void *open_loaded(const struct object *object, int flags) {
    return object->name[0] ? dlopen(object->name, RTLD_LAZY | RTLD_NOLOAD | flags) : NULL;
}

static void *find_in(void *handle, const char *name) {
    return handle ? dlsym(handle, name) : NULL;
}

void *scope_find(const struct object *object, const char *name, const char *witness) {
    void *own = open_loaded(object, 0);
    Lmid_t space = LM_ID_BASE;
    if (own)
        dlinfo(own, RTLD_DI_LMID, &space);
    void *global = space == LM_ID_BASE ? dlopen(NULL, RTLD_LAZY) : NULL;

    void *found = find_in(global, name), *nearby = find_in(own, name);
    if (!found) {
        found = nearby;
    } else if (nearby && nearby != found) {
        /* The global one wins, except under RTLD_DEEPBIND, which shows only in what was bound. */
        void *bound = object_binding(object, witness);
        if (bound && bound == find_in(own, witness) && bound != find_in(global, witness))
            found = nearby;
    }
    /* The object may lean on the dependencies of whatever loaded it, and we share that scope. */
    if (!found)
        found = dlsym(RTLD_DEFAULT, name);

    if (own)
        dlclose(own);
    if (global)
        dlclose(global);
    dlerror(); /* our misses are not the program's */
    return found;
}

bool scope_pin(const struct object *object) {
    bool pinned = !object->name[0] || open_loaded(object, RTLD_NODELETE);
    dlerror();
    return pinned;
}
