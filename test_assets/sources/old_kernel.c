/* Runs an x86-64 program with AT_PHDR as Linux 4.18 sets it: load base + e_phoff. */
#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

static long peek(pid_t child, unsigned long address) {
    return ptrace(PTRACE_PEEKDATA, child, address, 0);
}

int main(int argc, char **argv) {
    Elf64_Ehdr header;
    Elf64_Phdr load = {0};
    int status, fd = argc > 1 ? open(argv[1], O_RDONLY) : -1;
    if (pread(fd, &header, sizeof header, 0) != sizeof header)
        return 125;
    for (int i = 0; load.p_type != PT_LOAD; i++)
        if (pread(fd, &load, sizeof load, header.e_phoff + i * sizeof load) != sizeof load)
            return 125;

    pid_t child = fork();
    if (child == 0) {
        if (ptrace(PTRACE_TRACEME, 0, 0, 0) == 0)
            execv(argv[1], argv + 1);
        _exit(125);
    }
    struct user_regs_struct registers;
    if (waitpid(child, &status, 0) < 0 || ptrace(PTRACE_GETREGS, child, 0, &registers))
        return 125;

    /* The stack holds argc, the arguments, the environment, then the auxiliary vector. */
    unsigned long at = registers.rsp + 8 * (peek(child, registers.rsp) + 2), slot = 0, entry = 0;
    while (peek(child, at))
        at += 8;
    for (at += 8; peek(child, at) != AT_NULL; at += 16) {
        if (peek(child, at) == AT_PHDR)
            slot = at + 8;
        if (peek(child, at) == AT_ENTRY)
            entry = peek(child, at + 8);
    }
    unsigned long base = entry - header.e_entry + load.p_vaddr - load.p_offset;
    ptrace(PTRACE_POKEDATA, child, slot, base + header.e_phoff);
    ptrace(PTRACE_DETACH, child, 0, 0);
    waitpid(child, &status, 0);
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}
