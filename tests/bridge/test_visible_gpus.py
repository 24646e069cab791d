"""The bridge, `gpus` and `doctor` see the GPUs that the real HSA and HIP show to a program."""

import json
import re
import shutil
import struct
from pathlib import Path

import pytest

from kpack_pkg.base.errors import KpackError
from kpack_pkg.base.reporter import Reporter
from kpack_pkg.commands.doctor.gpus_to_check import find_runtime, inspect_runtime
from kpack_pkg.elf.libraries import Links
from kpack_pkg.gpu.table import processor_of_device
from kpack_pkg.gpu.topology import visible_gpus
from kpack_pkg.hip.runtime import Runtimes
from test_assets.builder import SOURCES
from tests.support import topologies
from tests.support.hip import V4
from tests.support.tools import kpack
from tests.support.topologies import THREE_GPUS, VISIBLE, env_of, seen_in

topology, stand_in = topologies.topology, topologies.stand_in
HSA, HIP, OVERRIDE = "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION"
FOUR_GPUS = "gfx90a,gfx906:sramecc-,gfx1030,gfx900"
# Most of these come out differently on some runtimes.
MACHINES = [
    ("gfx902:device=1638,gfx000:device=73bf", {}),
    *((f"{gpu},gfx1030", {}) for gpu in ("gfx1153", "gfx1152", "gfx940", "gfx1399")),
    *((f"{gpu},gfx1030", {HIP: "0"}) for gpu in ("gfx1153", "gfx1152", "gfx1100")),
    ("gfx1399,gfx1030", {HSA: "1"}),
    ("gfx1399,gfx900,gfx1030", {HSA: "0,2,1", HIP: "1"}),
    ("gfx1399,gfx1030", {OVERRIDE: " +010. 3.00"}),
    ("gfx1399,gfx1030", {f"{OVERRIDE}_2": "9.0.0"}),
    ("gfx900,gfx1030", {f"{OVERRIDE}_1": "13.9.9"}),
    ("gfx900,gfx1030", {f"{OVERRIDE}_1": "x", HSA: "1"}),
    ("gfx900,gfx1031", {OVERRIDE: "10.3.0", f"{OVERRIDE}_1": "0.0.0"}),
    ("gfx900", {OVERRIDE: "10.3.0 "}),
    ("gfx900:denied,gfx1031,gfx908", {f"{OVERRIDE}_1": "10.3.0", HSA: "0"}),
    ("gfx803:doorbells=1,gfx1030", {HSA: "1"}),
    ("gfx900:uuid=0,gfx1030", {HIP: "GPU-XX"}),
    ("gfx900:uuid=0,gfx1030", {HSA: "GPU-XX"}),
    (FOUR_GPUS, {"HSA_XNACK": "1", "HSA_ENABLE_SRAMECC": "1"}),
    (f"{FOUR_GPUS}:xnack+", {"HSA_XNACK": "0", "HSA_ENABLE_SRAMECC": "0"}),
]


def list_gpus(rig, runtime, gpus, env):
    """The node and the target of each GPU that the runtime shows. One that crashes shows none."""
    program = rig.link("list_gpus", SOURCES / "list_gpus.c")
    done = rig.drive(runtime, gpus, runtime.library, program=program, env=env, status=None)
    assert done.returncode != 2, done.output
    return [(int(node), target) for node, target in map(str.split, done.lines)]


