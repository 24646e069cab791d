"""rpmbuild with the macros, in the declared and the generated form."""

import re
import sys

import pytest

from test_assets.builder import HIP, SOURCES
from tests.support import forge, oracle
from tests.support.rpm import ALONE, DECLARED, KERNELS, LIBDIR, LIBRARY, Project, rpmbuild, rpms_in
from tests.support.stage import assert_runs_offloaded
from tests.support.tools import ROOT, kpack, run

pytestmark = pytest.mark.slow

SPLIT = {"work", "work-gfx-all", "work-gfx90a", "work-gfx1100"}
FORMS = {
    "declared": ("system", DECLARED),
    "declared-new": ("new", DECLARED),
    "alone": ("new", ALONE),
}
TESTS = "%package test\nSummary: Tests of %{summary}\n%description test\nTests.\n"


@pytest.fixture(params=FORMS)
def any_form(request, tmp_path, installed, library):
    age, fields = FORMS[request.param]
    project = Project(tmp_path, installed, rpmbuild(age), library)
    project.fields.update(fields)
    return project


@pytest.fixture
def project(tmp_path, installed, library):
    return Project(tmp_path, installed, rpmbuild("system"), library)


def test_from_source_to_debugger(any_form, build, code_object, tmp_path):
    project, kernel = any_form, f"{KERNELS}/Kernels.so-000-gfx1100.hsaco"
    (project.folder / "files" / LIBRARY).unlink()
    project.ship(kernel, code_object).chmod(0o755)
    project.defines.update(
        _enable_debug_packages="1",
        _build_id_links="compat",
        _include_minidebuginfo="1",
        _include_gdb_index="1",
        _debugsource_packages="1",
        _debuginfo_subpackages="1",
        _find_debuginfo_dwz_opts="--run-dwz",
    )
    automatic = "rpm-debuginfo.specpart" in run(project.program, "--showrc").stdout
    compile_ = f"{build.bin}/clang++ -gdwarf-4 -fPIC -c"
    rpms = project.build(
        more="" if automatic else "%debug_package",
        build=f"cp -r {SOURCES}/* .\n"
        f"{compile_} {' '.join(HIP)} --offload-arch=gfx90a,gfx1100 unit.hip\n"
        f"{compile_} work.cpp; cc -gdwarf-4 -c main.c\n"
        f"c++ -o program unit.o work.o main.o {build.runtime()}; cp program {tmp_path}/fat",
        install=f"{project.fields['install']}; install -D program %{{buildroot}}/usr/bin/program",
        files="/usr/bin/program\n%{_libdir}/rocblas",
    )
    debug = {f"work{part}-debuginfo" for part in ("", "-gfx90a", "-gfx1100")}
    assert set(rpms) == {*SPLIT, *debug, "work-debugsource"}
    assert not re.search("^(dwz|debugedit|eu-strip|objcopy):|listed twice", project.log, re.M)
    exact = "(x86-64) = 3:1.0-1"
    assert [line for line in rpms["work"].query("--requires") if "gfx" in line] == [
        f"(work-gfx1100{exact} or kpack-skip-gfx1100)",
        f"(work-gfx90a{exact} or kpack-skip-gfx90a)",
    ]
    assert "work" not in str(rpms["work-gfx90a"].query("--requires"))
    assert "work-gfx90a = 3:1.0-1" in rpms["work-gfx-all"].query("--requires")
    assert rpms["work-gfx90a"].query("-l") == [
        f"/{LIBDIR}/kpack",
        f"/{LIBDIR}/kpack/work_e3-1.0-1_gfx90a.kpack",
    ]

    root = tmp_path / "root"
    for rpm in rpms.values():
        rpm.unpack(root)
    assert (root / kernel).read_bytes() == code_object
    program = root / "usr/bin/program"
    oracle.assert_same_code(tmp_path / "fat", "usr/bin/program", root)
    for under in (None, "qemu-x86_64", build.old_kernel()):
        assert_runs_offloaded(build, program, under=under)
    assert "ok: 1 offloaded" in kpack("verify", root).stdout
    assert ".gnu_debugdata" in oracle.Elf(program).named
    (debug,) = root.glob("usr/lib/debug/usr/bin/*.debug")
    # Only the name is sure to be left: dwz 0.15 drops the index of gdb 16 from any file.
    assert b".gdb_index" in debug.read_bytes()
    folder = f"set debug-file-directory {root}/usr/lib/debug"
    lines = run("gdb", "-batch", "-nx", "-iex", folder, "-ex", "info line work", program)
    assert 'work.cpp" starts at address' in lines.stdout


