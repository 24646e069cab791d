#include "archive.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "crc32.h"
#include "msgpack.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(void *) == 8,
               "like HIP, the bridge needs a 64-bit little-endian host");

#define TABLE_LIMIT (256UL << 20)
#define OBJECT_LIMIT (4UL << 30)
#define FRAME_LIMIT (1UL << 20)
#define NOT_STATED UINT64_MAX
#define BAD_TABLE "it is damaged: its table is malformed"
#define BAD_EXTENT "it is damaged: its table does not fit its code"

enum { TOC, SCHEME, BLOBS, AREA_OFFSET, AREA_SIZE, FAMILY, DIGESTS, CHECKSUMS, FIELDS };
static const char *const FIELD_NAMES[FIELDS] = {
    "toc",       "compression_scheme", "blobs",        "zstd_offset",
    "zstd_size", "gfx_arch_family",    "code_digests", "row_checksums",
};

static bool lies_within(uint64_t offset, uint64_t size, uint64_t end) {
    return offset <= end && size <= end - offset;
}

/* Whether `key` is `name`, a '#' and a number. */
static bool wrapper_of(struct text key, struct text name, uint64_t *wrapper) {
    size_t first = name.size + 1;
    if (key.size <= first || key.size > first + 10 || !text_starts(key, name) ||
        key.data[name.size] != '#')
        return false;
    *wrapper = 0;
    for (size_t i = first; i < key.size; i++) {
        if (key.data[i] < '0' || key.data[i] > '9')
            return false;
        *wrapper = *wrapper * 10 + (uint64_t)(key.data[i] - '0');
    }
    return true;
}

static bool read_row(struct reader *toc, struct row *row) {
    static const char *const names[] = {"ordinal", "original_size"};
    struct reader fields[COUNT(names)];
    row->target = read_text(toc);
    read_fields(toc, names, fields, COUNT(names));
    bool sized = is_present(fields[1]);
    row->ordinal = read_number(&fields[0]);
    row->size = sized ? read_number(&fields[1]) : NOT_STATED;
    return !toc->failed && !fields[0].failed && !(sized && fields[1].failed);
}

/* By wrapper, and otherwise as the table has them. */
static int compare_rows(const void *first, const void *second) {
    const struct row *one = first, *other = second;
    int order = ORDER(one->wrapper, other->wrapper);
    return order ? order : ORDER(one->target.data, other->target.data);
}

static fault read_rows(struct archive *archive, struct reader toc, struct text name) {
    size_t room = 0;
    for (size_t keys = read_map(&toc); keys > 0 && !toc.failed; keys--) {
        struct row row = {.key = read_text(&toc)};
        if (!wrapper_of(row.key, name, &row.wrapper)) {
            skip_value(&toc);
            continue;
        }
        for (size_t targets = read_map(&toc); targets > 0; targets--) {
            if (!read_row(&toc, &row))
                return BAD_TABLE;
            if (archive->row_count == room) {
                room = 2 * room + 64;
                struct row *rows = reallocarray(archive->rows, room, sizeof *rows);
                if (!rows)
                    return NO_MEMORY;
                archive->rows = rows;
            }
            archive->rows[archive->row_count++] = row;
        }
    }
    if (archive->row_count > 0)
        qsort(archive->rows, archive->row_count, sizeof *archive->rows, compare_rows);
    return toc.failed ? BAD_TABLE : NULL;
}

static bool make_blobs(struct archive *archive, size_t count) {
    archive->blobs = calloc(count + 1, sizeof *archive->blobs);
    archive->blob_count = archive->blobs ? count : 0;
    return archive->blobs != NULL;
}

/* This and the next find the first `needed` blobs, which must lie before `end`. */
static fault list_plain_blobs(struct archive *archive, struct reader list, uint64_t needed,
                              uint64_t end) {
    static const char *const names[] = {"offset", "size", "crc32"};
    if (needed > read_array(&list))
        return BAD_EXTENT;
    if (!make_blobs(archive, needed))
        return NO_MEMORY;
    for (struct blob *blob = archive->blobs; blob < archive->blobs + needed; blob++) {
        struct reader fields[COUNT(names)];
        read_fields(&list, names, fields, COUNT(names));
        blob->offset = read_number(&fields[0]);
        blob->stored = read_number(&fields[1]);
        blob->crc = (uint32_t)read_number(&fields[2]);
        blob->has_crc = !fields[2].failed;
        if (list.failed || fields[0].failed || fields[1].failed)
            return BAD_TABLE;
        if (!lies_within(blob->offset, blob->stored, end))
            return BAD_EXTENT;
    }
    return NULL;
}

static fault list_frames(struct archive *archive, struct reader *fields, uint64_t needed,
                         uint64_t end) {
    uint64_t at = read_number(&fields[AREA_OFFSET]), size = read_number(&fields[AREA_SIZE]);
    uint32_t count, length;
    if (fields[AREA_OFFSET].failed || fields[AREA_SIZE].failed)
        return BAD_TABLE;
    if (!lies_within(at, size, end) || size < sizeof count)
        return BAD_EXTENT;
    memcpy(&count, archive->bytes + at, sizeof count);
    if (needed > count || count > FRAME_LIMIT || count > size / sizeof length)
        return BAD_EXTENT;
    if (!make_blobs(archive, needed))
        return NO_MEMORY;
    end = at + size;
    at += sizeof count;
    for (struct blob *blob = archive->blobs; blob < archive->blobs + needed; blob++) {
        if (!lies_within(at, sizeof length, end))
            return BAD_EXTENT;
        memcpy(&length, archive->bytes + at, sizeof length);
        blob->offset = at + sizeof length;
        blob->stored = length;
        if (!lies_within(blob->offset, blob->stored, end))
            return BAD_EXTENT;
        at = blob->offset + blob->stored;
    }
    return NULL;
}

