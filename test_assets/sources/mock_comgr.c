/* As much of libamd_comgr as the bridge and the mock of HIP need. */
#include <stdio.h>

#include "mock.h"

int amd_comgr_set_data(struct code *data, size_t size, const void *bytes) {
#ifdef SAYS
    printf("%s got %zu bytes\n", SAYS, size);
#endif
    *data = (struct code){bytes, size};
    return 0;
}
