/* A runtime opens a code object, builds it, has HSA load it, and then looks a kernel up. After a
 * failure to open, it crashes when the library is unloaded, and a missing kernel aborts it. Up to
 * HIP 6 it copes best with a failure to load: after a failure to build, its next call hands HSA an
 * empty object. HIP 7 forgets a failure to load, and its next call aborts for the missing kernel.
 *
 * So a stub is a valid object, with metadata that lists no kernels. It has no loadable segment, and
 * HSA refuses it for that even if the bridge is not listening. To fail sooner, in the build, it
 * names no processor. */
#include "stub.h"

#include <elf.h>
#include <string.h>

#define NAMES "\0.shstrtab\0.strtab\0.symtab\0.note\0libhipkpack stub"
/* In MessagePack: {"amdhsa.kernels": [], "amdhsa.version": [1, 1]} */
#define METADATA "\202\256amdhsa.kernels\220\256amdhsa.version\222\1\1"

enum { AMDGPU = 224, OS_HSA = 64, CODE_OBJECT_V4 = 2, NOTE_METADATA = 32 };
enum { SECTION_NAMES = 1, STRINGS, SYMBOLS, NOTE, SECTIONS };

static const struct stub {
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    struct {
        Elf64_Nhdr header;
        char vendor[8], metadata[(sizeof METADATA + 2) / 4 * 4];
    } note;
    struct stub_owner owner;
    char names[224];
    Elf64_Sym symbol;
    Elf64_Shdr sections[SECTIONS]; /* runtimes take their end for the file's */
} STUB = {
#define EXTENT(member) .sh_offset = offsetof(struct stub, member), .sh_size = sizeof STUB.member
    .header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT,
                           OS_HSA, CODE_OBJECT_V4},
               .e_type = ET_DYN,
               .e_machine = AMDGPU,
               .e_version = EV_CURRENT,
               .e_phoff = offsetof(struct stub, segment),
               .e_shoff = offsetof(struct stub, sections),
               .e_ehsize = sizeof(Elf64_Ehdr),
               .e_phentsize = sizeof(Elf64_Phdr),
               .e_phnum = 1,
               .e_shentsize = sizeof(Elf64_Shdr),
               .e_shnum = SECTIONS,
               .e_shstrndx = SECTION_NAMES},
    .segment = {.p_type = PT_NOTE,
                .p_flags = PF_R,
                .p_offset = offsetof(struct stub, note),
                .p_filesz = sizeof STUB.note,
                .p_memsz = sizeof STUB.note,
                .p_align = 4},
    .note = {{sizeof "AMDGPU", sizeof METADATA - 1, NOTE_METADATA}, "AMDGPU", METADATA},
    .names = NAMES,
    .sections[SECTION_NAMES] = {.sh_name = 1, .sh_type = SHT_STRTAB, EXTENT(names)},
    .sections[STRINGS] = {.sh_name = 11, .sh_type = SHT_STRTAB, EXTENT(names)},
    .sections[SYMBOLS] = {.sh_name = 19,
                          .sh_type = SHT_SYMTAB,
                          EXTENT(symbol),
                          .sh_link = STRINGS,
                          .sh_info = 1,
                          .sh_entsize = sizeof STUB.symbol},
    .sections[NOTE] = {.sh_name = 27, .sh_type = SHT_NOTE, EXTENT(note), .sh_addralign = 4},
};

_Static_assert(sizeof STUB == STUB_SIZE, "the names pad it to its size");

void stub_write(uint8_t stub[STUB_SIZE], uint8_t machine, struct stub_owner owner) {
    memcpy(stub, &STUB, STUB_SIZE);
    stub[offsetof(Elf64_Ehdr, e_flags)] = machine;
    memcpy(stub + offsetof(struct stub, owner), &owner, sizeof owner);
}

const uint8_t *stub_unowned(uint8_t machine) {
    static _Alignas(struct stub) uint8_t stubs[UINT8_MAX + 1][STUB_SIZE];
    uint8_t *stub = stubs[machine];
    if (stub[0] == 0)
        stub_write(stub, machine, (struct stub_owner){0});
    return stub;
}

bool stub_read(const void *code, size_t size, struct stub_owner *owner) {
    if (!code || size != STUB_SIZE ||
        memcmp((const char *)code + offsetof(struct stub, names), NAMES, sizeof NAMES) != 0)
        return false;
    memcpy(owner, (const char *)code + offsetof(struct stub, owner), sizeof *owner);
    return true;
}