def test_a_library_and_its_tests_get_separate_archives(any_form, build, library, tmp_path):
    project, declared = any_form, bool(any_form.fields["globals"])
    program = build.link([build.unit("two", ("gfx1200",))])
    project.ship("usr/bin/a test", program)
    second = "%global kpack_arches gfx1200\n%{?kpack_requires:%kpack_requires -n work-test}\n"
    rpms = project.build(
        more=TESTS.replace("%description", second + "%description") + "%kpack_packages -n work-test"
        if declared
        else TESTS,
        offload="%kpack_offload -x /usr/bin/* \\\n --compression \\\n none\n"
        "%{kpack_offload -n work-test --include='*/a test' --level 3}",
        files="%{_libdir}/libwork.so.1\n%files test\n/usr/bin/*",
    )
    assert set(rpms) == {*SPLIT, "work-test", "work-test-gfx-all", "work-test-gfx1200"}
    assert rpms["work-test"].query("--qf", "%{summary}") == ["Tests of A test, 100% made up"]
    assert not any("gfx90a" in line for line in rpms["work-test"].query("--requires"))
    root = tmp_path / "root"
    for rpm in rpms.values():
        rpm.unpack(root)
    oracle.assert_same_code(library, LIBRARY, root)
    oracle.assert_same_code(program, "usr/bin/a test", root)
    assert not oracle.Archive(root / LIBDIR / "kpack/work_e3-1.0-1_gfx90a.kpack").frames


def test_loose_files_under_any_name(any_form, code_object, tmp_path):
    project = any_form
    names = ["a b", "100%{name}%%", "q\"uo'te", "st*r?", "[x]{y,z}", "back\\slash", "é #;$(x)"]
    moved = {f"{KERNELS}/gfx90a/{name}.co" for name in names}
    for path in moved:
        project.ship(path, path.encode())
    kernel = f"{KERNELS}/Kernels.so-000-gfx1100.hsaco"
    project.ship(kernel, code_object).chmod(0o755)
    shared = project.ship(f"{KERNELS}/TensileLibrary_fallback.dat", b"for all")
    shared.with_name("alias_gfx1100.hsaco").symlink_to("Kernels.so-000-gfx1100.hsaco")
    rpms = project.build(
        files="%{_libdir}/libwork.so.1\n%{_libdir}/rocblas/",
        offload=f"%kpack_offload\ntest ! -e %{{buildroot}}/{kernel}",  # out of strip's reach
    )
    manifest = f"{LIBDIR}/kpack-manifests/work.json"
    assert rpms["work"].files == {LIBRARY, f"{KERNELS}/TensileLibrary_fallback.dat", manifest}
    assert rpms["work-gfx90a"].files == {*moved, f"{LIBDIR}/kpack/work_e3-1.0-1_gfx90a.kpack"}
    assert f"/{KERNELS}/gfx90a" in set(rpms["work-gfx90a"].query("-l")) - set(
        rpms["work"].query("-l")
    )
    root = rpms["work-gfx1100"].unpack(tmp_path / "root")
    assert (root / KERNELS / "alias_gfx1100.hsaco").read_bytes() == code_object


