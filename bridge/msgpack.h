/* A MessagePack reader that never leaves its bytes, allocates or recurses.
 *
 * Failure is sticky: after it, every read yields zero or an empty text. So a caller reads a whole
 * structure and looks at `failed` once. */
#pragma once

#include <stdint.h>

#include "text.h"

struct reader {
    const uint8_t *at, *end;
    bool failed;
};

uint64_t read_number(struct reader *reader);
/* False for any value but MessagePack's true, and for a field that is absent. */
bool is_true(struct reader field);
struct text read_text(struct reader *reader);
/* These two return how many items or pairs follow, which is less than the bytes left. */
size_t read_array(struct reader *reader);
size_t read_map(struct reader *reader);
void skip_value(struct reader *reader);

/* Read a whole map, and point values[i] at what it has under names[i]. Other keys are skipped. */
void read_fields(struct reader *reader, const char *const *names, struct reader *values,
                 size_t count);
/* Read a whole map, and return what it has under `key`. */
struct reader read_field(struct reader *reader, struct text key);

/* Whether the map had this field. Reading one that it lacked fails. */
static inline bool is_present(struct reader field) {
    return field.at != NULL;
}
