"""Limits on what we read and write. docs/formats.md gives the reason for each."""

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

# The loader's own.
MARKER_BYTES = 64 * KIB
OBJECT_BYTES = 4 * GIB
ZSTD_AREA_BYTES = 4 * GIB
FRAMES = 1 << 20

# Ours.
BUNDLE_ENTRIES = 4096
ENTRY_ID_BYTES = 1024
BUNDLES = 1 << 18
EXPANDED_BYTES = 16 * GIB
TOC_BYTES = 256 * MIB
PACKED_ITEMS = 1 << 21  # in one MessagePack list or map; also an archive's rows
PACKED_VALUE_BYTES = 256 * KIB  # of one value that is decoded whole
SECTIONS = 1 << 20
TABLE_BYTES = 1 * GIB
GROWTH_BYTES = 256 * MIB
TARGET_FEATURES = 4
NESTING = 8
PATH_DEPTH = 512  # of a file in a package
TEXT_BYTES = 64 * MIB  # of a package's control file or manifest
RELATION_DEPTH = 32  # of the brackets in an RPM relation
IN_MEMORY_BYTES = 128 * MIB  # of one decoded object; more goes to a temporary file
