"""Our own packages and tarball, and the examples, away from the checkout."""

import json
import re
import sys

import pytest

from kpack_pkg import __version__
from kpack_pkg.cli.main import VERBS
from tests.support import hip, oracle
from tests.support.debian import LIBDIR, Deb
from tests.support.installation import copy_project, manual_pages
from tests.support.rpm import Project, Rpm, rpmbuild
from tests.support.tools import ROOT, contents, kpack, run, which

pytestmark = pytest.mark.slow

SYSTEM = {"PATH": "/usr/bin:/bin", "PYTHONPATH": ""}
EXAMPLE = ROOT / "examples/librocrand"


def test_our_debs_pass_lintian_and_build_the_example(tmp_path):
    source = copy_project(tmp_path / "kpack-pkg")
    log = run("dpkg-buildpackage", "-us", "-uc", cwd=source, env=SYSTEM).stdout
    assert "self-test: both GPUs get the same code" in log
    assert "test_assets/cuda/" not in run("tar", "tf", *tmp_path.glob("*.tar.xz")).stdout
    (changes,) = tmp_path.glob("*.changes")
    placeholder = "--suppress-tags=bogus-mail-host,bogus-mail-host-in-debian-changelog"
    run("lintian", "--allow-root", "--fail-on=error,warning", placeholder, changes, env=SYSTEM)

    debs = {path.name.split("_")[0]: Deb(path) for path in tmp_path.glob("*.deb")}
    assert debs["dh-kpack"].field("Provides") == "dh-sequence-kpack"
    assert debs["dh-kpack"].field("Version") == __version__
    depends = debs["python3-kpack-pkg"].field("Depends")
    assert all(f"python3-{n}" in depends for n in ("debian", "msgpack", "pyelftools", "zstandard"))
    root = tmp_path / "root"
    for deb in debs.values():
        deb.unpack(root)
    manual = root / "usr/share/doc/python3-kpack-pkg"
    assert all((manual / page.relative_to(ROOT)).exists() for page in manual_pages())
    for command in (root / "usr/bin").iterdir():
        assert (root / f"usr/share/man/man1/{command.name}.1.gz").exists()
    assert "--drop-spirv" in (root / "usr/share/bash-completion/completions/kpack-pkg").read_text()

    bridge = debs["libhipkpack1"]
    assert bridge.field("Multi-Arch") == "same" and "libhipkpack1" in debs["dh-kpack"].field(
        "Depends"
    )
    assert set(re.findall(r"lib\w+", bridge.field("Depends"))) == {"libc6", "libzstd1"}
    assert "BIND_NOW" in run("readelf", "-d", root / LIBDIR / "libhipkpack.so.1").stdout

    # The autopkgtest needs only this link of libamdhip64-dev.
    (tmp_path / "libamdhip64.so").symlink_to(hip.real_runtime().library)
    env = {
        "LIBRARY_PATH": str(tmp_path),
        "PATH": f"{root}/usr/bin:/usr/bin:/bin",
        "LD_LIBRARY_PATH": f"{root}/{LIBDIR}",
        "PERL5LIB": f"{root}/usr/share/perl5",
        "PYTHONPATH": f"{root}/usr/lib/python3/dist-packages",
        "AUTOPKGTEST_TMP": str(tmp_path / "autopkgtest"),
    }
    run(source / "debian/tests/split-a-library", cwd=source, env=env)
    demo = root / "usr/share/doc/dh-kpack/examples/librocrand/demo"
    said = run(demo, tmp_path / "demo", cwd=tmp_path, env=env).stdout
    sizes = {label: float(mb) for label, mb in re.findall(r"^(.+?) +\S+ MB +(\S+) MB$", said, re.M)}
    assert (
        sizes["split, only gfx90a"] < sizes["split, every GPU"] < sizes["fat, as Debian ships it"]
    )
    upstream, unpacked = tmp_path / "demo/source/upstream", tmp_path / "demo/unpacked"
    for path in tmp_path.glob("demo/*.deb"):
        Deb(path).unpack(unpacked)
    (fat,) = upstream.glob("usr/lib/*/librocrand.so.*.*")
    oracle.assert_same_code(
        fat,
        str(fat.relative_to(upstream)),
        unpacked,
        gpus=["gfx90a:sramecc+:xnack-", "gfx90a:xnack+", "gfx1030"],
    )
    split = [*tmp_path.glob("demo/librocrand1_*.deb"), *tmp_path.glob("demo/*-gfx1030*.deb")]
    words = [ROOT / "scripts/show-bridge", "gfx1030", *upstream.glob("*.deb"), *split]
    assert "They are the same" in run(*words, env=env, cwd=tmp_path).stdout


