/* Any bytes as an archive, from finding it to handing its code over. A second copy stands behind
 * it, as the stripped archive does behind the one with debug information. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "serving.h"

/* Return the end of the file's path, which it writes as a MessagePack text. */
static char *put_file(char *at, int fd, const uint8_t *data, size_t size) {
    require(fd >= 0 && write(fd, data, size) == (ssize_t)size);
    int length = sprintf(at + 1, "/proc/self/fd/%d", fd);
    *at = (char)(0xa0 + length);
    return at + 1 + length;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    int files[] = {memfd_create("archive", 0), memfd_create("copy", 0)};
    char marker[128];
    char *end = stpcpy(marker, "\x82\xabkernel_name\xa3lib\xb2kpack_search_paths\x92");
    for (size_t i = 0; i < COUNT(files); i++)
        end = put_file(end, files[i], data, size);
    serve_in_every_way((const uint8_t *)marker, (size_t)(end - marker), size);
    for (size_t i = 0; i < COUNT(files); i++)
        close(files[i]);
    return 0;
}
