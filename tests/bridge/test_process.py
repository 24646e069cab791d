"""The bridge as a guest in somebody's process."""

import itertools
import re
import shutil
from collections import Counter

import pytest

from tests.support import forge, hip, oracle
from tests.support.tools import kpack

MAPS = "show=/proc/self/maps"
LIST = {"MOCK_LIST": "1"}
BINDINGS = {"lazy": ["-Wl,-z,lazy"], "now": ["-Wl,-z,now,-z,relro"], "no-plt": ["-fno-plt"]}


def shown(done):
    """The lines of each `show` step."""
    parts = done.stdout.split("--\n")[:-1]
    return [[line for line in part.splitlines() if not line.startswith("load")] for part in parts]


def protections(maps, name):
    return [line.split()[:2] for line in maps if line.endswith(name)]


@pytest.mark.parametrize("binding", BINDINGS)
def test_any_kind_of_import_is_hooked(rig, site, binding):
    runtime = rig.mock(True, *BINDINGS[binding])
    site.mark(None, *BINDINGS[binding])
    site.install("gfx90a")
    steps = f"open={site.library}", "use", "close"
    done = rig.drive(runtime, "gfx90a", *steps, sanitizer="address", env={"KPACK_DEBUG": "1"})
    assert done.lines == site.loads("gfx90a")
    assert "HSA are watched" in done.errors[0] and "released" in done.errors[-1]


def test_protections_signals_and_files_are_left_as_they_were(rig, site, scheme):
    runtime = rig.mock(True, *BINDINGS["now"])
    site.mark(None, *BINDINGS["now"])
    site.install("gfx90a", scheme=scheme)
    look = MAPS, "show=/proc/self/status", "files"
    steps = f"open={runtime.library}", *look, f"open={site.library}", "use", *look
    done = rig.drive(runtime, "gfx90a", *steps)
    before, _, after, _ = shown(done)
    assert protections(before, "libamdhip64.so.7") == protections(after, "libamdhip64.so.7") != []
    assert [mode for _, mode in protections(after, "libwork.so.1")][-2:] == ["r--p", "rw-p"]
    for pattern in (r"SigCgt:.*", r"SigBlk:.*", r"SigIgn:.*", r"files \d+", r"Threads:.*"):
        first, second = re.findall(pattern, done.stdout)
        assert first == second


def test_unloading_gives_back_every_mapping_at_once(site, scheme, hsa):
    site.install("gfx90a", scheme=scheme)
    cycle = f"open={site.library}", "use", "close"
    done = site.run("gfx90a", *cycle, MAPS, *cycle * 5, MAPS, hsa=hsa, sanitizer=None)
    first, last = ([line for line in maps if "[heap]" not in line] for maps in shown(done))
    assert first == last and not [line for line in first if str(site.tree) in line]


@pytest.mark.parametrize("flags", [(), ("-DFORGETFUL",)], ids=["tidy", "never-unregistered"])
def test_another_library_at_the_same_address_gets_its_own_code(site, other_site, hsa, flags):
    steps = []
    for each in (site, other_site):
        each.mark(None, *flags)
        each.install("gfx90a")
        steps += [f"open={each.library}", "use", "close"]
    done = site.run("gfx90a", *steps * 2, hsa=hsa)
    assert done.lines == (site.loads("gfx90a") + other_site.loads("gfx90a")) * 2


@pytest.mark.parametrize("flags", [(), ("-DFORGETFUL",)], ids=["tidy", "never-unregistered"])
def test_hip_starts_after_the_library_has_gone(rig, site, other_site, flags):
    site.mark(None, *flags)
    site.install("gfx90a")
    other_site.install("gfx90a")
    steps = f"open={rig.mock().library}", f"open={site.library}", "close", "start"
    done = site.run("gfx90a", *steps, f"open={other_site.library}", "use")
    assert (done.lines, done.errors) == (other_site.loads("gfx90a"), [])


def test_hip_has_started_before_the_bridge_is_loaded(rig, site):
    site.install("gfx90a")
    site.install("gfx1100").write_bytes(b"never opened")
    done = site.run("gfx90a", f"open={rig.mock().library}", "start", f"open={site.library}", "use")
    assert (done.lines, done.errors) == (site.loads("gfx90a"), [])


def test_gpus_that_were_listed_while_hsa_was_starting_are_listed_again(rig, site):
    site.install("gfx90a")
    site.install("gfx1100")
    steps = f"open={rig.mock_comgr()}", f"open={site.library}", "use"
    done = site.run_with_fault("gfx90a,gfx1100", *steps, PARTIAL_GPUS="1")
    assert done.lines == site.loads("gfx90a") + site.loads("gfx1100")


