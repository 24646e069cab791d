"""Which code each GPU gets, and where the bridge looks for it."""

import json
import os
import shutil

import msgpack
import pytest

from tests.support import forge, hip, oracle
from tests.support.tools import ROOT

CHOICES = json.loads((ROOT / "test_assets/vectors/choices.json").read_text())


def outcome(done, gpus):
    """GPU -> the line for each of its wrappers, or None where HIP gave an error."""
    count = len(done.lines) // len(gpus)
    lines = [None if line.startswith("error") else line for line in done.lines]
    return {gpu: lines[number * count :][:count] for number, gpu in enumerate(gpus)}


@pytest.mark.parametrize("case", CHOICES, ids=lambda case: case["code"][0])
def test_the_shared_vectors(site, case, hsa):
    for processor in {target.partition(":")[0] for target in case["code"]}:
        site.install(*(t for t in case["code"] if t.partition(":")[0] == processor))
    gets = case["gets"]
    wanted = {gpu: site.loads(gpu, got) if got else [None, None] for gpu, got in gets.items()}
    # Where the GPUs are not known, one with the wrong features fails the rest, as in a fat binary.
    served = [gpu for gpu in gets if gets[gpu]]
    for gpus in [list(gets)] if hsa else [served, *([gpu] for gpu in gets if not gets[gpu])]:
        assert outcome(site.run(",".join(gpus), hsa=hsa), gpus) == {g: wanted[g] for g in gpus}


def test_wrappers_with_different_targets_get_what_the_fat_library_gave(rig, scheme, tmp_path):
    mixes = [
        ("gfx90a", "gfx1100", "gfx9-generic"),
        ("gfx90a:xnack-", "gfx11-generic", "gfx906:sramecc+"),
        ("gfx90a:sramecc+", "gfx90a:xnack+", "gfx1399", "gfx9-generic:xnack-"),
    ]
    bundles = [forge.sample(seed, *mix, size=200) for seed, mix in enumerate(mixes)]
    unit = rig.forged_unit(*bundles)
    library = rig.split(tmp_path, [unit], rig.mock(), "--compression", scheme)
    for first in range(0, len(oracle.GPUS), 30):
        gpus = oracle.GPUS[first:][:30]
        done = rig.drive(rig.mock(), ",".join(gpus), f"open={library}", "use", sanitizer="address")
        for gpu, lines in outcome(done, gpus).items():
            best = [oracle.best(oracle.unbundle(bundle), gpu) for bundle in bundles]
            assert lines == [code and hip.logged(gpu, code) for code in best]


def test_hsa_can_name_the_generic_of_a_new_processor(site):
    site.install("gfx14-generic")
    assert site.run("gfx1400/gfx14-generic").lines == site.loads("gfx1400", "gfx14-generic")


def test_only_the_archives_of_the_gpus_present_are_read(site):
    used = site.install("gfx90a")
    site.install("gfx1100").write_bytes(b"damaged")
    said = site.run("gfx90a", env={"KPACK_DEBUG": "1"}).stderr
    assert f"{hip.LIBRARY}#1 on gfx90a: chose gfx90a from {used}" in said
    assert "damaged" not in said


def test_too_many_kinds_of_gpu_fall_back_to_every_archive(site):
    gpus = [f"gfx{number}" for number in range(2000, 2033)]
    for gpu in gpus:
        site.install(gpu)
    assert site.run(",".join(gpus)).lines == [line for gpu in gpus for line in site.loads(gpu)]


def test_a_table_never_passes_its_limit(site):
    for number in range(2000, 2040):
        site.install(f"gfx{number}", f"gfx{number}:xnack+")
    done = site.run("gfx2000:xnack+", hsa=False, env={"MOCK_LIST": "1"})
    listed = {line.split()[1] for line in done.lines if line.startswith("entry gfx20")}
    assert 60 < len(listed) < 80
    assert all({name[:7], f"{name[:7]}:xnack+"} <= listed for name in listed)
    assert done.lines[-2:] == site.loads("gfx2000:xnack+")
    (line,) = done.errors
    assert "more code is installed than one bundle can list" in line