def test_without_kpack(any_form, library, tmp_path):
    rpms = any_form.build("--without", "kpack", offload="%kpack_offload --level 3")
    assert set(rpms) == {"work"} and "gfx" not in str(rpms["work"].query("--requires"))
    assert oracle.fat_code(rpms["work"].unpack(tmp_path / "r") / LIBRARY) == oracle.fat_code(
        library
    )


def test_a_glob_that_takes_the_archives(any_form):
    any_form.fails("work would take /usr/lib64/kpack/", "%exclude", files="%{_libdir}/*")
    assert set(any_form.build(files="%{_libdir}/*\n%exclude %{_libdir}/kpack")) == SPLIT


def test_the_runtime_guard(any_form, build):
    env = {"LD_LIBRARY_PATH": str(build.runtime().parent)}
    any_form.fails("cannot load kpack archives", "kpack_runtime_requires", env=env)
    rpms = any_form.build("--define=kpack_runtime_requires rocm-hip >= 7.13", env=env)
    assert "rocm-hip >= 7.13" in rpms["work"].query("--requires")
    rpms = any_form.build("--define=kpack_runtime_requires none", env=env)
    assert "none" not in rpms["work"].query("--requires")


def test_what_is_no_longer_built_is_obsoleted(any_form):
    rpms = any_form.build("--define=kpack_obsolete_arches rdna;gfx90a")
    obsoleted = {line.removesuffix(" < 3:1.0-1") for line in rpms["work"].query("--obsoletes")}
    assert {"work-gfx803", "work-gfx110x", "work-rdna"} < obsoleted and obsoleted.isdisjoint(rpms)


@pytest.mark.parametrize("hook", ["pkgcheck", "pkgcheck_set", "pkgcheck_srpm"])
def test_another_package_check_runs_as_before(project, hook):
    project.build(f"--define=_build_{hook} echo theirs; false", mode="-ba")
    assert "theirs" in project.log.splitlines()
    strict = "--define=_nonzero_exit_pkgcheck_terminate_build 1"
    project.build(f"--define=_build_{hook} false", strict, mode="-ba", status="fail")


def test_rpmlint_finds_no_new_error(project):
    project.defines["_rpmformat"] = "4"  # Debian's rpmlint cannot read the format of rpm 6

    def errors(*flags):
        paths = [rpm.path for rpm in project.build(*flags).values()]
        report = run(
            "rpmlint",
            "-r",
            ROOT / "rpm-macros/kpack.rpmlintrc",
            *paths,
            env={"PYTHONPATH": ""},
            status=None,
        ).stdout
        assert f"{len(paths)} packages and 0 specfiles checked" in report
        return set(re.findall(r": E: (.*)", report))

    assert errors() <= errors("--without", "kpack")


def test_alone_on_an_older_rpm(tmp_path, installed, library):
    project = Project(tmp_path, installed, rpmbuild("old"), library)
    lines = ["%global kpack_arches gfx90a;gfx1100", "%{?kpack_requires}", "%{?kpack_packages}"]
    project.fails(*lines, **ALONE)
    assert set(project.build(**dict(zip(DECLARED, lines)))) == SPLIT


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"globals": "%global kpack_arches gfx90a"}, "kpack_arches gfx90a;gfx1100"),
        ({"globals": "%global kpack_arches gfx90a, gfx1100 gfx1200"}, "take gfx1200 out"),
        ({"globals": "%global kpack_arches gfx90a $(touch x)"}, "is not a GPU target"),
        ({"globals": ""}, "needs the GPU targets: add '%global kpack_arches"),
        ({"globals": "%global kpack_arches %{typo}"}, "%kpack_arches is '%{typo}', which has a"),
        ({"requires": ""}, "add %{?kpack_requires} to its preamble"),
        (
            {"requires": "", "more": TESTS.replace("%desc", "%kpack_requires\n%desc")},
            "work lacks 'Requires: (work-gfx90a",
        ),
        ({"more": TESTS, "files": "%files test\n/usr/lib64/lib*"}, "make it require work"),
        ({"packages": "", "files": "/usr/lib64/lib*\n%kpack_packages"}, "before %install"),
    ],
    ids=range(9),
)
def test_mistakes_name_their_cure(project, fields, words):
    project.fails(words, **fields)