static fault join_rows_to_blobs(struct archive *archive, struct reader *fields, uint64_t end) {
    uint64_t needed = 0;
    for (size_t i = 0; i < archive->row_count; i++) {
        if (archive->rows[i].ordinal >= TABLE_LIMIT)
            return BAD_EXTENT;
        if (archive->rows[i].ordinal >= needed)
            needed = archive->rows[i].ordinal + 1;
    }
    fault problem = archive->compressed ? list_frames(archive, fields, needed, end)
                                        : list_plain_blobs(archive, fields[BLOBS], needed, end);
    for (size_t i = 0; !problem && i < archive->row_count; i++) {
        struct row *row = &archive->rows[i];
        struct blob *blob = &archive->blobs[row->ordinal];
        if (!archive->compressed && row->size == NOT_STATED)
            row->size = blob->stored;
        if (row->size > OBJECT_LIMIT || (blob->size && blob->size != row->size) ||
            (!archive->compressed && row->size != blob->stored))
            return BAD_EXTENT;
        blob->size = row->size;
    }
    return problem;
}

/* Sum the rows up as docs/formats.md says. One wrong ordinal would give a wrapper another's code,
 * intact and with a good checksum. */
static uint32_t row_checksum(const struct archive *archive) {
    uint32_t sum = 0;
    for (size_t i = 0; i < archive->row_count; i++) {
        const struct row *row = &archive->rows[i];
        const struct blob *blob = &archive->blobs[row->ordinal];
        char numbers[72];
        int size = snprintf(numbers, sizeof numbers, "%c%" PRIu64 "%c%" PRIu64 "%c%" PRIu64, 0,
                            blob->offset, 0, blob->stored, 0, row->size);
        uint32_t crc = crc32_add(crc32_add(0, row->key.data, row->key.size), "", 1);
        crc = crc32_add(crc, row->target.data, row->target.size);
        sum += crc32_add(crc, numbers, (size_t)size);
    }
    return sum;
}

static fault read_digest_and_checksum(struct archive *archive, struct reader *fields,
                                      struct text name) {
    struct reader digest = read_field(&fields[DIGESTS], name);
    struct reader checksum = read_field(&fields[CHECKSUMS], name);
    archive->family = read_text(&fields[FAMILY]);
    archive->digest = read_text(&digest);
    if (is_present(fields[CHECKSUMS]) && fields[CHECKSUMS].failed)
        return BAD_TABLE;
    if (is_present(checksum) &&
        (read_number(&checksum) != row_checksum(archive) || checksum.failed))
        return "it is damaged: its table does not match its checksum";
    return NULL;
}

static fault read_table(struct archive *archive, struct reader table, uint64_t payload_end,
                        struct text name) {
    struct reader fields[FIELDS];
    read_fields(&table, FIELD_NAMES, fields, FIELDS);
    if (table.failed || table.at != table.end)
        return BAD_TABLE;
    struct text scheme = is_present(fields[SCHEME]) ? read_text(&fields[SCHEME]) : text_of("none");
    archive->compressed = text_equal(scheme, text_of("zstd-per-kernel"));
    if (!archive->compressed && !text_equal(scheme, text_of("none")))
        return "it is damaged, or its compression scheme is new";
    fault problem = read_rows(archive, fields[TOC], name);
    if (!problem)
        problem = join_rows_to_blobs(archive, fields, payload_end);
    return problem ? problem : read_digest_and_checksum(archive, fields, name);
}

fault archive_read(struct archive *archive, const uint8_t *bytes, size_t size, struct text name) {
    *archive = (struct archive){.bytes = bytes, .family = text_of(""), .digest = text_of("")};
    struct {
        char magic[4];
        uint32_t version;
        uint64_t table;
    } header;
    if (size < sizeof header || memcmp(bytes, "KPAK", sizeof header.magic) != 0)
        return "it is damaged: it does not start as an archive does";
    memcpy(&header, bytes, sizeof header);
    if (header.version != 1)
        return "it is damaged, or its format is new";
    if (header.table >= size || size - header.table > TABLE_LIMIT)
        return "it is damaged: its table is missing or too large";
    struct reader table = {bytes + header.table, bytes + size, false};
    return read_table(archive, table, header.table, name);
}

/* The number of the first row that is not of an earlier wrapper. */
static size_t first_row(const struct archive *archive, uint64_t wrapper) {
    size_t low = 0, high = archive->row_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (archive->rows[middle].wrapper < wrapper)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct rows archive_rows(const struct archive *archive, uint64_t wrapper) {
    if (wrapper == ANY_WRAPPER || archive->row_count == 0)
        return (struct rows){archive->rows, archive->row_count};
    size_t first = first_row(archive, wrapper);
    return (struct rows){archive->rows + first, first_row(archive, wrapper + 1) - first};
}

void archive_free(struct archive *archive) {
    free(archive->rows);
    free(archive->blobs);
}
