"""The numbers of the RPM tags and flags that we read or write."""

from kpack_pkg.package_files.rpm.header import Kind

LANGUAGES, NAME, VERSION, RELEASE, EPOCH, SUMMARY, DESCRIPTION = 100, *range(1000, 1006)
BUILD_TIME, SIZE, LONG_SIZE, ARCHITECTURE, SOURCE_RPM, PREFIXES = 1006, 1009, 5009, 1022, 1044, 1098
BUILD_HOST, LICENSE, GROUP, SYSTEM = 1007, 1014, 1016, 1021
# What a new package takes from its host: the builder, vendor, licence, URL, system and so on.
OF_THE_SOURCE = (
    *(LANGUAGES, VERSION, RELEASE, EPOCH, BUILD_TIME, ARCHITECTURE, SOURCE_RPM, PREFIXES),
    *(BUILD_HOST, LICENSE, GROUP, SYSTEM, 1010, 1011, 1015, 1020, 1064, 1132, 1155, 5012, 5062),
)

FOLDER_INDEXES, BASE_NAMES, FOLDER_NAMES = 1116, 1117, 1118
FILE_SIZES, LONG_FILE_SIZES, DIGEST_ALGORITHM = 1028, 5008, 5011
MODES, DEVICE_NUMBERS, TIMES, DIGESTS, LINKS, FLAGS = 1030, *range(1033, 1038)
DEVICES, INODES, COLOURS, DEPENDS_COUNTS, CAPABILITIES = 1095, 1096, 1140, 1144, 5010
# The tags with one item for each file: its kind, and what a new file has.
PER_FILE = {
    MODES: (Kind.INT16, 0o100644),
    DEVICE_NUMBERS: (Kind.INT16, 0),
    TIMES: (Kind.INT32, 0),
    DIGESTS: (Kind.STRINGS, ""),
    LINKS: (Kind.STRINGS, ""),
    FLAGS: (Kind.INT32, 0),
    1039: (Kind.STRINGS, "root"),  # user
    1040: (Kind.STRINGS, "root"),  # group
    1045: (Kind.INT32, 0xFFFFFFFF),  # what rpm -V compares
    DEVICES: (Kind.INT32, 1),
    INODES: (Kind.INT32, 0),
    1097: (Kind.STRINGS, ""),  # language
    COLOURS: (Kind.INT32, 0),
    1141: (Kind.INT32, 0),  # what file(1) said of it
    1143: (Kind.INT32, 0),  # the first of the relations that it gave rise to
    DEPENDS_COUNTS: (Kind.INT32, 0),
    CAPABILITIES: (Kind.STRINGS, ""),
}
OF_THE_HOST_ALONE = (1141, 1143, DEPENDS_COUNTS)  # these point into other tags
CONFIG, GHOST = 1, 1 << 6
DIGEST_NAMES = {1: "md5", 2: "sha1", 8: "sha256", 9: "sha384", 10: "sha512", 11: "sha224"}

PAYLOAD_FORMAT, PAYLOAD_COMPRESSOR, PAYLOAD_FLAGS = 1124, 1125, 1126
PAYLOAD_DIGEST, PAYLOAD_DIGEST_ALGORITHM, SHA256 = 5092, 5093, 8
# These describe the old payload, sign the old files, or belong to rpm 6's own format.
OUTDATED = (1046, 1147, 5090, 5091, 5097, *range(5112, 5117), *range(5121, 5125))

SIGNED_SHA1, SIGNED_SHA256 = 269, 273
SIGNED_SIZE, SIGNED_LONG_SIZE, SIGNED_PAYLOAD_SIZE, SIGNED_LONG_PAYLOAD_SIZE = 1000, 270, 1007, 271

# Each kind of relation has a tag for the names, one for the flags and one for the versions.
RELATIONS = {
    "Provides": (1047, 1112, 1113),
    "Requires": (1049, 1048, 1050),
    "Conflicts": (1054, 1053, 1055),
    "Obsoletes": (1090, 1114, 1115),
    "Suggests": (5049, 5051, 5050),
    "Enhances": (5055, 5057, 5056),
}
SIGNS = {"<": 2, ">": 4, "=": 8}
OF_RPM_ITSELF = 1 << 24