def test_many_wrappers(site, scheme):
    code = [{"gfx90a": forge.payload(index, 20)} for index in range(300)]
    site.mark(wrappers=300)
    site.install("gfx90a").write_bytes(hip.archive(code, scheme))
    assert site.run("gfx90a").lines == [hip.logged("gfx90a", row["gfx90a"]) for row in code]


@pytest.mark.parametrize(
    ("search", "place"),
    [
        ("{tree}/abs/pkg_@GFXARCH@.kpack", "abs/pkg_gfx90a.kpack"),
        ("../all.kpack", "all.kpack"),
        ("@GFXARCH@/code.kpack", "lib/gfx90a/code.kpack"),
        ("[a]*_@GFXARCH@", "lib/[a]*_gfx90a:xnack-"),
        ("@GFXARCH@-@GFXARCH@", "lib/gfx90a-@GFXARCH@"),
    ],
)
def test_kinds_of_search_path(site, hsa, search, place):
    site.mark(kpack_search_paths=["x" * 5000, "no/@GFXARCH@", search.format(tree=site.tree)])
    site.install("gfx90a", path=place)
    assert site.run("gfx90a:xnack-", hsa=hsa).lines == site.loads("gfx90a:xnack-", "gfx90a")


def test_the_first_path_that_has_the_archive_wins(site, other_site, hsa):
    site.mark(kpack_search_paths=[hip.SEARCH_PATH, f"{other_site.tree}/.kpack/pkg_@GFXARCH@.kpack"])
    site.install("gfx90a")
    other_site.install("gfx90a:xnack-")
    other_site.install("gfx1100")
    wanted = site.loads("gfx90a:xnack-", "gfx90a") + other_site.loads("gfx1100")
    assert site.run("gfx90a:xnack-,gfx1100", hsa=hsa).lines == wanted


@pytest.mark.parametrize("scheme", ["zstd-per-kernel", "none"])
def test_another_tools_archive(site, scheme, hsa):
    toc = {f"{hip.LIBRARY}#{n}": {"gfx1100": site.code("gfx1100", n)} for n in (0, 1)}
    decoys = {key: {"gfx1100": b"decoy"} for key in (hip.LIBRARY, f"{hip.LIBRARY}.2#0")}
    site.install("gfx1100").write_bytes(forge.archive({**decoys, **toc}, scheme))
    done = site.run("gfx1100", hsa=hsa)
    assert (done.lines, done.errors) == (site.loads("gfx1100"), [])


def test_unknown_keys_of_every_type_are_ignored(site):
    values = [None, True, -1, -99, -1 << 40, 1 << 63, 0.5, "x" * 300, b"y" * 300, list(range(20))]
    values += [msgpack.ExtType(1, bytes(size)) for size in (1, 2, 3, 4, 8, 16, 300)]
    unknown = {7: values, (1, 2): 3, b"toc": 0, "deep": {n: {"kernel_name": n} for n in range(20)}}
    usual = {"kernel_name": hip.LIBRARY, "kpack_search_paths": [hip.SEARCH_PATH]}
    site.mark(msgpack.packb({**unknown, **usual, "last": 1.5}, use_single_float=True))
    forge.edit_toc(site.install("gfx90a"), lambda table: table.update(unknown))
    done = site.run("gfx90a")
    assert (done.lines, done.errors) == (site.loads("gfx90a"), [])


def test_hard_links_symlinks_and_a_moved_tree(rig, tmp_path):
    bundle = forge.sample("links", "gfx90a")
    paths = ["usr/lib/libwork.so.1", "opt/a/b/c/libwork.so.1"]
    rig.split(tmp_path / "old", [rig.forged_unit(bundle)], rig.mock(), paths=paths)
    tree = (tmp_path / "old").rename(tmp_path / "new")
    (tmp_path / "link.so").symlink_to(tree / paths[1])
    wanted = [hip.logged("gfx90a", oracle.unbundle(bundle)["gfx90a"])]
    for path in (*(tree / path for path in paths), tmp_path / "link.so"):
        assert rig.drive(rig.mock(), "gfx90a", f"open={path}", "use").lines == wanted


