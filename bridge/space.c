/* A table's address is fixed at registration, long before we know how much code there is. Yet a
 * bundle should be one readable run of bytes, table first, because some runtimes copy it whole.
 *
 * So a space starts near the bottom of a wide gap, which Linux fills from its top. Tables grow
 * down from there and code grows up. Nothing is reserved, and the addresses are only hints: where
 * one is taken, the entry's offset simply reaches further, which is enough for the usual runtime.
 */
#include "space.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define GAP (16UL << 30)
#define TABLES_AT_ONCE 64UL
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

struct mapping {
    struct mapping *next;
    uint8_t *start;
    size_t size;
};

static size_t page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static size_t whole_pages(size_t size) {
    return (size + page_size() - 1) / page_size() * page_size();
}

static void find_gap(struct space *space) {
    /* Under a limit, even a moment's mapping could fail another thread's. */
    struct rlimit limit;
    size_t size = GAP;
    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur / 4 < size)
        size = limit.rlim_cur / 4;
    void *gap = mmap(NULL, size, PROT_NONE, ANONYMOUS, -1, 0);
    if (gap != MAP_FAILED) {
        munmap(gap, size);
        space->bottom = space->top = (uintptr_t)gap + whole_pages(size / 16);
    }
}

static uint8_t *add(struct space *space, uintptr_t hint, size_t size, int fd, uint64_t offset) {
    struct mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return NULL;
    uint8_t *start = fd < 0 ? mmap((void *)hint, size, PROT_READ | PROT_WRITE, ANONYMOUS, -1, 0)
                            : mmap((void *)hint, size, PROT_READ, MAP_PRIVATE, fd, (off_t)offset);
    if (start == MAP_FAILED) {
        free(mapping);
        return NULL;
    }
    *mapping = (struct mapping){space->mappings, start, size};
    space->mappings = mapping;
    return start;
}

static uint8_t *add_on_top(struct space *space, size_t size, int fd, uint64_t offset) {
    uint8_t *start = add(space, space->top, size, fd, offset);
    if (start)
        space->top = (uintptr_t)start + whole_pages(size);
    return start;
}

uint8_t *space_add_table(struct space *space) {
    if (!space->mappings)
        find_gap(space);
    if (space->tables_left == 0) {
        size_t size = whole_pages(TABLES_AT_ONCE * TABLE_SIZE);
        space->tables = add(space, space->bottom > size ? space->bottom - size : 0, size, -1, 0);
        if (!space->tables)
            return NULL;
        space->bottom = (uintptr_t)space->tables;
        space->tables_left = size / TABLE_SIZE;
    }
    return space->tables + --space->tables_left * TABLE_SIZE;
}

uint8_t *space_add_memory(struct space *space, size_t size) {
    return add_on_top(space, size, -1, 0);
}

const uint8_t *space_add_file(struct space *space, int fd, uint64_t offset, size_t size) {
    size_t lead = offset % page_size();
    const uint8_t *start = add_on_top(space, lead + size, fd, offset - lead);
    return start ? start + lead : NULL;
}

void space_undo(struct space *space) {
    struct mapping *last = space->mappings;
    space->mappings = last->next;
    space->top = (uintptr_t)last->start;
    munmap(last->start, last->size);
    free(last);
}

void space_free(struct space *space) {
    while (space->mappings)
        space_undo(space);
    *space = (struct space){0};
}
