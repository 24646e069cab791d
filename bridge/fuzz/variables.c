/* Any bytes as a list of visible GPUs, and as a list of archives. */
#include <stdio.h>

#include "serving.h"
#include "traits.h"
#include "visible.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char marker[] = "\x82\xabkernel_name\xa3lib\xb2kpack_search_paths\x90";
    static const char *const names[] = {"HIP_VISIBLE_DEVICES=", FIRST_PATHS "="};
    static char settings[COUNT(names)][8192]; /* setenv would keep every value for ever */
    for (size_t i = 0; i < COUNT(names); i++) {
        (void)snprintf(settings[i], sizeof settings[i], "%s%.*s", names[i], (int)size,
                       size ? (const char *)data : "");
        putenv(settings[i]);
    }
    struct agent agents[] = {{.uuid = "GPU-00000000000000a1"}, {.uuid = "GPU-XX"}, {.uuid = ""}};
    visible_mark(agents, COUNT(agents), VERSION(5, 2));
    visible_mark(agents, COUNT(agents), NEWEST_TESTED);
    serve_in_every_way((const uint8_t *)marker, sizeof marker - 1, size);
    return 0;
}
