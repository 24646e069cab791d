"""An archive that is damaged, or from another build, is named and not used."""

import json
import os
import struct

import msgpack
import pytest

from tests.support import forge, hip
from tests.support.tools import ROOT

CHECKSUMS = json.loads((ROOT / "test_assets/vectors/row_checksums.json").read_text())
OURS, THEIRS, GENERIC = "a" * 32, "b" * 32, "c" * 32


def assert_refused(site, archive, why, gpu="gfx90a", only_last_object=False, **options):
    done = site.run(gpu, **options)
    first = site.loads(gpu)[0] if only_last_object else site.fails()[0]
    assert done.lines == [first, site.fails()[1]]
    assert "not using" in done.errors[0] and f"{archive.name}: {why}" in done.errors[0]
    assert done.stderr.count("not using") == 1


def row(table, wrapper=1):
    return table["toc"][f"{hip.LIBRARY}#{wrapper}"]["gfx90a"]


def without_checksum(edit):
    """Drop the row checksum too, so that another check must catch the edit."""
    return lambda table: (table.pop("row_checksums"), edit(table))


def table_offset(path):
    return struct.unpack_from("<Q", path.read_bytes(), 8)[0]


BYTE_FAULTS = {
    "empty": lambda path: path.write_bytes(b""),
    "magic": lambda path: forge.flip(path, 0),
    "version": lambda path: forge.flip(path, 4),
    "table offset": lambda path: forge.flip(path, 15),
    "cut short": lambda path: os.truncate(path, path.stat().st_size - 1),
    "huge table": lambda path: os.truncate(path, 300 << 20),
    "trailing bytes": lambda path: path.write_bytes(path.read_bytes() + b"\0"),
    "last object": lambda path: forge.flip(path, table_offset(path) - 20),
    "folder": lambda path: (path.unlink(), path.mkdir()),
    "fifo": lambda path: (path.unlink(), os.mkfifo(path)),
}
TABLE_FAULTS = {
    "another's ordinal": lambda table: row(table).update(ordinal=0),
    "lost row": lambda table: table["toc"].popitem(),
    "no rows left": lambda table: table["toc"].clear(),
    "checksums": lambda table: table.update(row_checksums=[]),
    "scheme": lambda table: table.update(compression_scheme="lz4"),
    "no toc": without_checksum(lambda table: table.pop("toc")),
    "ordinal past the end": without_checksum(lambda table: row(table).update(ordinal=2)),
    "largest ordinal": without_checksum(lambda table: row(table).update(ordinal=(1 << 64) - 1)),
    "negative ordinal": without_checksum(lambda table: row(table).update(ordinal=-1)),
    "size too small": without_checksum(lambda table: row(table).update(original_size=299)),
    "size too large": without_checksum(lambda table: row(table).update(original_size=301)),
    "size past the limit": without_checksum(lambda table: row(table).update(original_size=1 << 62)),
}


@pytest.mark.parametrize("fault", [*BYTE_FAULTS, *TABLE_FAULTS])
def test_a_damaged_archive(site, scheme, fault):
    archive = site.install("gfx90a", scheme=scheme)
    if fault in BYTE_FAULTS:
        BYTE_FAULTS[fault](archive)
    else:
        forge.edit_toc(archive, TABLE_FAULTS[fault])
    # Only the expansion of a frame shows that its stated size is wrong.
    shows_late = fault == "last object" or (scheme == "zstd" and fault.startswith("size too"))
    assert_refused(site, archive, "it is damaged", only_last_object=shows_late)


@pytest.mark.parametrize(
    ("scheme", "edit"),
    [
        ("none", lambda table: table["blobs"][1].update(offset=(1 << 64) - 8)),
        ("none", lambda table: table["blobs"][1].update(offset=365, crc32=None)),
        ("zstd", lambda table: table.update(zstd_size=table["zstd_size"] - 1)),
        ("zstd", lambda table: table.update(zstd_offset=1 << 63)),
    ],
)
def test_code_outside_the_payload(site, scheme, edit):
    archive = site.install("gfx90a", scheme=scheme)
    forge.edit_toc(archive, without_checksum(edit))
    assert_refused(site, archive, "it is damaged: its table does not fit its code")


def test_damage_leaves_other_gpus_and_the_generic_working(site, scheme, hsa):
    BYTE_FAULTS["last object"](site.install("gfx1100", scheme=scheme))
    site.install("gfx11-generic", scheme=scheme)
    site.install("gfx90a", scheme=scheme)
    done = site.run("gfx90a,gfx1100", hsa=hsa)
    mended = [site.loads("gfx1100")[0], site.loads("gfx1100", "gfx11-generic")[1]]
    assert done.lines == site.loads("gfx90a") + mended
    (line,) = done.errors
    assert "pkg_gfx1100.kpack: it is damaged" in line