def test_the_shard_example_gives_each_gpu_its_own_builders_code(tmp_path, installed, rig):
    env = {**installed, "LD_LIBRARY_PATH": str(rig.bridge().parent), "CLANG": which("clang")}
    said = run(ROOT / "examples/shards/demo", tmp_path / "demo", env=env).stdout
    assert said.count("ok: 1 offloaded binary, 2 wrappers, 6 code objects in 3 archives") == 2
    path = "usr/lib/sharded/libsharded.so"
    gpus = {"gfx900": "gfx900:xnack-", "gfx90a": "gfx90a:sramecc+:xnack-", "gfx1030": "gfx1030"}
    expected = [
        hip.logged(gpu, objects[processor])
        for processor, gpu in gpus.items()
        for objects in oracle.fat_code(tmp_path / "demo/source" / processor / path)
    ]
    for kind, pattern in ((Deb, "*.deb"), (Rpm, "rpm/RPMS/*/*.rpm")):
        root = tmp_path / kind.__name__
        for file in (tmp_path / "demo").glob(pattern):
            kind(file).unpack(root)
        done = rig.drive(hip.real_runtime(), ",".join(gpus.values()), f"open={root / path}", "use")
        assert sorted(done.lines) == sorted(expected)


def test_the_example_spec(tmp_path, installed, rig):
    run(EXAMPLE / "fetch", tmp_path / "upstream")
    (report,) = json.loads(kpack("scan", "--kernels", "--json", tmp_path / "upstream").stdout)[
        "files"
    ]
    assert any("generate" in kernel["name"] for kernel in report["kernels"])
    targets = {found["target"] for found in report["objects"] if found["target"]}
    project = Project(tmp_path, installed, rpmbuild("system"))
    project.defines.update(_sourcedir=tmp_path, kpack_arches=" ".join(targets))
    rpms = project.build(
        spec=EXAMPLE / "rocrand.spec", env={"LD_LIBRARY_PATH": str(rig.bridge().parent)}
    )
    assert any("libhipkpack.so" in line for line in rpms["rocrand"].query("--requires"))
    assert {f"rocrand-{target.split(':')[0]}" for target in targets} < set(rpms)
    for rpm in rpms.values():
        rpm.unpack(tmp_path / "root")
    assert "ok: 1 offloaded" in kpack("verify", tmp_path / "root").stdout


def test_our_rpms_are_checked_and_may_do_without_packaged_modules(own_rpms):
    def modules_required(*options):
        query = ["rpmspec", "--query", *options, ROOT / "rpm-macros/kpack-pkg.spec"]
        return re.findall(r"dist\((\w+)\)", run(*query).stdout)

    required = re.findall(r"dist\((\w+)\)", str(own_rpms["kpack-pkg"].query("--requires")))
    assert required == modules_required("--buildrequires") == ["msgpack", "pyelftools", "zstandard"]
    for relation in ("--requires", "--buildrequires"):
        assert modules_required(relation, "--with=pip_modules") == []


def test_the_self_test_fails_with_a_bridge_that_gives_no_code(build):
    command = [ROOT / "scripts/self-test", sys.executable, ROOT, build.passing_bridge().parent]
    said = run(*command, status="fail").stdout
    assert "ok: 1 offloaded binary" in said and "self-test: both" not in said


def test_the_release_tarball_passes_its_tests_without_what_only_nvcc_builds(tmp_path):
    source = copy_project(tmp_path / "checkout")
    run("make", "dist", cwd=source)
    run("tar", "xf", source / f"dist/kpack-pkg-{__version__}.tar.gz", cwd=tmp_path)
    unpacked = tmp_path / f"kpack-pkg-{__version__}"
    assert contents(unpacked).keys() == {
        path for path in contents(source) if not path.startswith(("dist", "test_assets/cuda"))
    }

    # As a distribution would run them: with its own Python and versions of our dependencies.
    readers = [
        path for path in unpacked.glob("tests/*/**/test_*.py") if "CUDA_F" in path.read_text()
    ]
    command = ["python3", "-m", "pytest", "-q", "-m", "not slow", *readers, "tests/formats"]
    summary = run(*command, cwd=unpacked, env=SYSTEM).stdout.splitlines()[-1]
    assert re.search(r"\d+ passed, \d+ skipped", summary)


@pytest.mark.parametrize("verb", VERBS)
def test_the_man_page_has_every_option(verb):
    manual = (ROOT / "docs/kpack-pkg.pod").read_text()
    options = set(re.findall(r"--[a-z-]+", kpack(verb, "--help").stdout)) - {"--help"}
    assert options and all(f"B<{option}>" in manual for option in options)