@pytest.mark.parametrize("before", [(), ("start",)], ids=["before-start", "after-start"])
def test_a_child_carries_on(site, scheme, before):
    site.install("gfx90a", scheme=scheme)
    opening = f"open={site.library}"
    done = site.run("gfx90a", opening, *before, "fork", "use", "close", opening, "use")
    assert done.lines == site.loads("gfx90a") * 2


def test_a_fork_while_another_thread_reads_archives(site, other_site):
    site.install("gfx90a")
    steps = f"open={site.library}", "start=aside", f"forks={other_site.library}", "use"
    assert site.run_with_fault("gfx90a", *steps, SLOW_READS="1").lines == site.loads("gfx90a")


def test_a_signal_handler_that_exits_while_archives_are_read(site):
    site.install("gfx90a")
    assert not site.run_with_fault("gfx90a", EXIT_IN_READ="1", status=7).output


def test_a_library_is_loaded_while_another_thread_reads_archives(site, other_site):
    site.install("gfx90a")
    other_site.install("gfx90a")
    steps = f"open={site.library}", "start=aside", "run=sleep 0.05", f"open={other_site.library}"
    done = site.run_with_fault("gfx90a", *steps, "use", SLOW_READS="1")
    assert done.lines == site.loads("gfx90a") + other_site.loads("gfx90a")


@pytest.mark.parametrize("sanitizer", ["thread", "address"])
def test_many_threads_load_use_and_unload(rig, site, other_site, hsa, sanitizer, tmp_path):
    site.install("gfx90a", scheme="none")
    other_site.install("gfx90a")
    trees = [
        shutil.copytree(s.tree, tmp_path / str(n)) for n, s in enumerate([site, other_site] * 3)
    ]
    steps = [f"open={rig.mock(hsa).library}", *(f"thread={tree / hip.LIBRARY}" for tree in trees)]
    done = site.run("gfx90a", *steps, hsa=hsa, sanitizer=sanitizer)
    assert Counter(done.lines) == dict.fromkeys(
        site.loads("gfx90a") + other_site.loads("gfx90a"), 30
    )
    assert not done.errors


def test_where_the_runtime_cannot_be_hooked_everything_is_loaded_at_once(rig, site):
    site.mark(None, *BINDINGS["now"])
    site.install("gfx90a")
    env = {"LD_PRELOAD": str(rig.faults()), "FAIL_MPROTECT": "1", "KPACK_DEBUG": "1"}
    steps = f"open={site.library}", "use", "close"
    done = rig.drive(rig.mock(True, *BINDINGS["now"]), "gfx90a", *steps, env=env)
    assert done.lines == site.loads("gfx90a")
    assert "loaded at once" in done.stderr and "will stay in memory" in done.stderr


def test_any_allocation_may_fail(site, scheme, hsa):
    site.install("gfx90a", scheme=scheme)
    for number in itertools.count(1):
        done = site.run_with_fault("gfx90a", hsa=hsa, FAIL_ALLOCATION=str(number))
        if "injected" not in done.lines:
            break
        done.lines.remove("injected")
        assert len(done.lines) == 2
        for line, good in zip(done.lines, site.loads("gfx90a")):
            assert line == good or (line.startswith("error") and "memory" in done.stderr)
    assert number > 10


def test_a_limit_on_address_space_is_respected(site):
    site.install("gfx90a")
    client = site.rig.link("client", *site.rig.client_objects())
    steps = f"--as={64 << 20}", client, f"open={site.library}", "use"
    assert site.run("gfx90a", *steps, sanitizer=None, program="prlimit").lines == site.loads(
        "gfx90a"
    )


@pytest.mark.parametrize(
    "sign", ["linked", "librocm_kpack", "kpack_load_code_object", "ROCM_KPACK_PATH"]
)
def test_a_runtime_with_its_own_loader_gets_the_wrapper_unchanged(rig, site, build, sign):
    if sign == "linked":
        loader = rig.mock(False, soname="librocm_kpack.so.0").library
        flags = ["-Wl,--no-as-needed", loader, f"-Wl,-rpath,{loader.parent}"]
    else:
        flags = [build.compile(f'const char *sign = "{sign}";\n')]
    site.install("gfx90a").write_bytes(b"never opened")
    done = rig.drive(rig.mock(True, *flags), "gfx90a", f"open={site.library}", "start", env=LIST)
    assert (done.lines, done.errors) == (["wrapper HIPK 0 mock", "wrapper HIPK 1 mock"], [])


