"""A wrapper's pointer lives in a relocation, in the file's bytes, or in both."""

import pytest

from tests.support import oracle


@pytest.mark.parametrize(
    ("kind", "linker", "flags", "in_rela"),
    [
        ("pie", "lld", [], True),
        ("lib", "lld", ["-Wl,--apply-dynamic-relocs"], True),
        ("exec", "bfd", [], False),
        ("pie", "bfd", ["-Wl,-z,pack-relative-relocs"], False),
        ("lib", "lld", ["-Wl,-z,pack-relative-relocs"], False),
        ("pie", "bfd", ["-Wl,--emit-relocs"], True),
    ],
)
def test_pointer_is_followed_and_redirected(stage, build, kind, linker, flags, in_rela):
    fat = build.link([build.unit("one"), build.unit("two")], kind, linker, *flags)
    assert [w.record is not None for w in oracle.wrappers(fat)] == [in_rela] * 2
    stage.add(fat)
    stage.succeeds()
