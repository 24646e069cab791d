/* An import is sought in the global scope, and then in the module and what it depends on. dlsym
 * could search the latter, but only through a handle. And dlopen, when asked for a library that is
 * in the midst of its constructors, runs those of its dependencies that the loader had left for
 * later. So we walk the dependencies ourselves. */
#include "scope.h"

#include <dlfcn.h>

#include "imports.h"

#define DEPENDENCY_LIMIT 256

static void *symbol_if_named(const struct module *module, size_t number, const char *name) {
    struct table symbols = module_table(module, DT_SYMTAB, SIZE_MAX);
    if (number >= symbols.size / sizeof(Elf64_Sym))
        return NULL;
    const Elf64_Sym *symbol = (const Elf64_Sym *)symbols.start + number;
    if (symbol->st_shndx == SHN_UNDEF || ELF64_ST_TYPE(symbol->st_info) != STT_FUNC ||
        !text_equal(string_at(module_strings(module), symbol->st_name), text_of(name)))
        return NULL;
    return (void *)(module->base + symbol->st_value);
}

/* The GNU table has four numbers, a filter, the buckets, and then one word for each symbol from
 * the first that it lists. A bucket's symbols lie in a row, and the last one's word is odd. */
static void *find_by_gnu_hash(const struct module *module, struct table table, const char *name) {
    enum { BUCKETS, FIRST_SYMBOL, FILTER_SIZE, FILTER_SHIFT, HEADER };
    const uint32_t *words = table.start;
    size_t count = table.size / sizeof *words;
    uint32_t hash = 5381;
    for (const char *at = name; *at; at++)
        hash = hash * 33 + (unsigned char)*at;
    if (count < HEADER || words[BUCKETS] == 0)
        return NULL;
    size_t buckets = HEADER + 2 * (size_t)words[FILTER_SIZE], chains = buckets + words[BUCKETS];
    size_t number = chains <= count ? words[buckets + hash % words[BUCKETS]] : 0;
    if (number == 0 || number < words[FIRST_SYMBOL])
        return NULL;
    for (size_t at = chains + number - words[FIRST_SYMBOL]; at < count; at++, number++) {
        void *function = symbol_if_named(module, number, name);
        if (function || words[at] & 1)
            return function;
    }
    return NULL;
}

void *scope_export(const struct module *module, const char *name) {
    struct table table = module_table(module, DT_GNU_HASH, SIZE_MAX);
    if (table.size)
        return find_by_gnu_hash(module, table, name);
    /* The older table's second number counts the symbols. */
    table = module_table(module, DT_HASH, 2 * sizeof(uint32_t));
    size_t count = table.size == 2 * sizeof(uint32_t) ? ((const uint32_t *)table.start)[1] : 0;
    void *function = NULL;
    for (size_t number = 0; number < count && !function; number++)
        function = symbol_if_named(module, number, name);
    return function;
}

static bool has_name(const struct module *module, const void *data) {
    const struct text *needed = data;
    const char *slash = strrchr(module->name, '/');
    struct text soname = string_at(module_strings(module), module_value(module, DT_SONAME, 0));
    return text_equal(*needed, soname) || text_equal(*needed, text_of(module->name)) ||
           (slash && text_equal(*needed, text_of(slash + 1)));
}

static bool is_among(const struct module *module, const struct module *modules, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (modules[i].start == module->start)
            return true;
    return false;
}

/* Breadth first, as the loader does. */
static void *find_nearby(const struct module *module, const char *name) {
    struct module queue[DEPENDENCY_LIMIT];
    size_t count = 1;
    queue[0] = *module;
    for (const struct module *next = queue; next < queue + count; next++) {
        void *function = scope_export(next, name);
        if (function)
            return function;
        for (size_t n = 0; count < COUNT(queue) && module_value(next, DT_NEEDED, n); n++) {
            struct text needed = string_at(module_strings(next), module_value(next, DT_NEEDED, n));
            if (module_find(has_name, &needed, &queue[count]) &&
                !is_among(&queue[count], queue, count))
                count++;
        }
    }
    return NULL;
}

/* The program's scope is not that of a namespace which dlmopen has made. */
static void *find_global(const char *name) {
    Dl_info info;
    void *bridge = NULL;
    Lmid_t space = LM_ID_BASE;
    if (dladdr1((void *)find_global, &info, &bridge, RTLD_DL_LINKMAP))
        dlinfo(bridge, RTLD_DI_LMID, &space);
    void *program = space == LM_ID_BASE ? dlopen(NULL, RTLD_LAZY) : NULL;
    if (!program)
        return NULL;
    void *function = dlsym(program, name);
    dlclose(program);
    return function;
}

/* RTLD_DEEPBIND reverses the order of the two scopes, which shows only in what was bound. */
static bool prefers_nearby(const struct module *module, const char *known_import) {
    void *bound = import_binding(module, known_import), *global = find_global(known_import);
    return bound && global && bound != global && bound == find_nearby(module, known_import);
}

void *scope_find(const struct module *module, const char *name, const char *known_import) {
    void *function = find_global(name);
    if (!function || prefers_nearby(module, known_import)) {
        void *nearby = find_nearby(module, name);
        function = nearby ? nearby : function;
    }
    /* The module may lean on the dependencies of whatever loaded it, and we share that scope. */
    if (!function)
        function = dlsym(RTLD_DEFAULT, name);
    dlerror(); /* our misses are not the program's */
    return function;
}

bool scope_pin(const struct module *module) {
    bool pinned = !module->name[0] || dlopen(module->name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    dlerror();
    return pinned;
}
