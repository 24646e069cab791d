#include "module.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The relocations that put a function's address where calls look for it. */
#if defined(__x86_64__)
#define IS_CALL_SLOT(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#elif defined(__aarch64__)
#define IS_CALL_SLOT(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#elif defined(__powerpc64__)
#define IS_CALL_SLOT(type) ((type) == R_PPC64_JMP_SLOT || (type) == R_PPC64_GLOB_DAT)
#elif defined(__riscv)
#define IS_CALL_SLOT(type) ((type) == R_RISCV_JUMP_SLOT || (type) == R_RISCV_64)
#else
#define IS_CALL_SLOT(type) false /* the bridge then does without its hooks */
#endif

#define SLOT_LIMIT 4

#define EACH_SEGMENT(segment, module, type)                                                        \
    for (const Elf64_Phdr *(segment) = (module)->segments;                                         \
         (segment) < (module)->segments + (module)->segment_count; (segment)++)                    \
        if ((segment)->p_type == (type))

static const Elf64_Phdr *segment_at(const struct module *module, uintptr_t address) {
    EACH_SEGMENT (load, module, PT_LOAD) {
        if (address - module->base - load->p_vaddr < load->p_memsz)
            return load;
    }
    return NULL;
}

/* `data` is an module whose `start` is the address to look for. */
static int take_if_holder(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    struct module *wanted = data;
    struct module module = {info->dlpi_name ? info->dlpi_name : "",
                            info->dlpi_addr,
                            UINTPTR_MAX,
                            0,
                            info->dlpi_phdr,
                            info->dlpi_phnum};
    if (!segment_at(&module, wanted->start))
        return 0;
    EACH_SEGMENT (load, &module, PT_LOAD) {
        uintptr_t start = module.base + load->p_vaddr, end = start + load->p_memsz;
        module.start = start < module.start ? start : module.start;
        module.end = end > module.end ? end : module.end;
    }
    *wanted = module;
    return 1;
}

bool module_at(const void *address, struct module *module) {
    *module = (struct module){.name = "", .start = (uintptr_t)address};
    return dl_iterate_phdr(take_if_holder, module) != 0;
}

size_t module_readable(const struct module *module, const void *address) {
    const Elf64_Phdr *load = segment_at(module, (uintptr_t)address);
    if (!load || !(load->p_flags & PF_R))
        return 0;
    return module->base + load->p_vaddr + load->p_memsz - (uintptr_t)address;
}

static uint64_t dynamic_value(const struct module *module, int64_t tag) {
    EACH_SEGMENT (segment, module, PT_DYNAMIC) {
        const Elf64_Dyn *items = (const Elf64_Dyn *)(module->base + segment->p_vaddr);
        for (size_t i = 0; i < segment->p_memsz / sizeof *items && items[i].d_tag != DT_NULL; i++)
            if (items[i].d_tag == tag)
                return items[i].d_un.d_val;
    }
    return 0;
}

/* A table that the dynamic section points at, and how much of it is both stated and mapped. */
struct table {
    const void *start;
    size_t size;
};

static struct table dynamic_table(const struct module *module, int64_t tag, size_t size) {
    uintptr_t address = dynamic_value(module, tag);
    if (address == 0)
        return (struct table){"", 0};
    if (!segment_at(module, address)) /* glibc adds the base on most machines, but not on RISC-V */
        address += module->base;
    size_t readable = module_readable(module, (const void *)address);
    return (struct table){(const void *)address, size < readable ? size : readable};
}

static struct table dynamic_strings(const struct module *module) {
    return dynamic_table(module, DT_STRTAB, dynamic_value(module, DT_STRSZ));
}

