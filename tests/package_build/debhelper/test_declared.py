"""dpkg-buildpackage with device packages that debian/control declares."""

import re
import shutil

import pytest

from test_assets.builder import HIP, SOURCES
from tests.support import oracle
from tests.support.debian import KERNELS, LIBDIR, LIBRARY, Source, stanza
from tests.support.stage import assert_runs_offloaded
from tests.support.tools import kpack, run

pytestmark = pytest.mark.slow

SPLIT = {"libwork1", "libwork1-gfx-all", "libwork1-gfx90a", "libwork1-gfx1100"}


def test_from_source_to_debugger(tmp_path, installed, build):
    source = Source(tmp_path, installed)
    shutil.copytree(SOURCES, source.folder, dirs_exist_ok=True)
    compile_ = f"{build.bin}/clang++ -gdwarf-4 -fPIC -ffile-prefix-map=$(CURDIR)=. -c"
    source.write("debian/libwork1.install", f"libwork.so.1 {LIBDIR}\n")
    source.rules(
        "override_dh_auto_build:\n"
        f"\t{compile_} {' '.join(HIP)} --offload-arch=gfx90a:xnack-,gfx1100 unit.hip\n"
        f"\t{compile_} work.cpp\n"
        f"\tc++ -shared -Wl,-soname,libwork.so.1 -o libwork.so.1 unit.o work.o {build.runtime()}\n"
    )
    source.declare("gfx90a:xnack-;gfx1100")
    runtime = {"LD_LIBRARY_PATH": str(build.runtime(capable=True).parent)}
    first = {name: deb.path.read_bytes() for name, deb in source.build(**runtime).items()}
    debs = source.build(**runtime, DEB_BUILD_OPTIONS="parallel=2")
    assert {name: deb.path.read_bytes() for name, deb in debs.items()} == first

    steps = [line.split()[0] for line in source.log.splitlines() if line.startswith("   ")]
    assert steps.index("dh_install") < steps.index("dh_kpack") < steps.index("dh_dwz")
    stripping = source.log[source.log.index("   dh_dwz") : source.log.index("   dh_makeshlibs")]
    assert stripping.split() == ["dh_dwz", "-a", "dh_strip", "-a"]
    (warning,) = re.findall(".*warning.*", source.log)
    assert re.search(r"libwork1 gains 3 packages to save at most [\d.]+ kB", warning)

    assert set(debs) == SPLIT
    host, meta, device = (debs[f"libwork1{suffix}"] for suffix in ("", "-gfx-all", "-gfx90a"))
    assert host.field("Depends").split(", ") == [
        "libwork1-gfx90a (= 1.0-1) | kpack-skip-gfx90a",
        "libwork1-gfx1100 (= 1.0-1) | kpack-skip-gfx1100",
    ]
    assert meta.field("Depends") == "libwork1-gfx1100 (= 1.0-1), libwork1-gfx90a (= 1.0-1)"
    assert [device.field(key) for key in ("Depends", "Provides", "Breaks", "Replaces")] == [
        "",
        "libwork1-gfx-any (= 1.0-1)",
        "",
        "",
    ]
    assert device.field("Multi-Arch") == "same"
    assert f"{LIBDIR}/kpack/libwork1_1.0-1_gfx90a.kpack" in device.files

    root = tmp_path / "root"
    for deb in (*debs.values(), *source.dbgsym.values()):
        deb.unpack(root)
    oracle.assert_same_code(source.folder / "libwork.so.1", LIBRARY, root)
    assert oracle.read_marker(oracle.wrappers(root / LIBRARY)[0])["kpack_search_paths"] == [
        f"../debug/{LIBDIR}/kpack/libwork1_1.0-1_@GFXARCH@.kpack.debug",
        "kpack/libwork1_1.0-1_@GFXARCH@.kpack",
        f"/usr/lib/debug/{LIBDIR}/kpack/libwork1_1.0-1_@GFXARCH@.kpack.debug",
        f"/{LIBDIR}/kpack/libwork1_1.0-1_@GFXARCH@.kpack",
    ]
    assert_runs_offloaded(build, root / LIBRARY)
    kpack("verify", root)
    debug = f"set debug-file-directory {root}/usr/lib/debug"
    lines = run("gdb", "-batch", "-nx", "-iex", debug, "-ex", "info line work", root / LIBRARY)
    assert 'work.cpp" starts at address' in lines.stdout