@pytest.mark.parametrize("age", ["old", "new"])
@pytest.mark.parametrize(
    "line",
    [
        "%global kpack_arches %{later}",
        "%global kpack_arches %{?later}",
        "%global kpack_arches gfx90a %later",
        "%global kpack_groups %{later}",
        "%global kpack_obsolete_arches %{later}",
        "%global kpack_runtime_requires rocm-hip >= %{later}",
        "%global kpack_python %{later}",
        "%global kpack_python /no/such/python",
    ],
)
def test_a_spec_is_read_before_its_build_requirements_are_installed(tmp_path, installed, age, line):
    project = Project(tmp_path, installed, rpmbuild(age))
    requires = f"BuildRequires: later-macros\n{DECLARED['requires']}"
    project.build(mode="-bs", globals=f"{DECLARED['globals']}\n{line}", requires=requires)
    (source,) = rpms_in(tmp_path / "top/SRPMS").values()
    assert "later-macros" in source.query("--requires")
    assert "kpack_requires: warning: " in project.log


def test_the_build_root_inside_device_code(project, build):
    project.build()
    root = re.search(r"--macro=buildroot=(/\S+)", project.log)[1]
    bundle = forge.bundle({"gfx90a": f"x{root}/usr/include".encode(), "gfx1100": b"clean"})
    project.ship(LIBRARY, build.link([build.raw_unit(forge.ccob(bundle))], "lib"))
    project.fails("usr/lib64/libwork.so.1: its code for gfx90a contains the build root's path")


@pytest.mark.parametrize("option", ["", "-g"])
def test_generic_loose_files_come_by_the_hosts_own_relation(project, option):
    project.ship(f"{KERNELS}/TensileLibrary_gfx11-generic.dat", b"for the family")
    project.fields["globals"] = "%global kpack_arches gfx90a gfx1100 gfx11-generic"
    requires = project.build(packages=f"%kpack_packages {option}")["work"].query("--requires")
    assert "(work-gfx11-generic(x86-64) = 3:1.0-1 or kpack-skip-gfx11-generic)" in requires


@pytest.mark.parametrize("gpu", ["gfx1100", "gfx1103"])
def test_a_link_to_another_gpus_file_takes_the_group_that_the_error_names(project, gpu):
    """gfx1100 has a package of its own, and gfx1103 has nothing but the link."""
    table = project.ship(f"{KERNELS}/TensileLibrary_gfx90a.dat", b"shared")
    table.with_name(f"TensileLibrary_{gpu}.dat").symlink_to(table.name)
    project.fails("put both in one package")
    group = re.search(r"%global kpack_groups NAME(=\S+)", project.log)[1]
    lines = f"%global kpack_arches gfx90a gfx1100 {gpu}\n%global kpack_groups both{group}"
    requires = project.build(globals=lines)["work"].query("--requires")
    assert f"(work-both(x86-64) = 3:1.0-1 or kpack-skip-{gpu})" in requires


def test_an_undeclared_processor_that_no_selection_knows(project, build):
    project.ship(LIBRARY, build.link([build.raw_unit(forge.sample(1, "gfx90a", "gfx1399"))], "lib"))
    project.defines["kpack_undeclared"] = "all"
    project.fails("add gfx1399 to %kpack_arches", globals="%global kpack_arches gfx90a")
    assert "work-gfx1399" in project.build(globals="%global kpack_arches gfx90a gfx1399")


def test_kpack_python(project):
    missing = f"{DECLARED['globals']}\n%global kpack_python /no/such/python"
    assert not project.build(status="fail", globals=missing)
    assert "warning: cannot run /no/such/python" in project.log
    assert set(project.build(f"--define=kpack_python {sys.executable}")) == SPLIT