@pytest.mark.parametrize(("symbols", "wrapper"), [("6.4", "FPIH"), ("6.5", "HIPK")])
def test_the_symbols_of_hip_7_0_say_6_5(rig, site, build, symbols, wrapper):
    """Only from HIP 7 on does the bridge look for a loader, so that shows what it took it for."""
    runtime = rig.mock(
        True, build.compile('const char *sign = "librocm_kpack";\n'), version=symbols
    )
    done = rig.drive(runtime, "gfx90a", f"open={site.library}", env=LIST)
    assert done.lines[0] == f"wrapper {wrapper} 0 mock"


def test_a_fat_wrapper_is_passed_through(rig, build):
    bundle = forge.sample("fat", "gfx90a")
    unit = rig.forged_unit(bundle)
    redirect = build.compile(
        "void *hipkpack_register(void *);\n"
        "void *__wrap___hipRegisterFatBinary(void *wrapper) { return hipkpack_register(wrapper); }"
    )
    flags = "-shared", "-Wl,--wrap=__hipRegisterFatBinary"
    library = rig.fat([unit, redirect, rig.bridge()], rig.mock(), flags)
    done = rig.drive(rig.mock(), "gfx90a", f"open={library}", "use", "close", sanitizer="address")
    assert done.lines == [hip.logged("gfx90a", oracle.unbundle(bundle)["gfx90a"])]


@pytest.mark.parametrize(
    ("first", "second", "bound"),
    [("open", "open", "own"), ("global", "open", "mock"), ("global", "deep", "own")],
)
def test_the_runtime_is_the_one_that_the_other_imports_use(
    rig, site, other_site, first, second, bound
):
    own = rig.mock(False, name="own", soname="libamdhip64.so.6")
    other_site.mark(None, f"-Wl,-rpath,{own.library.parent}", runtime=own)
    steps = f"{first}={site.library}", f"{second}={other_site.library}", "close", "close"
    done = site.run("", *steps, hsa=False, sanitizer=None, env={**LIST, "KPACK_DEBUG": "1"})
    names = [line.split()[-1] for line in done.lines if line.startswith("wrapper FPIH")]
    assert names == ["mock", "mock", bound, bound]
    assert done.stderr.count("released") == 2


def test_a_library_that_leans_on_its_parent_for_the_runtime(rig, site, build):
    nothing = hip.Runtime(build.compile("int nothing;\n"))
    site.mark(runtime=nothing)
    site.install("gfx90a")
    parent = rig.link(
        "parent.so", "-shared", "-Wl,--no-as-needed", site.library, rig.mock().library
    )
    assert site.run("gfx90a", f"open={parent}", "use", sanitizer=None).lines == site.loads("gfx90a")


@pytest.mark.parametrize("hashes", ["gnu", "sysv"])
def test_a_runtime_that_is_an_indirect_dependency(rig, site, other_site, build, hashes):
    own = rig.mock(False, f"-Wl,--hash-style={hashes}", name="own", soname="libamdhip64.so.6")
    needs = "-shared", "-Wl,--no-as-needed"
    between = rig.link("between.so", *needs, own.library, f"-Wl,-rpath,{own.library.parent}")
    nothing = hip.Runtime(build.compile("int nothing;\n"))
    other_site.mark(None, *needs, between, "-Wl,-z,lazy", runtime=nothing)
    steps = f"open={site.library}", f"open={other_site.library}"
    done = site.run("", *steps, hsa=False, sanitizer=None, env=LIST)
    names = [line.split()[-1] for line in done.lines if line.startswith("wrapper FPIH")]
    assert names == ["mock", "mock", "own", "own"]


def test_constructors_in_a_cycle_keep_their_order(rig, build, tmp_path):
    def library(name, *inputs):
        """It says when its last constructor has run, which is after any registration."""
        source = f"""int puts(const char *);
            __attribute__((constructor)) static void tell(void) {{ puts("{name}"); }}"""
        flags = "-shared", "-Wl,--no-as-needed", f"-Wl,-soname,{name}", "-Wl,-rpath,$ORIGIN"
        return rig.link(name, *flags, *inputs, build.compile(source))

    def order(tree, first):
        root = shutil.copy(library("libroot.so", first), tree)
        return rig.drive(rig.mock(), "gfx90a", f"open={root}").lines

    unit = rig.forged_unit(forge.sample("cycle", "gfx90a"))
    other = library("libother.so", library("libwork.so"))
    work = library("libwork.so", unit, rig.mock().library, other)
    for tree in (tmp_path / "fat", tmp_path / "split"):
        tree.mkdir()
        for file in (work, other):
            shutil.copy(file, tree)
    kpack("offload", tmp_path / "split", "--name", "pkg", "--bridge")
    for first in (work, other):
        assert order(tmp_path / "split", first) == order(tmp_path / "fat", first) != []
