#include "msgpack.h"

enum kind { NUMBER, TEXT, ARRAY, MAP, OTHER };

/* The start of a value. `count` is a number's value, a container's length, or else the number of
 * bytes that follow. */
struct head {
    enum kind kind;
    uint64_t count;
};

static const struct reader ABSENT = {NULL, NULL, true};

static const uint8_t *take(struct reader *reader, uint64_t size) {
    if (reader->failed || size > (uint64_t)(reader->end - reader->at)) {
        reader->failed = true;
        return NULL;
    }
    reader->at += size;
    return reader->at - size;
}

static uint64_t big_endian(struct reader *reader, unsigned size) {
    const uint8_t *bytes = take(reader, size);
    uint64_t value = 0;
    for (unsigned i = 0; bytes && i < size; i++)
        value = value << 8 | bytes[i];
    return value;
}

static struct head signed_head(struct reader *reader, unsigned size) {
    const uint8_t *first = reader->at;
    uint64_t value = big_endian(reader, size);
    bool negative = !reader->failed && *first >= 0x80;
    return negative ? (struct head){OTHER, 0} : (struct head){NUMBER, value};
}

static struct head read_head(struct reader *reader) {
    unsigned tag = (unsigned)big_endian(reader, 1);
    switch (tag) {
    case 0x00 ... 0x7f:
        return (struct head){NUMBER, tag};
    case 0x80 ... 0x8f:
        return (struct head){MAP, tag - 0x80};
    case 0x90 ... 0x9f:
        return (struct head){ARRAY, tag - 0x90};
    case 0xa0 ... 0xbf:
        return (struct head){TEXT, tag - 0xa0};
    case 0xc4 ... 0xc6: /* bytes */
        return (struct head){OTHER, big_endian(reader, 1U << (tag - 0xc4))};
    case 0xc7 ... 0xc9: /* an extension, whose data follows a type byte */
        return (struct head){OTHER, big_endian(reader, 1U << (tag - 0xc7)) + 1};
    case 0xca ... 0xcb: /* a float */
        return (struct head){OTHER, 4U << (tag - 0xca)};
    case 0xcc ... 0xcf:
        return (struct head){NUMBER, big_endian(reader, 1U << (tag - 0xcc))};
    case 0xd0 ... 0xd3:
        return signed_head(reader, 1U << (tag - 0xd0));
    case 0xd4 ... 0xd8: /* an extension of fixed size */
        return (struct head){OTHER, (1U << (tag - 0xd4)) + 1};
    case 0xd9 ... 0xdb:
        return (struct head){TEXT, big_endian(reader, 1U << (tag - 0xd9))};
    case 0xdc ... 0xdd:
        return (struct head){ARRAY, big_endian(reader, 2U << (tag - 0xdc))};
    case 0xde ... 0xdf:
        return (struct head){MAP, big_endian(reader, 2U << (tag - 0xde))};
    default: /* nil, a boolean, a small negative number, or the one tag that is never used */
        reader->failed |= tag == 0xc1;
        return (struct head){OTHER, 0};
    }
}

static uint64_t expect(struct reader *reader, enum kind kind) {
    struct head head = read_head(reader);
    if (reader->failed || head.kind != kind ||
        (kind != NUMBER && head.count > (uint64_t)(reader->end - reader->at)))
        reader->failed = true;
    return reader->failed ? 0 : head.count;
}

uint64_t read_number(struct reader *reader) {
    return expect(reader, NUMBER);
}

bool is_true(struct reader field) {
    return big_endian(&field, 1) == 0xc3;
}

struct text read_text(struct reader *reader) {
    size_t size = expect(reader, TEXT);
    const uint8_t *data = take(reader, size);
    return data ? (struct text){(const char *)data, size} : text_of("");
}

size_t read_array(struct reader *reader) {
    return expect(reader, ARRAY);
}

size_t read_map(struct reader *reader) {
    return expect(reader, MAP);
}

void skip_value(struct reader *reader) {
    for (uint64_t left = 1; left > 0 && !reader->failed; left--) {
        struct head head = read_head(reader);
        if (head.kind == ARRAY || head.kind == MAP)
            left += head.kind == MAP ? 2 * head.count : head.count;
        else if (head.kind != NUMBER)
            take(reader, head.count);
    }
}

/* Step over a key and its value. A key that is not a text equals no name. */
static struct reader read_pair(struct reader *reader, struct text *name) {
    struct reader key = *reader;
    *name = read_text(&key);
    skip_value(reader);
    struct reader value = *reader;
    skip_value(reader);
    return key.failed || reader->failed ? ABSENT : (struct reader){value.at, reader->at, false};
}

void read_fields(struct reader *reader, const char *const *names, struct reader *values,
                 size_t count) {
    for (size_t i = 0; i < count; i++)
        values[i] = ABSENT;
    for (size_t left = read_map(reader); left > 0 && !reader->failed; left--) {
        struct text name;
        struct reader value = read_pair(reader, &name);
        for (size_t i = 0; i < count; i++)
            if (text_equal(name, text_of(names[i])))
                values[i] = value;
    }
}

struct reader read_field(struct reader *reader, struct text key) {
    struct reader field = ABSENT;
    for (size_t left = read_map(reader); left > 0 && !reader->failed; left--) {
        struct text name;
        struct reader value = read_pair(reader, &name);
        if (is_present(value) && text_equal(name, key))
            field = value;
    }
    return field;
}