def libraries_of(runtime, monkeypatch):
    """The runtime's libraries, and its version, as `doctor` finds them."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(runtime.library.parent))
    runtimes, links = Runtimes(["/"]), Links((runtime.library.name,), (), (), machine=62)
    version = runtimes.abilities("program", links, is_split=False).version
    libraries = find_runtime(runtimes.finder, "/program", links)
    monkeypatch.delenv("LD_LIBRARY_PATH")
    return libraries, version


def named(done):
    """The numbers of the GPUs that the bridge says it has no code for."""
    return {n for n, gpu in enumerate(THREE_GPUS) if f"not built for {gpu}" in done.stderr}


@pytest.mark.parametrize("symbols", ["5.2", "5.6", "6.1", "6.2"])
def test_the_bridge_follows_the_shared_vectors(rig, site, symbols):
    site.build_for("gfx90a")
    steps = ",".join(THREE_GPUS), f"open={site.library}", "start"
    for case in VISIBLE:
        if "ROCR" not in case:  # HSA applies that one before the bridge looks
            done = site.run(*steps, runtime=rig.mock(version=symbols), env=env_of(case))
            assert named(done) == set(seen_in(case, tuple(map(int, symbols.split("."))))), case


def test_a_real_runtime_follows_the_shared_vectors(rig, runtime):
    for case in VISIBLE:
        wanted = [(number + 1, THREE_GPUS[number]) for number in seen_in(case, runtime.version)]
        assert list_gpus(rig, runtime, ",".join(THREE_GPUS), env_of(case)) == wanted, case


def test_the_bridge_tells_which_rules_a_real_runtime_has(rig, build, runtime, tmp_path):
    library = rig.split(tmp_path, [build.unit("one", ("gfx90a",))], runtime)
    for case in VISIBLE:
        if len(case["sees"]) > 1:
            done = rig.drive(
                runtime, ",".join(THREE_GPUS), f"open={library}", "start", env=env_of(case)
            )
            assert named(done) == set(seen_in(case, runtime.version)), case


def test_doctor_sees_what_a_real_runtime_shows(rig, runtime, stand_in, monkeypatch):
    rules = inspect_runtime(*libraries_of(runtime, monkeypatch))
    for gpus, env in MACHINES:
        stand_in(gpus)
        with monkeypatch.context() as patch:
            for name, value in env.items():
                patch.setenv(name, value)
            try:
                ours = visible_gpus(Reporter(), rules).gpus
            except KpackError:
                ours = []
        real = list_gpus(rig, runtime, gpus, env)
        wanted = [(node, target.partition(":")[0]) for node, target in real]
        assert [(gpu.node, gpu.processor) for gpu in ours] == wanted, (gpus, env)
        if "HSA_XNACK" in env:  # then we know both features
            for gpu, (_, target) in zip(ours, real):
                assert set(target.split(":")[1:]) <= set(gpu.target.features), (gpus, env)


def test_the_device_ids_are_those_of_a_real_hsa(runtime, monkeypatch):
    """libhsakmt's table has rows of 16 bytes, which start with the id and the version."""
    libraries, _ = libraries_of(runtime, monkeypatch)
    first_row = struct.pack("<HBBB", 0x1304, 7, 0, 0)
    (data,) = (data for path in libraries[1:] if first_row in (data := Path(path).read_bytes()))
    real = {}
    for offset in range(data.index(first_row), len(data), 16):
        device_id, major, minor, stepping = struct.unpack_from("<HBBB", data, offset)
        if device_id < 0x1000 or not 7 <= major <= 12:
            break
        real[device_id] = f"gfx{major}{minor:x}{stepping:x}"
    ids = [*range(0x1300, 0x1700), *range(0x6600, 0x7600), *range(0x9800, 0x9900)]
    assert {n: name for n in ids if (name := processor_of_device(n))} == real


@pytest.mark.parametrize(
    ("gpus", "env"),
    [
        ("gfx1399,gfx908,gfx1030", {}),
        ("gfx900:denied,gfx1030,gfx1399,gfx908", {HIP: "1,0"}),
        ("gfx908,gfx1150,gfx1030", {HSA: "2,1,0"}),
    ],
    ids=str,
)
def test_the_advice_that_hides_a_gpu_leaves_the_one_that_works(
    rig, build, runtime, stand_in, monkeypatch, tmp_path, gpus, env
):
    library = tmp_path / "libwork.so"
    shutil.copy(rig.fat([build.unit("one", ("gfx1030",), V4)], runtime), library)
    stand_in(gpus)
    for name, value in env.items():
        monkeypatch.setenv(name, value)

    # Beside another suite's runtime lies its libc, on which the programs that doctor calls fail.
    (tmp_path / "rocm").mkdir()
    for pattern in ("libamdhip64*", "libhsa*"):
        for path in runtime.library.parent.glob(pattern):
            (tmp_path / "rocm" / path.name).symlink_to(path)

    def doctor(status):
        with monkeypatch.context() as patch:
            patch.setenv("LD_LIBRARY_PATH", str(tmp_path / "rocm"))
            return json.loads(kpack("doctor", library, "--json", status=status).stdout)

    (hint,) = doctor(status=1)["hints"]
    monkeypatch.setenv(*re.search(r": set (\w+)=(\S+)", hint).groups())
    for name in re.findall(r"unset (\w+)", hint):
        monkeypatch.delenv(name)
    assert doctor(status=0)["gpus"] == ["gfx1030"]
    (line,) = rig.drive(runtime, gpus, f"open={library}", "use").lines
    assert line.startswith("load gfx1030 ")
