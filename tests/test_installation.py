"""The main jobs, done by a copy that pip installed, on the oldest dependencies too."""

from pathlib import Path

import pytest

from tests.support import debian, oracle, rpm
from tests.support.installation import copy_project, install
from tests.support.tools import ROOT, contents, run

pytestmark = pytest.mark.slow

RELEASED = ROOT / "test_assets/prebuilt/release-3"


def assert_splits_a_debian_build(folder, env, library):
    source = debian.Source(folder, env, library)
    debs = source.build()
    assert set(debs) == {"libwork1", "libwork1-gfx-all", "libwork1-gfx90a", "libwork1-gfx1100"}
    for deb in debs.values():
        deb.unpack(folder / "root")
    oracle.assert_same_code(library, debian.LIBRARY, folder / "root")


@pytest.mark.oldest
def test_from_a_wheel_it_splits_a_debian_build(tmp_path, installed, library):
    assert_splits_a_debian_build(tmp_path, installed, library)


@pytest.mark.oldest
def test_from_a_wheel_it_splits_an_rpm_build(tmp_path, installed, library):
    rpms = rpm.Project(tmp_path, installed, rpm.rpmbuild("system"), library).build()
    assert set(rpms) == {"work", "work-gfx-all", "work-gfx90a", "work-gfx1100"}
    for package in rpms.values():
        package.unpack(tmp_path / "root")
    oracle.assert_same_code(library, rpm.LIBRARY, tmp_path / "root")


@pytest.mark.oldest
@pytest.mark.parametrize(
    ("suffix", "kind", "path"),
    [("deb", debian.Deb, debian.LIBRARY), ("rpm", rpm.Rpm, rpm.LIBRARY)],
    ids=["deb", "rpm"],
)
def test_from_a_wheel_it_repacks_and_prunes(tmp_path, installed, suffix, kind, path):
    (package,) = RELEASED.glob(f"fat/*.{suffix}")
    fat = tmp_path / "fat"
    kind(package).unpack(fat)
    (code,) = oracle.fat_code(fat / path)

    run(
        "kpack-pkg", "repack", package, "--device-debug=keep", "-d", tmp_path / "out", env=installed
    )
    for repacked in (tmp_path / "out").iterdir():
        kind(repacked).unpack(tmp_path / "split")
    oracle.assert_same_code(fat / path, path, tmp_path / "split")

    run("kpack-pkg", "prune", fat, "--gpu=gfx1100", env=installed)
    (pruned,) = oracle.fat_code(fat / path)
    assert [target for target in code if pruned.get(target) == code[target]] == ["gfx1100"]


def test_from_a_git_url_it_has_the_wheels_files_and_splits_a_build(tmp_path, installed, library):
    clone = copy_project(tmp_path / "clone")
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], [*author, "commit", "--message=Test"]):
        run("git", *command, cwd=clone)
    from_git = {**installed, **install(tmp_path, f"git+{clone.as_uri()}")}

    def list_files(env):
        prefix = Path(env["PERL5LIB"]).parents[1]
        return {path for path in contents(prefix) if ".dist-info/" not in path}

    assert list_files(from_git) == list_files(installed)
    assert_splits_a_debian_build(tmp_path, from_git, library)
