// Host code that leans on what a rewrite could break: unwind tables, thread-local
// storage, relocated and zeroed data, and the program headers.
#include <link.h>
#include <stdio.h>

static thread_local int calls = 40;
static thread_local char scratch[512];
static char zeroed[20000];
static const char *const words[] = {"host", "code", "works"};

static int count_loads(dl_phdr_info *info, size_t, void *total) {
    for (int i = 0; i < info->dlpi_phnum; i++)
        *static_cast<int *>(total) += info->dlpi_phdr[i].p_type == PT_LOAD;
    return 1;
}

__attribute__((noinline)) static int checked(int value) {
#ifdef __cpp_exceptions
    throw value;
#endif
    return value;
}

extern "C" int work(int first) {
    int answer, loads = 0;
    calls += 2 * first + zeroed[19999 * first] + scratch[511 * first];
#ifdef __cpp_exceptions
    try {
        answer = -checked(calls);
    } catch (int thrown) {
        answer = thrown;
    }
#else
    answer = checked(calls);
#endif
    dl_iterate_phdr(count_loads, &loads);
    printf("%s %s %s %d\n", words[first - 1], words[first], words[first + 1], answer);
    return loads < 2;
}