@pytest.mark.parametrize("case", CHECKSUMS, ids=lambda case: case["about"])
@pytest.mark.parametrize("error", [0, 1])
def test_the_shared_row_checksums(site, case, error):
    extents = sorted({(row["offset"], row["stored"]) for row in case["rows"]})
    table = {"toc": {}, "row_checksums": {case["kernel_name"]: case["checksum"] ^ error}}
    for row in case["rows"]:
        ordinal = extents.index((row["offset"], row["stored"]))
        entry = {"ordinal": ordinal, "original_size": row["original_size"]}
        table["toc"].setdefault(row["key"], {})[row["target"]] = entry
    if case["compression"] == "zstd":
        body = struct.pack("<I", len(extents))
        body += b"".join(struct.pack("<I", size) + bytes(size) for _, size in extents)
        table.update(compression_scheme="zstd-per-kernel", zstd_offset=64, zstd_size=len(body))
    else:
        body = bytes(sum(extents[-1]))
        table.update(blobs=[{"offset": offset, "size": size} for offset, size in extents])
    site.mark(kernel_name=case["kernel_name"], kpack_search_paths=["../all.kpack"])
    (site.tree / "all.kpack").write_bytes(hip.pack_archive(body, table))
    said = site.run("gfx803", env={"KPACK_DEBUG": "1"}).stderr
    assert ("table does not match its checksum" if error else "rows for it") in said


@pytest.mark.parametrize(
    ("digests", "archive", "used"),
    [
        ({"gfx1100": OURS}, {"digest": OURS}, True),
        ({"gfx1100": OURS}, {"digest": THEIRS}, False),
        ({"gfx1100": OURS}, {"digest": None}, False),
        ({"gfx1100": OURS}, {"digest": OURS, "name": "lib/libwork.so.2"}, False),
        ({"gfx1100": OURS, "gfx90a": THEIRS}, {"digest": THEIRS}, False),
        ({"gfx1100": OURS, "gfx11-generic": GENERIC}, {"digest": GENERIC}, False),
        ({"gfx11-generic": GENERIC}, {"digest": GENERIC}, True),
        ({"gfx11-generic": GENERIC, "gfx90a": THEIRS}, {"digest": THEIRS}, False),
        (None, {"digest": THEIRS}, True),
    ],
)
def test_an_archive_must_be_of_the_same_build(site, hsa, digests, archive, used):
    site.mark(**({"code_digests": digests} if digests else {}))
    path = site.install("gfx1100", **archive)
    if used:
        done = site.run("gfx1100", hsa=hsa)
        assert (done.lines, done.errors) == (site.loads("gfx1100"), [])
    else:
        assert_refused(site, path, "it is from another build", "gfx1100", hsa=hsa)


def test_an_archive_that_only_other_binaries_need_is_not_stale(site):
    site.mark(code_digests={"gfx90a": OURS})
    site.install("gfx90a", digest=OURS)
    site.install("gfx1100", digest=THEIRS, name="bin/other")
    done = site.run("gfx90a,gfx1100")
    assert done.lines == site.loads("gfx90a") + site.fails(1)
    assert done.errors == site.says_at_use("it was not built for gfx1100")


def test_a_path_without_the_placeholder_is_checked_too(site):
    site.mark(code_digests={"gfx90a": OURS}, kpack_search_paths=["../old", "../old", "../new"])
    site.install("gfx90a:xnack-", digest=THEIRS, path="old")
    site.install("gfx90a", digest=OURS, path="new")
    done = site.run("gfx90a:xnack-")
    assert done.lines == site.loads("gfx90a:xnack-", "gfx90a")
    (line,) = done.errors
    assert line.endswith("old: it is from another build")


@pytest.mark.parametrize(
    "marker",
    [
        b"\xc1",
        b"\xdf\xff\xff\xff\xff",
        b"\x81\xa1x" + b"\x91" * 8000 + b"\xdb\xff\xff\xff\xff",
        msgpack.packb({"kpack_search_paths": [hip.SEARCH_PATH]}),
        msgpack.packb({"kernel_name": hip.LIBRARY, "kpack_search_paths": ["a"], "left_out": [1]}),
        msgpack.packb({"kernel_name": hip.LIBRARY, "kpack_search_paths": ["a\0b"]}),
        msgpack.packb(
            {"kernel_name": hip.LIBRARY, "kpack_search_paths": [hip.SEARCH_PATH], "code_digests": 1}
        ),
    ],
    ids=["no value", "endless", "deep", "no name", "left out", "zero byte", "digests"],
)
def test_a_damaged_marker(site, marker, hsa):
    site.mark(marker)
    site.install("gfx90a")
    done = site.run("gfx90a", hsa=hsa)
    assert done.lines == site.fails()
    (line,) = done.errors
    assert f"{site.library} is damaged" in line