bool module_contains(const struct module *module, const char *text) {
    struct table strings = dynamic_strings(module); /* patchelf moves them to a writable segment */
    if (memmem(strings.start, strings.size, text, strlen(text)))
        return true;
    /* Constants share the code's segment only where the linker gave them none of their own. */
    unsigned flags = PF_R | PF_X;
    EACH_SEGMENT (load, module, PT_LOAD) {
        if (load->p_flags == PF_R && load->p_offset != 0)
            flags = PF_R;
    }
    EACH_SEGMENT (load, module, PT_LOAD) {
        const void *start = (const void *)(module->base + load->p_vaddr);
        if ((load->p_flags == PF_R || load->p_flags == flags) &&
            memmem(start, load->p_filesz, text, strlen(text)))
            return true;
    }
    return false;
}

/* An import has one slot for calls through the PLT and one for -fno-plt, so look in both tables. */
static size_t find_slots(const struct module *module, const char *function,
                         void **slots[SLOT_LIMIT]) {
    struct table strings = dynamic_strings(module);
    struct table symbols = dynamic_table(module, DT_SYMTAB, SIZE_MAX);
    struct table tables[] = {dynamic_table(module, DT_JMPREL, dynamic_value(module, DT_PLTRELSZ)),
                             dynamic_table(module, DT_RELA, dynamic_value(module, DT_RELASZ))};
    size_t count = 0, size = strlen(function) + 1;
    for (size_t t = 0; t < 2; t++) {
        const Elf64_Rela *records = tables[t].start;
        for (size_t i = 0; i < tables[t].size / sizeof *records && count < SLOT_LIMIT; i++) {
            size_t symbol = ELF64_R_SYM(records[i].r_info);
            if (!IS_CALL_SLOT(ELF64_R_TYPE(records[i].r_info)) || records[i].r_addend != 0 ||
                symbol >= symbols.size / sizeof(Elf64_Sym))
                continue;
            size_t name = ((const Elf64_Sym *)symbols.start)[symbol].st_name;
            uintptr_t slot = module->base + records[i].r_offset;
            if (name + size <= strings.size &&
                memcmp((const char *)strings.start + name, function, size) == 0 &&
                slot % sizeof(void *) == 0 && module_readable(module, (const void *)slot))
                slots[count++] = (void **)slot;
        }
    }
    return count;
}

bool module_imports(const struct module *module, const char *function) {
    void **slots[SLOT_LIMIT];
    return find_slots(module, function, slots) > 0;
}

void *module_binding(const struct module *module, const char *function) {
    void **slots[SLOT_LIMIT];
    for (size_t left = find_slots(module, function, slots); left > 0; left--) {
        void *target = __atomic_load_n(slots[left - 1], __ATOMIC_ACQUIRE);
        if (target && !segment_at(module, (uintptr_t)target))
            return target;
    }
    return NULL;
}

/* The loader rounds both ends of the RELRO segment down to a page, and makes that read-only. */
static bool is_sealed(const struct module *module, uintptr_t page, uintptr_t page_size) {
    EACH_SEGMENT (relro, module, PT_GNU_RELRO) {
        uintptr_t start = module->base + relro->p_vaddr;
        if (page >= (start & -page_size) && page < ((start + relro->p_memsz) & -page_size))
            return true;
    }
    return false;
}

static bool write_slot(const struct module *module, void **slot, void *value) {
    uintptr_t page_size = (uintptr_t)sysconf(_SC_PAGESIZE), page = (uintptr_t)slot & -page_size;
    const Elf64_Phdr *load = segment_at(module, (uintptr_t)slot);
    bool sealed = is_sealed(module, page, page_size);
    if (!load || !(load->p_flags & PF_W) ||
        (sealed && mprotect((void *)page, page_size, PROT_READ | PROT_WRITE) != 0))
        return false;
    __atomic_store_n(slot, value, __ATOMIC_RELEASE);
    if (sealed)
        mprotect((void *)page, page_size, PROT_READ);
    return true;
}

bool module_rebind(const struct module *module, const char *function, void *replacement) {
    void **slots[SLOT_LIMIT];
    size_t count = find_slots(module, function, slots);
    for (size_t i = 0; i < count; i++)
        if (!write_slot(module, slots[i], replacement))
            return false;
    return count > 0;
}
