"""The numbers from the ELF specification that we use."""

ET_EXEC, ET_DYN = 2, 3
EM_PPC64, EM_X86_64, EM_AARCH64, EM_CUDA, EM_AMDGPU, EM_RISCV = 21, 62, 183, 190, 224, 243

PT_NULL, PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_PHDR = 0, 1, 2, 3, 4, 6
PT_GNU_PROPERTY = 0x6474E553
PF_X, PF_W, PF_R = 1, 2, 4

SHT_NULL, SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_RELA, SHT_HASH = 0, 1, 2, 3, 4, 5
SHT_DYNAMIC, SHT_NOTE, SHT_NOBITS, SHT_REL, SHT_DYNSYM = 6, 7, 8, 9, 11
SHT_GROUP, SHT_SYMTAB_SHNDX, SHT_RELR = 17, 18, 19
SHT_GNU_HASH = 0x6FFFFFF6
SHT_GNU_VERDEF, SHT_GNU_VERNEED, SHT_GNU_VERSYM = 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_INFO_LINK, SHF_TLS = 1, 2, 4, 0x40, 0x400
SHN_LORESERVE, SHN_XINDEX = 0xFF00, 0xFFFF
STB_LOCAL = 0
STT_NOTYPE, STT_OBJECT, STT_SECTION, STT_FILE = 0, 1, 3, 4

DT_NEEDED, DT_STRSZ, DT_SYMENT, DT_RPATH, DT_RUNPATH = 1, 10, 11, 15, 29
DT_RELACOUNT = 0x6FFFFFF9
DT_FLAGS_1, DF_1_PIE = 0x6FFFFFFB, 0x08000000

# Tables that the dynamic loader reaches through one tag, and that code never
# addresses: section type -> tag. That is what lets us move them.
LOADER_TABLES = {
    SHT_HASH: 4,
    SHT_STRTAB: 5,
    SHT_DYNSYM: 6,
    SHT_GNU_HASH: 0x6FFFFEF5,
    SHT_GNU_VERSYM: 0x6FFFFFF0,
    SHT_GNU_VERDEF: 0x6FFFFFFC,
    SHT_GNU_VERNEED: 0x6FFFFFFE,
}

BUILD_ID_SECTION = ".note.gnu.build-id"


def align_up(value: int, alignment: int) -> int:
    return -(-value // alignment) * alignment


def align_down(value: int, alignment: int) -> int:
    return value - value % alignment
