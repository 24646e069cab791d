#include "module.h"

struct walk {
    module_visitor *visit;
    void *data;
};

static int visit_loaded(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    const struct walk *walk = data;
    struct module module = {.name = info->dlpi_name ? info->dlpi_name : "",
                            .base = info->dlpi_addr,
                            .start = UINTPTR_MAX,
                            .segments = info->dlpi_phdr,
                            .segment_count = info->dlpi_phnum};
    EACH_SEGMENT (load, &module, PT_LOAD) {
        uintptr_t start = module.base + load->p_vaddr, end = start + load->p_memsz;
        module.start = start < module.start ? start : module.start;
        module.end = end > module.end ? end : module.end;
    }
    return walk->visit(&module, walk->data);
}

bool module_for_each(module_visitor *visit, void *data) {
    return dl_iterate_phdr(visit_loaded, &(struct walk){visit, data}) != 0;
}

struct query {
    module_test *test;
    const void *data;
    struct module *match;
};

static bool keep_if_matching(const struct module *module, void *data) {
    const struct query *query = data;
    if (!query->test(module, query->data))
        return false;
    *query->match = *module;
    return true;
}

bool module_find(module_test *test, const void *data, struct module *match) {
    *match = (struct module){.name = ""};
    return module_for_each(keep_if_matching, &(struct query){test, data, match});
}

static bool holds(const struct module *module, const void *address) {
    return module_segment(module, (uintptr_t)address) != NULL;
}

bool module_at(const void *address, struct module *match) {
    return module_find(holds, address, match);
}

const Elf64_Phdr *module_segment(const struct module *module, uintptr_t address) {
    EACH_SEGMENT (load, module, PT_LOAD) {
        if (address - module->base - load->p_vaddr < load->p_memsz)
            return load;
    }
    return NULL;
}

size_t module_readable(const struct module *module, const void *address) {
    const Elf64_Phdr *load = module_segment(module, (uintptr_t)address);
    if (!load || !(load->p_flags & PF_R))
        return 0;
    return module->base + load->p_vaddr + load->p_memsz - (uintptr_t)address;
}

/* Search the segments that have just these flags, but pass over the dynamic strings. */
static bool segments_contain(const struct module *module, unsigned flags, const char *text) {
    struct table strings = module_strings(module);
    EACH_SEGMENT (load, module, PT_LOAD) {
        if (load->p_flags != flags)
            continue;
        const char *at = (const char *)(module->base + load->p_vaddr), *end = at + load->p_filesz;
        for (; (at = memmem(at, (size_t)(end - at), text, strlen(text))); at++)
            if ((uintptr_t)at - (uintptr_t)strings.start >= strings.size)
                return true;
    }
    return false;
}

bool module_code_contains(const struct module *module, const char *text) {
    return segments_contain(module, PF_R | PF_X, text);
}

bool module_has_constant(const struct module *module, const char *text) {
    if (segments_contain(module, PF_R, text))
        return true;
    /* Constants share the code's segment only where the linker gave them none of their own. */
    EACH_SEGMENT (load, module, PT_LOAD) {
        if (load->p_flags == PF_R && load->p_offset != 0)
            return false;
    }
    return module_code_contains(module, text);
}

bool module_contains(const struct module *module, const char *text) {
    struct table strings = module_strings(module);
    return memmem(strings.start, strings.size, text, strlen(text)) ||
           module_has_constant(module, text);
}

uint64_t module_value(const struct module *module, int64_t tag, size_t skip) {
    EACH_SEGMENT (segment, module, PT_DYNAMIC) {
        const Elf64_Dyn *entries = (const Elf64_Dyn *)(module->base + segment->p_vaddr);
        for (size_t i = 0; i < segment->p_memsz / sizeof *entries && entries[i].d_tag != DT_NULL;
             i++)
            if (entries[i].d_tag == tag && skip-- == 0)
                return entries[i].d_un.d_val;
    }
    return 0;
}

struct table module_table(const struct module *module, int64_t tag, size_t size) {
    uintptr_t address = module_value(module, tag, 0);
    if (address == 0)
        return (struct table){"", 0};
    /* glibc adds the base on most machines, but not on RISC-V. */
    if (!module_segment(module, address))
        address += module->base;
    size_t readable = module_readable(module, (const void *)address);
    return (struct table){(const void *)address, size < readable ? size : readable};
}

struct table module_strings(const struct module *module) {
    return module_table(module, DT_STRTAB, module_value(module, DT_STRSZ, 0));
}

struct text string_at(struct table strings, size_t offset) {
    if (offset >= strings.size)
        return text_of("");
    const char *start = (const char *)strings.start + offset;
    return (struct text){start, strnlen(start, strings.size - offset)};
}
