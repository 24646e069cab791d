"""Real setgid programs. The bridge trusts where their libraries lie, but not where they do."""

import os
import shutil

import pytest

from test_assets.builder import MissingTool
from tests.support import hip

RULE = f"a privileged program follows no relative path, such as {hip.SEARCH_PATH}"


def make_setgid(program):
    others = set(os.getgroups()) - {os.getgid()} if os.getuid() else {os.getgid() + 1}
    if not others:
        raise MissingTool("a second group")
    os.chown(program, -1, min(others))
    program.chmod(0o2755)
    return program


def run_paths(rig, hsa=True):
    """Such a program ignores LD_LIBRARY_PATH. The older kind of run path also serves libraries."""
    libraries = rig.bridge(), rig.mock(hsa).library, rig.mock_hsa(), rig.mock_comgr()
    return ["-Wl,--disable-new-dtags", *(f"-Wl,-rpath,{library.parent}" for library in libraries)]


@pytest.fixture
def run_as_program(rig, site, hsa):
    """Run a split program that lies in the place of the site's library, with these paths."""

    def run(*paths, is_setgid=True, **env):
        flags = ["-pie", *rig.client_objects(), *run_paths(rig, hsa)]
        site.library.unlink()
        site.build_for("gfx90a", kpack_search_paths=list(paths), kind=flags)
        program = make_setgid(site.library) if is_setgid else site.library
        return site.run("gfx90a", "use", program=program, hsa=hsa, sanitizer=None, env=env)

    return run


def test_a_library_in_a_private_prefix_gets_its_code(rig, site, other_site, hsa, tmp_path):
    site.install("gfx90a")
    client = rig.link("client", *rig.client_objects(), *run_paths(rig, hsa))
    program = shutil.copy(client, tmp_path / "program")
    elsewhere = str(other_site.install("gfx90a"))
    for variable in ("ROCM_KPACK_PATH", "ROCM_KPACK_PATH_PREFIX"):
        options = {"program": program, "hsa": hsa, "sanitizer": None}
        program.chmod(0o755)
        done = site.run("gfx90a", env={variable: elsewhere}, **options)
        assert done.lines == other_site.loads("gfx90a")
        make_setgid(program)
        done = site.run("gfx90a", env={variable: elsewhere, "KPACK_DEBUG": "1"}, **options)
        assert (done.lines, done.errors) == (site.loads("gfx90a"), [])


def test_a_variable_that_would_be_ignored_is_not_advised(rig, site, tmp_path):
    client = rig.link("client", *rig.client_objects(), *run_paths(rig, True))
    program = make_setgid(shutil.copy(client, tmp_path / "program"))
    done = site.run("gfx90a", program=program, sanitizer=None)
    assert done.errors[0].endswith("pkg_gfx90a.kpack; put the archive there")


def test_the_program_itself_follows_no_relative_path(site, run_as_program):
    site.install("gfx90a")
    assert run_as_program(hip.SEARCH_PATH, is_setgid=False).lines == site.loads("gfx90a")
    done = run_as_program(hip.SEARCH_PATH)
    assert done.lines == site.fails()
    (line,) = done.errors
    assert line.endswith(RULE)


def test_it_follows_an_absolute_one(site, other_site, run_as_program):
    site.install("gfx90a")
    paths = hip.SEARCH_PATH, f"{other_site.tree}/.kpack/pkg_@GFXARCH@.kpack"
    (line,) = run_as_program(*paths).errors
    assert line.endswith(RULE)
    other_site.install("gfx90a")
    done = run_as_program(*paths)
    assert (done.lines, done.errors) == (other_site.loads("gfx90a"), [])
