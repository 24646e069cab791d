/* A runtime opens a code object, builds it, has HSA load it, and then looks a kernel up. It copes
 * best with a failure to load. After a failure to open, it crashes when the library is unloaded.
 * After a failure to build, its next call hands HSA an empty object. A missing kernel aborts it.
 *
 * So the stub is a valid object for the GPU's own processor, with metadata that lists no
 * kernels. But it has no loadable segment, and HSA refuses it for that. */
#include "stub.h"

#include <elf.h>

#include "target.h"

#define NAMES "\0.shstrtab\0.strtab\0.symtab\0.note\0libhipkpack placeholder"
/* In MessagePack: {"amdhsa.kernels": [], "amdhsa.version": [1, 1]} */
#define METADATA "\202\256amdhsa.kernels\220\256amdhsa.version\222\1\1"

enum { AMDGPU = 224, OS_HSA = 64, CODE_OBJECT_V4 = 2, NOTE_METADATA = 32 };
enum { SECTION_NAMES = 1, STRINGS, SYMBOLS, NOTE, SECTIONS };

static const struct stub {
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    struct {
        Elf64_Nhdr header;
        char owner[8], metadata[(sizeof METADATA + 2) / 4 * 4];
    } note;
    char names[248];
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

const uint8_t *stub_for(uint8_t all[STUBS_SIZE], struct text processor) {
    uint8_t machine = machine_of(processor);
    uint8_t *stub = all + machine * STUB_SIZE;
    if (stub[0] == 0) {
        memcpy(stub, &STUB, STUB_SIZE);
        stub[offsetof(Elf64_Ehdr, e_flags)] = machine;
    }
    return stub;
}

bool is_stub(const void *code, size_t size) {
    return code && size == STUB_SIZE &&
           memcmp((const char *)code + offsetof(struct stub, names), NAMES, sizeof NAMES) == 0;
}
