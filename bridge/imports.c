#include "imports.h"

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

/* Find where the module keeps an imported function's address, and return how many such slots it
 * has. An import has one slot for calls through the PLT and one for -fno-plt, so look in both
 * tables. */
static size_t find_slots(const struct module *module, const char *function,
                         void **slots[SLOT_LIMIT]) {
    struct table strings = module_strings(module);
    struct table symbols = module_table(module, DT_SYMTAB, SIZE_MAX);
    struct table tables[] = {module_table(module, DT_JMPREL, module_value(module, DT_PLTRELSZ, 0)),
                             module_table(module, DT_RELA, module_value(module, DT_RELASZ, 0))};
    /* Most relocations name no symbol, and those come first. */
    size_t firsts[] = {0, module_value(module, DT_RELACOUNT, 0)};
    size_t count = 0, size = strlen(function) + 1;
    for (size_t t = 0; t < COUNT(tables); t++) {
        const Elf64_Rela *records = tables[t].start;
        for (size_t i = firsts[t]; i < tables[t].size / sizeof *records && count < SLOT_LIMIT;
             i++) {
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

bool import_exists(const struct module *module, const char *function) {
    void **slots[SLOT_LIMIT];
    return find_slots(module, function, slots) > 0;
}

void *import_binding(const struct module *module, const char *function) {
    void **slots[SLOT_LIMIT];
    for (size_t left = find_slots(module, function, slots); left > 0; left--) {
        void *target = __atomic_load_n(slots[left - 1], __ATOMIC_ACQUIRE);
        if (target && !module_segment(module, (uintptr_t)target))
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
    const Elf64_Phdr *load = module_segment(module, (uintptr_t)slot);
    bool sealed = is_sealed(module, page, page_size);
    if (!load || !(load->p_flags & PF_W) ||
        (sealed && mprotect((void *)page, page_size, PROT_READ | PROT_WRITE) != 0))
        return false;
    __atomic_store_n(slot, value, __ATOMIC_RELEASE);
    if (sealed)
        mprotect((void *)page, page_size, PROT_READ);
    return true;
}

bool import_rebind(const struct module *module, const char *function, void *replacement) {
    void **slots[SLOT_LIMIT];
    size_t count = find_slots(module, function, slots);
    for (size_t i = 0; i < count; i++)
        if (!write_slot(module, slots[i], replacement))
            return false;
    return count > 0;
}

/* Such a variable starts out as zero, so it lies past the bytes that the file supplies. That spares
 * us the rest, which is 20 MB in HIP. The sanitizers would object to this walk over others' data.
 */
__attribute__((no_sanitize("address", "thread"))) void **
import_variable(const struct module *module, const void *function) {
    EACH_SEGMENT (load, module, PT_LOAD) {
        uintptr_t start = module->base + load->p_vaddr;
        uintptr_t first = (start + load->p_filesz + sizeof(void *) - 1) & -sizeof(void *);
        if (load->p_flags != (PF_R | PF_W))
            continue;
        for (void **word = (void **)first; (uintptr_t)(word + 1) <= start + load->p_memsz; word++)
            if (*(void *volatile *)word == function)
                return word;
    }
    return NULL;
}