def test_a_relative_name_survives_a_change_of_folder(site, other_site, tmp_path):
    site.install("gfx90a")
    other_site.install("gfx90a")
    tree = shutil.copytree(site.tree, tmp_path / "odd \n name")
    steps = f"open={hip.LIBRARY}", f"chdir={other_site.tree}", "use"
    assert site.run("gfx90a", *steps, cwd=tree).lines == site.loads("gfx90a")


def test_a_constructor_that_changes_folder_first(site, other_site, build):
    site.install("gfx90a")
    other_site.install("gfx90a")
    early = f"""int chdir(const char *);
        __attribute__((constructor(101))) void leave(void) {{ chdir("{other_site.tree}"); }}"""
    site.mark(None, build.compile(early))
    done = site.run("gfx90a", f"open={hip.LIBRARY}", "use", cwd=site.tree)
    assert done.lines == site.loads("gfx90a")


@pytest.mark.parametrize("kind", ["-pie", "-no-pie"])
def test_a_program_however_it_is_started(rig, kind, tmp_path):
    bundle = forge.sample("program", "gfx90a")
    flags = [kind, *rig.client_objects()]
    program = rig.split(tmp_path, [rig.forged_unit(bundle)], rig.mock(), flags=flags, paths=["a/b"])
    wanted = [hip.logged("gfx90a", oracle.unbundle(bundle)["gfx90a"])]
    assert rig.drive(rig.mock(), "gfx90a", "chdir=/", "use", program=program).lines == wanted
    by_hand = {"program": "/lib64/ld-linux-x86-64.so.2", "cwd": tmp_path}
    steps = os.path.relpath(program, tmp_path), "chdir=/", "use"
    assert rig.drive(rig.mock(), "gfx90a", *steps, **by_hand).lines == wanted


@pytest.mark.parametrize("variable", ["ROCM_KPACK_PATH", "ROCM_KPACK_PATH_PREFIX"])
def test_amds_variables_list_files(site, other_site, hsa, variable):
    site.build_for("gfx90a", "gfx1100", "gfx906")
    site.install("gfx90a", digest="older")  # the variable's archive answers for gfx90a
    site.install("gfx1100")
    foreign = other_site.install("gfx1100", name="lib/libother.so")
    paths = f":/no/such.kpack:{foreign}:{other_site.install('gfx90a').relative_to(other_site.tree)}"
    steps = f"open={site.library}", "chdir=/", "use=0", "use=1"
    options = {"hsa": hsa, "env": {variable: paths}, "cwd": other_site.tree}
    done = site.run("gfx90a,gfx1100", *steps, **options)
    assert done.lines[:2] == other_site.loads("gfx90a")
    if variable == "ROCM_KPACK_PATH_PREFIX":
        assert (done.lines[2:], done.errors) == (site.loads("gfx1100"), [])
    else:
        words = "for gfx1100, ROCM_KPACK_PATH is set, and lists no usable archive for gfx1100"
        assert (done.lines[2:], done.errors) == (site.fails(1), site.says_at_use(words) * hsa)


def test_an_archive_that_a_variable_names_is_checked_too(site, other_site):
    site.build_for("gfx90a")
    site.install("gfx90a")
    stale = other_site.install("gfx90a", digest="newer")
    pattern = str(stale).replace("gfx90a.", "@GFXARCH@.")
    done = site.run("gfx90a", env={"ROCM_KPACK_PATH": ":", "ROCM_KPACK_PATH_PREFIX": pattern})
    assert done.lines == site.loads("gfx90a")
    (line,) = done.errors
    assert line.endswith(f"{stale}: it is from another build")
