"""Write the first inputs of each fuzzer into the folder that is named."""

import sys
from pathlib import Path

import msgpack

from tests.support import forge, hip

TARGETS = ("gfx90a", "gfx90a:xnack-", "gfx900", "gfx90c", "gfx90c:xnack-", "gfx11-generic")
CODE = [{target: target.encode() * 4 for target in targets} for targets in (TARGETS, TARGETS[3:])]
MARKER = {"kernel_name": "lib", "kpack_search_paths": ["/@GFXARCH@.debug", hip.SEARCH_PATH, "/all"]}
DIGESTS = {"gfx90a": "digest", "gfx900": "digest", "gfx11-generic": "digest"}
REPACKED = {"host_package": "lib1", "host_has_archives": True, "left_out": list(TARGETS)}
UNKNOWN = [None, True, -1, -200, 1 << 40, 0.5, b"bytes", msgpack.ExtType(1, b"ext"), {1: [2]}]
# Without checksums, a changed archive gets further.
BARE = {f"lib#{index}": objects for index, objects in enumerate(CODE)}
CROWDED = {"lib#0": {f"gfx{number}": b"x" for number in range(900, 980)}}

SEEDS = {
    "marker": [
        msgpack.packb(MARKER),
        msgpack.packb({**MARKER, "code_digests": DIGESTS, "unknown": UNKNOWN}),
        msgpack.packb({**MARKER, "code_digests": {}, **REPACKED}),
    ],
    "variables": [b"1,0", b' "GPU-00,2,-1" ', b"none:/none/a_@GFXARCH@.kpack::none/@GFXARCH@/b"],
    "archive": [
        *(hip.archive(CODE, scheme, "digest", "lib", more=UNKNOWN) for scheme in ("zstd", "none")),
        *(forge.archive(BARE, scheme) for scheme in ("zstd-per-kernel", "none")),
        forge.archive(CROWDED, "none"),
    ],
}

for name, seeds in SEEDS.items():
    folder = Path(sys.argv[1], name)
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed)