def test_code_with_no_package(source):
    source.declare("gfx90a")
    source.fails(
        f"dh_kpack: error: {LIBRARY} has code for gfx1100",
        "kpack-pkg control --package libwork1 --arches gfx90a,gfx1100",
    )
    assert not list(source.folder.glob("debian/**/*.kpack"))


def test_a_package_with_no_code(source):
    source.declare("gfx90a gfx1100 gfx1200")
    source.fails("declares libwork1-gfx1200", "--skip-empty")
    source.write("debian/libwork1.kpack", "Skip-Empty: yes\n")
    debs = source.build()
    assert set(debs) == SPLIT and "gfx1200" not in debs["libwork1-gfx-all"].field("Depends")
    assert "gfx1200" not in source.changes.read_text()


def test_leaving_an_empty_package_out_with_n(source):
    source.declare("gfx90a gfx1100 gfx1200")
    source.rules(addon="--with kpack -Nlibwork1-gfx1200")
    assert set(source.build()) == SPLIT


def test_a_stanza_that_would_drop_a_dependency(source):
    source.declare()
    source.edit("Depends: ${misc:Depends}\n", "")
    source.fails("add ${misc:Depends}")


def test_the_other_relations_need_no_substvar(source, code_object):
    source.ship_loose_files(code_object)
    source.declare()
    for field in ("Provides", "Breaks", "Replaces") * 2:
        source.edit(f"{field}: ${{misc:{field}}}\n", "")
    device = source.build()["libwork1-gfx90a"]
    assert "libwork1-gfx90a-files (= 1.0-1)" in device.field("Provides")
    assert all("libwork1 (<< 1.0-1)" in device.field(key) for key in ("Breaks", "Replaces"))


def test_rules_that_drop_a_relation(source):
    source.declare()
    source.rules("override_dh_gencontrol:\n\tdh_gencontrol -- -DDepends=libc6")
    source.fails("libwork1 lacks 'Depends: libwork1-gfx90a (= 1.0-1) | kpack-skip-gfx90a'")


def test_rules_that_never_call_it(source):
    source.declare()
    source.rules("override_dh_kpack:")
    source.fails("dh_kpack has not run on libwork1")


def test_the_runtime_guard(source, build):
    source.declare()
    incapable = {"LD_LIBRARY_PATH": str(build.runtime().parent)}
    source.fails("cannot load kpack archives", "--runtime-depends=none", **incapable)
    source.write("debian/libwork1.kpack", "runtime-depends = libhip-old\n")
    source.rules("override_dh_kpack:\n\tdh_kpack --runtime-depends='libamdhip64-7 (>= 7.13)'")
    depends = source.build(**incapable)["libwork1"].field("Depends")
    assert "libamdhip64-7 (>= 7.13)" in depends and "libhip-old" not in depends


def test_other_packages_stay_fat(source, build):
    source.append(stanza("work-tests", more=""))
    source.ship("usr/bin/program", build.link(), "work-tests")
    source.declare()
    debs = source.build()
    assert set(debs) == {*SPLIT, "work-tests"} and "work-tests stays fat" in source.log
    assert oracle.fat_code(debs["work-tests"].unpack() / "usr/bin/program")


