#include "object.h"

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

#define EACH_SEGMENT(segment, object, type)                                                        \
    for (const Elf64_Phdr *(segment) = (object)->segments;                                         \
         (segment) < (object)->segments + (object)->segment_count; (segment)++)                    \
        if ((segment)->p_type == (type))

static const Elf64_Phdr *segment_at(const struct object *object, uintptr_t address) {
    EACH_SEGMENT (load, object, PT_LOAD) {
        if (address - object->base - load->p_vaddr < load->p_memsz)
            return load;
    }
    return NULL;
}

/* `data` is an object whose `start` is the address to look for. */
static int take_if_holder(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    struct object *wanted = data;
    struct object object = {info->dlpi_name ? info->dlpi_name : "",
                            info->dlpi_addr,
                            UINTPTR_MAX,
                            0,
                            info->dlpi_phdr,
                            info->dlpi_phnum};
    if (!segment_at(&object, wanted->start))
        return 0;
    EACH_SEGMENT (load, &object, PT_LOAD) {
        uintptr_t start = object.base + load->p_vaddr, end = start + load->p_memsz;
        object.start = start < object.start ? start : object.start;
        object.end = end > object.end ? end : object.end;
    }
    *wanted = object;
    return 1;
}

bool object_at(const void *address, struct object *object) {
    *object = (struct object){.name = "", .start = (uintptr_t)address};
    return dl_iterate_phdr(take_if_holder, object) != 0;
}

size_t object_readable(const struct object *object, const void *address) {
    const Elf64_Phdr *load = segment_at(object, (uintptr_t)address);
    if (!load || !(load->p_flags & PF_R))
        return 0;
    return object->base + load->p_vaddr + load->p_memsz - (uintptr_t)address;
}

static uint64_t dynamic_value(const struct object *object, int64_t tag) {
    EACH_SEGMENT (segment, object, PT_DYNAMIC) {
        const Elf64_Dyn *items = (const Elf64_Dyn *)(object->base + segment->p_vaddr);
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

static struct table dynamic_table(const struct object *object, int64_t tag, size_t size) {
    uintptr_t address = dynamic_value(object, tag);
    if (address == 0)
        return (struct table){"", 0};
    if (!segment_at(object, address)) /* glibc adds the base on most machines, but not on RISC-V */
        address += object->base;
    size_t readable = object_readable(object, (const void *)address);
    return (struct table){(const void *)address, size < readable ? size : readable};
}

static struct table dynamic_strings(const struct object *object) {
    return dynamic_table(object, DT_STRTAB, dynamic_value(object, DT_STRSZ));
}

bool object_contains(const struct object *object, const char *text) {
    struct table strings = dynamic_strings(object); /* patchelf moves them to a writable segment */
    if (memmem(strings.start, strings.size, text, strlen(text)))
        return true;
    /* Constants share the code's segment only where the linker gave them none of their own. */
    unsigned flags = PF_R | PF_X;
    EACH_SEGMENT (load, object, PT_LOAD) {
        if (load->p_flags == PF_R && load->p_offset != 0)
            flags = PF_R;
    }
    EACH_SEGMENT (load, object, PT_LOAD) {
        const void *start = (const void *)(object->base + load->p_vaddr);
        if ((load->p_flags == PF_R || load->p_flags == flags) &&
            memmem(start, load->p_filesz, text, strlen(text)))
            return true;
    }
    return false;
}

/* An import has one slot for calls through the PLT and one for -fno-plt, so look in both tables. */
static size_t find_slots(const struct object *object, const char *function,
                         void **slots[SLOT_LIMIT]) {
    struct table strings = dynamic_strings(object);
    struct table symbols = dynamic_table(object, DT_SYMTAB, SIZE_MAX);
    struct table tables[] = {dynamic_table(object, DT_JMPREL, dynamic_value(object, DT_PLTRELSZ)),
                             dynamic_table(object, DT_RELA, dynamic_value(object, DT_RELASZ))};
    size_t count = 0, size = strlen(function) + 1;
    for (size_t t = 0; t < 2; t++) {
        const Elf64_Rela *records = tables[t].start;
        for (size_t i = 0; i < tables[t].size / sizeof *records && count < SLOT_LIMIT; i++) {
            size_t symbol = ELF64_R_SYM(records[i].r_info);
            if (!IS_CALL_SLOT(ELF64_R_TYPE(records[i].r_info)) || records[i].r_addend != 0 ||
                symbol >= symbols.size / sizeof(Elf64_Sym))
                continue;
            size_t name = ((const Elf64_Sym *)symbols.start)[symbol].st_name;
            uintptr_t slot = object->base + records[i].r_offset;
            if (name + size <= strings.size &&
                memcmp((const char *)strings.start + name, function, size) == 0 &&
                slot % sizeof(void *) == 0 && object_readable(object, (const void *)slot))
                slots[count++] = (void **)slot;
        }
    }
    return count;
}

bool object_imports(const struct object *object, const char *function) {
    void **slots[SLOT_LIMIT];
    return find_slots(object, function, slots) > 0;
}

void *object_binding(const struct object *object, const char *function) {
    void **slots[SLOT_LIMIT];
    for (size_t left = find_slots(object, function, slots); left > 0; left--) {
        void *target = __atomic_load_n(slots[left - 1], __ATOMIC_ACQUIRE);
        if (target && !segment_at(object, (uintptr_t)target))
            return target;
    }
    return NULL;
}

/* The loader rounds both ends of the RELRO segment down to a page, and makes that read-only. */
static bool is_sealed(const struct object *object, uintptr_t page, uintptr_t page_size) {
    EACH_SEGMENT (relro, object, PT_GNU_RELRO) {
        uintptr_t start = object->base + relro->p_vaddr;
        if (page >= (start & -page_size) && page < ((start + relro->p_memsz) & -page_size))
            return true;
    }
    return false;
}

static bool write_slot(const struct object *object, void **slot, void *value) {
    uintptr_t page_size = (uintptr_t)sysconf(_SC_PAGESIZE), page = (uintptr_t)slot & -page_size;
    const Elf64_Phdr *load = segment_at(object, (uintptr_t)slot);
    bool sealed = is_sealed(object, page, page_size);
    if (!load || !(load->p_flags & PF_W) ||
        (sealed && mprotect((void *)page, page_size, PROT_READ | PROT_WRITE) != 0))
        return false;
    __atomic_store_n(slot, value, __ATOMIC_RELEASE);
    if (sealed)
        mprotect((void *)page, page_size, PROT_READ);
    return true;
}

bool object_rebind(const struct object *object, const char *function, void *replacement) {
    void **slots[SLOT_LIMIT];
    size_t count = find_slots(object, function, slots);
    for (size_t i = 0; i < count; i++)
        if (!write_slot(object, slots[i], replacement))
            return false;
    return count > 0;
}
