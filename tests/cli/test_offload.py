"""kpack-pkg offload, as a command."""

import json
import os
import pty
import re
import subprocess
import sys

import pytest

from tests.support import forge, oracle
from tests.support.stage import Stage, assert_runs_offloaded
from tests.support.tools import KPACK, ROOT, contents, kpack, run


def test_output_is_the_same_whatever_the_jobs_order_and_clock(build, tmp_path):
    results = []
    for jobs, order in (("1", range(10)), ("5", reversed(range(10)))):
        stage = Stage(build, tmp_path / jobs)
        for number in order:
            stage.add(stage.forged(forge.sample(number % 3, size=300_000)), f"bin/{number}")
        run(*KPACK, "offload", stage.tree, "--name=pkg", "-j", jobs, env={"PYTHONHASHSEED": jobs})
        results.append((contents(stage.tree), stage.archive("gfx90a").stat().st_mtime_ns))
    assert results[0] == results[1]
    stage.check()


def test_it_calls_no_outside_program(stage):
    stage.add()
    forbid = "import sys; sys.addaudithook(lambda e, a: e in ('subprocess.Popen', 'os.exec', "
    forbid += "'os.system', 'os.posix_spawn') and 1 / 0); import kpack_pkg.__main__"
    run(sys.executable, "-c", forbid, "offload", stage.tree, "--name", "pkg")
    stage.check()


def test_device_trees_and_json(stage, build):
    thin = stage.add()
    options = ["-d", stage.out, "--archive-dir", "./usr/lib/kpack/", "--json"]
    planned = json.loads(stage.leaves_alone(*options, "--dry-run").stdout)
    assert not stage.out.exists() and planned["archives"][0]["size"] is None
    done = json.loads(stage.succeeds(*options).stdout)
    assert (
        planned["binaries"]
        == done["binaries"]
        == [
            {
                "path": "usr/bin/program",
                "hard_links": [],
                "original_size": build.link().stat().st_size,
                "new_size": thin.stat().st_size,
                "wrappers": 1,
                "targets": ["gfx90a", "gfx1100"],
            }
        ]
    )
    paths = [stage.out / f"{name}/usr/lib/kpack/pkg_{name}.kpack" for name in ("gfx90a", "gfx1100")]
    assert [(a["path"], a["size"]) for a in done["archives"]] == [
        (str(path), path.stat().st_size) for path in paths
    ]
    marker = oracle.read_marker(oracle.wrappers(thin)[0])
    assert list(marker.pop("code_digests")) == ["gfx90a", "gfx1100"]
    assert marker == {
        "kpack_search_paths": ["../lib/kpack/pkg_@GFXARCH@.kpack"],
        "kernel_name": "usr/bin/program",
    }


def test_an_output_folder_inside_the_tree(stage):
    stage.out = stage.tree / "split"
    stage.add()
    stage.put("lib/rocblas/library/a_gfx90a.dat", b"a")
    stage.succeeds("-d", stage.out)
    stage.leaves_alone("-d", stage.out)


def test_exclude(stage, build):
    stage.add()
    spare = stage.put("usr/lib/tests/spare", build.link())
    stage.succeeds("-X", "/tests/")
    assert spare.read_bytes() == build.link().read_bytes()


def test_a_log_gets_plain_lines_and_a_terminal_a_bar(stage):
    stage.add()
    logged = stage.offload()
    assert "compressing" in logged.stderr and not re.search("[\r\x1b]", logged.output)
    assert re.search(r"usr/bin/program +\d+.\d kB +\d+.\d kB", logged.stdout)
    assert re.search(r"pkg_gfx1100.kpack .* kB", logged.stdout)
    stage.add()
    ours, theirs = pty.openpty()
    command = [*KPACK, "offload", stage.tree, "--name=pkg"]
    subprocess.run(command, stderr=theirs, cwd=ROOT, check=True)
    assert b"\rcompressing [####" in os.read(ours, 1 << 16)


@pytest.mark.parametrize("capable", [False, True])
def test_the_bridge_is_attached_where_the_runtime_needs_it(stage, build, monkeypatch, capable):
    program = stage.add()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build.runtime(capable=capable).parent))
    said = stage.offload().stderr
    assert "warning" not in said
    assert ("cannot load kpack archives; so the bridge is attached" in said) == (not capable)
    assert_runs_offloaded(build, program, bridged=not capable)


def test_no_bridge_leaves_it_off_with_a_warning(stage, build, monkeypatch):
    stage.add()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build.runtime().parent))
    said = stage.succeeds("--no-bridge").stderr
    assert re.search("warning: .* cannot load kpack archives; --bridge makes", said)


def test_the_runtime_is_found_through_the_runpath(stage, build):
    stage.add(build.link(None, "pie", "bfd", "-Wl,-rpath,$ORIGIN/../private"))
    stage.put("usr/private/libamdhip64.so.7", build.runtime())
    assert "usr/private/libamdhip64.so.7, which cannot" in stage.offload().stderr


@pytest.mark.parametrize(
    "args",
    [
        ["--name", "a/b"],
        ["--name", ""],
        ["--name", "@GFXARCH@"],
        ["--archive-dir", "../up"],
        ["--archive-dir", "/../lib"],
        ["--level", "23"],
        ["--compression", "xz"],
        ["-j", "0"],
        ["--loose-pattern", "*"],
    ],
    ids=" ".join,
)
def test_wrong_usage(stage, args):
    stage.add()
    stage.refuses("error", args=args, status=2)


def test_paths_that_are_not_what_they_should_be(stage):
    file = stage.add()
    for verb in (["offload", "--name=p"], ["verify"], ["list"], ["scan"], ["repair"]):
        assert "nowhere: No such file" in kpack(*verb, stage.folder / "nowhere", status=1).stderr
    assert "Not a directory" in kpack("offload", file, "--name=p", status=1).stderr
    stage.refuses("folder of their own", args=["-d", stage.tree], status=2)
    stage.refuses("usr/bin/program", args=["-d", file])
    stage.refuses("usr/bin/program", args=["--archive-dir", "usr/bin/program"])