@pytest.mark.parametrize(
    "env", [{"DEB_BUILD_OPTIONS": "nokpack"}, {"DEB_BUILD_PROFILES": "nokpack"}], ids=str
)
def test_nokpack(source, library, env):
    source.declare()
    debs = source.build(**env)
    assert set(debs) == {"libwork1"} and debs["libwork1"].field("Depends") == ""
    assert oracle.fat_code(debs["libwork1"].unpack() / LIBRARY) == oracle.fat_code(library)
    assert "gfx" not in source.changes.read_text() and "dpkg-gencontrol: warn" not in source.log


def test_a_profile_that_drops_the_build_dependency(source):
    source.edit("(= 13)", "(= 13), dh-sequence-kpack <!nokpack>")
    source.rules(addon="")
    source.declare()
    assert set(source.build("-b", "-Pnokpack")) == {"libwork1"}
    assert set(source.build()) == SPLIT


def test_arch_only_and_indep_only(source):
    source.edit("Standards", "Build-Depends-Arch: dh-sequence-kpack\nStandards")
    source.append(stanza("work-doc", "all", ""))
    source.rules(addon="")
    source.declare()
    assert set(source.build("-B")) == SPLIT
    assert source.log.index("   dh_kpack ") < source.log.index("   dh_dwz ")
    assert set(source.build("-A")) == {"work-doc"}
    source.rules()
    source.edit("Build-Depends-Arch: dh-sequence-kpack\n", "")
    assert set(source.build("-A")) == {"work-doc"} and "dh_kpack:" not in source.log


@pytest.mark.parametrize(
    ("rules", "options"),
    [("", "nostrip"), ("override_dh_kpack:\nexecute_after_dh_strip:\n\tdh_kpack\n\tdh_kpack", "")],
    ids=["nostrip", "after dh_strip, twice"],
)
def test_other_orders(source, build, library, rules, options):
    source.declare()
    source.rules(rules)
    roots = [deb.unpack() for _, deb in sorted(source.build(DEB_BUILD_OPTIONS=options).items())]
    oracle.assert_same_code(library, LIBRARY, *roots)
    assert (".debug_info" in oracle.Elf(roots[0] / LIBRARY).named) == (options == "nostrip")
    assert_runs_offloaded(build, roots[0] / LIBRARY)


def test_link_doc_makes_no_cycle(source):
    source.declare()
    source.rules("override_dh_installdocs:\n\tdh_installdocs --link-doc=libwork1")
    debs = source.build()
    assert debs["libwork1-gfx90a"].field("Depends") == ""
    assert "libwork1 " not in debs["libwork1-gfx-all"].field("Depends")
    assert debs["libwork1-gfx-all"].files == {
        "usr/share/doc/libwork1-gfx-all/copyright",
        "usr/share/doc/libwork1-gfx-all/changelog.Debian.gz",
    }


def test_loose_files_are_moved_and_never_stripped(source, code_object):
    source.ship_loose_files(code_object)
    source.edit("Multi-Arch: same\n", "Multi-Arch: same\nXB-Targets: ${kpack:Targets}\n")
    source.declare()
    debs = source.build()
    loose = {
        name: sorted(path.split("/")[-1] for path in deb.files if path.startswith(KERNELS))
        for name, deb in debs.items()
    }
    assert loose == {
        "libwork1": ["TensileLibrary_fallback.dat"],
        "libwork1-gfx-all": [],
        "libwork1-gfx90a": ["Kernels.so-000-gfx90a-xnack+.hsaco", "alias_gfx90a.hsaco"],
        "libwork1-gfx1100": ["TensileLibrary_lazy_gfx1100.dat"],
    }
    device = debs["libwork1-gfx90a"]
    assert (device.unpack() / KERNELS / "alias_gfx90a.hsaco").read_bytes() == code_object
    assert all("libwork1 (<< 1.0-1)" in device.field(key) for key in ("Replaces", "Conflicts"))
    assert set(source.dbgsym) == {"libwork1-dbgsym"}
    assert debs["libwork1"].field("Targets") == "gfx90a gfx1100"
