"""dh_kpack as a debhelper command."""

import pytest

from tests.support import oracle
from tests.support.debian import LIBDIR, LIBRARY, stanza
from tests.support.tools import snapshot

pytestmark = pytest.mark.slow

ARCHIVE = f"debian/libwork1-gfx90a/{LIBDIR}/kpack/libwork1_1.0-1_gfx90a.kpack"


@pytest.fixture
def staged(source):
    source.append(stanza("work-doc", "all", ""))
    source.declare()
    source.run("dh_install")
    return source


@pytest.mark.parametrize(
    ("args", "env"),
    [
        (["-i"], {}),
        (["-pwork-doc"], {}),
        (["-Nlibwork1"], {}),
        (["--no-act"], {}),
        (["-O-i"], {}),
        ([], {"DH_OPTIONS": "-Nlibwork1"}),
        ([], {"DH_INTERNAL_OPTIONS": "-i"}),
    ],
    ids=str,
)
def test_options_that_change_nothing(staged, args, env):
    before = snapshot(staged.folder)
    staged.run("dh_kpack", *args, **env)
    assert snapshot(staged.folder) == before


def test_options_that_select_the_host(staged, library):
    (staged.folder / "debian/libwork1").rename(staged.folder / "debian/other dir")
    options = ["-v", "-plibwork1", "-Pdebian/other dir", "-O--buildsystem=cmake"]
    done = staged.run("dh_kpack", *options, "--compression=none", DEB_BUILD_OPTIONS="parallel=3")
    assert "--jobs=3" in done.stdout
    assert oracle.Archive(staged.folder / ARCHIVE).table["compression_scheme"] == "none"
    roots = [staged.folder / "debian/other dir", *staged.folder.glob("debian/libwork1-gfx*/")]
    oracle.assert_same_code(library, LIBRARY, *roots)


def test_exclude(staged, library):
    spare = staged.write(f"debian/libwork1/{LIBDIR}/spare.so", library.read_bytes())
    staged.run("dh_kpack", "-a", "-Xspare", "--runtime-depends=none")
    assert spare.read_bytes() == library.read_bytes() and (staged.folder / ARCHIVE).exists()
    assert "none" not in (staged.folder / "debian/libwork1.substvars").read_text()


def test_flags_override_the_settings_file(staged):
    staged.write("debian/libwork1.kpack", "Compression: none\n")
    staged.run("dh_kpack", "--compression", "zstd", "--level=1")
    assert oracle.Archive(staged.folder / ARCHIVE).frames


def test_wrong_settings(staged):
    staged.run("dh_kpack", "--level=99", status=2)
    staged.run("dh_kpack", "--runtime-depends=a\nInjected: field", status=2)
    staged.write("debian/libwork1.kpack", "\nCompresion: none\n")
    assert staged.run("dh_kpack", status=1).stderr.startswith(
        "dh_kpack: error: debian/libwork1.kpack: line 2: unknown key 'Compresion'; "
        "did you mean 'compression'?"
    )
