#include "traits.h"

#include <stdlib.h>

unsigned traits_version(const struct module *runtime) {
    struct table strings = module_strings(runtime);
    unsigned newest = 0;
    for (size_t at = 0; at < strings.size; at += string_at(strings, at).size + 1) {
        struct text name = string_at(strings, at);
        if (!text_starts(name, text_of("hip_")) || at + name.size == strings.size)
            continue;
        char *rest;
        unsigned major = (unsigned)strtoul(name.data + strlen("hip_"), &rest, 10);
        unsigned version = *rest == '.' ? VERSION(major, (unsigned)strtoul(rest + 1, NULL, 10)) : 0;
        newest = version > newest ? version : newest;
    }
    /* There is no HIP 6.5: those are the newest symbols of HIP 7.0. */
    return newest == VERSION(6, 5) ? VERSION(7, 0) : newest;
}

bool traits_is_tested(unsigned version) {
    return version > 0 && version <= NEWEST_TESTED;
}

/* Such a runtime links to AMD's loader, opens it by name, or has it built in. The loader is younger
 * than HIP 7.0, which spares older runtimes the search. */
bool traits_has_loader(const struct module *runtime, unsigned version) {
    static const char *const signs[] = {"librocm_kpack", "kpack_load_code_object",
                                        "ROCM_KPACK_PATH"};
    if (version > 0 && version < VERSION(7, 0))
        return false;
    for (size_t i = 0; i < COUNT(signs); i++)
        if (module_contains(runtime, signs[i]))
            return true;
    return false;
}

bool traits_runs_generic_code(unsigned version) {
    return version == 0 || version >= VERSION(6, 4);
}

bool traits_forgets_failed_loads(unsigned version) {
    return version >= VERSION(7, 0);
}

/* This takes a patch of Debian's, which changes neither version nor symbols. HSA cannot tell us
 * either, because Debian keeps that half of the patch beside runtimes that lack this one. But the
 * patch spells out the last digits of gfx900, gfx902, gfx906 and gfx909, and the compiler keeps
 * them as a constant or within an instruction. Should they turn up by chance, no harm is done:
 * a runtime checks each code object's own header, and one without the patch then refuses it. */
bool traits_runs_sibling_code(const struct module *runtime) {
    static const char sign[] = "0269";
    static uintptr_t last; /* the search takes a while, and most processes have one runtime */
    static bool is_patched;
    if (last != runtime->start)
        is_patched = module_contains(runtime, sign) || module_code_contains(runtime, sign);
    last = runtime->start;
    return is_patched && traits_switch("HIP_USE_RUNTIME_UNBUNDLER", true);
}

bool traits_switch(const char *name, bool usual) {
    const char *value = getenv(name);
    return value ? strcmp(value, "true") == 0 || strtol(value, NULL, 10) != 0 : usual;
}
