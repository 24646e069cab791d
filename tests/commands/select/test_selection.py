"""One choice of GPUs for a whole machine, through real apt and dnf."""

import re
import shlex

import pytest

from tests.support import two_libraries
from tests.support.tools import kpack, run, which
from tests.support.two_libraries import EVERY

pytestmark = pytest.mark.slow

debs, rpms = two_libraries.debs, two_libraries.rpms
apt, dnf, machine = two_libraries.apt, two_libraries.dnf, two_libraries.machine


def test_shrinking_swapping_and_back_to_all(machine):
    machine.run("install", "libtop")
    machine.has(EVERY)
    report = machine.doctor("gfx1100")
    spare = report["other_gpus_bytes"]
    assert report["removable_bytes"] == spare
    before = machine.installed
    assert "libbase-gfx906" in machine.select("--dry-run", "gfx1100").stdout
    assert machine.installed == before

    def size():
        return sum(path.stat().st_size for path in machine.root.rglob("*.kpack"))

    whole = size()
    machine.select("-y", "gfx1100")
    machine.has(["gfx1100"], ["gfx906", "gfx90a", "gfx1030"])
    assert (whole - size(), machine.doctor("gfx1100")["other_gpus_bytes"]) == (spare, 0)
    assert "nothing to change" in machine.select("-y", "gfx1100").stdout
    machine.select("-y", "gfx1031")
    machine.has(["gfx1031"], ["gfx906", "gfx90a", "gfx1100"])  # libbase keeps gfx1030's code
    machine.select("-y", "none")
    machine.has([], EVERY)
    machine.select("-y", "all")
    machine.has(EVERY)
    machine.move_to("2")
    machine.has(EVERY)


def test_a_choice_holds_for_libraries_that_come_later(machine):
    machine.select("-y", "gfx1031", "gfx1100")
    machine.run("install", "libtop")
    machine.has(["gfx1031", "gfx1100"], ["gfx906", "gfx90a"])
    machine.select("-y", "gfx90a", "gfx1031", "gfx1100")
    machine.has(["gfx90a", "gfx1031", "gfx1100"], ["gfx906"])


def test_a_build_root_gets_no_code_until_the_doctor_is_obeyed(machine):
    machine.select("-y", "none")
    machine.run("install", "libtop")
    machine.has([], EVERY)
    machine.follow_advice("gfx1101")
    machine.has(["gfx1101"], ["gfx90a", "gfx1030"])


def test_an_upgrade_adds_one_selected_target_and_drops_another(machine):
    machine.select("-y", "gfx906", "gfx1200")
    machine.run("install", "libtop")
    machine.has(["gfx906", "gfx1200"], ["gfx90a", "gfx1100"])
    machine.move_to("2")
    machine.has(["gfx906", "gfx1200"], ["gfx90a", "gfx1100"])
    machine.run("autoremove")
    assert not [name for name in machine.installed if name.startswith("lib") and "906" in name]


def test_an_upgrade_drops_the_only_selected_target(machine):
    machine.select("-y", "gfx906")
    machine.run("install", "libtop")
    machine.move_to("2")
    machine.has(["gfx906"], EVERY[1:])
    done = machine.select("-y", "gfx906")
    assert "warning: there is no code for gfx906 in libbase, libtop;" in done.stderr


@pytest.mark.parametrize("choice", ["gfx1101", "all"])
def test_regrouping(machine, choice):
    machine.select("-y", choice)
    machine.run("install", "libtop")
    for version in "34":
        machine.move_to(version)
        machine.run("autoremove")
        machine.has(*([EVERY] if choice == "all" else [[choice], ["gfx90a"]]))
        assert ("libbase-gfx110x" in machine.installed) == (version == "3")


def test_the_default_choice_is_the_gpus_that_are_present(machine, tmp_path):
    node = tmp_path / "nodes/1"
    node.mkdir(parents=True)
    (node / "properties").write_text("simd_count 96\ngfx_target_version 90010\n")
    # Other programs may use a GPU that is hidden from this one.
    machine.select("-y", KPACK_KFD_TOPOLOGY=str(node.parent), HIP_VISIBLE_DEVICES="")
    machine.run("install", "libtop")
    machine.has(["gfx90a"], ["gfx906", "gfx1100"])


def test_a_choice_is_undone_wholly(machine):
    machine.select("-y", "gfx90a")
    machine.run("install", "libtop")
    machine.select("-y", "--undo")
    machine.has(EVERY)
    assert "kpack-gfx-selection" not in machine.installed
    assert "nothing to change" in machine.select("--undo").stdout


def test_undoing_a_choice_that_no_library_has_met(machine):
    machine.select("-y", "none")
    machine.select("-y", "--undo")
    assert not machine.installed


def test_naming_a_device_package_leaves_no_gpu_without_code(machine):
    machine.run("install", "libtop", "libbase-gfx1030")
    machine.has(EVERY)


def test_a_selection_package_written_for_later(machine, tmp_path):
    file = tmp_path / ("choice.deb" if machine.manager == "apt" else "choice.rpm")
    kpack("select", "gfx1100", "-o", file)
    first = file.read_bytes()
    machine.run("install", file, "libtop")
    machine.has(["gfx1100"], ["gfx90a", "gfx1030"])
    assert "nothing to change" in machine.select("-y", "gfx1100").stdout
    other = "dnf" if machine.manager == "apt" else "apt"
    said = kpack("select", "gfx90a", "-o", file, "--manager", other, status=2).stderr
    assert f"{other} cannot install" in said and file.read_bytes() == first


def test_what_select_adds_goes_with_its_library(machine):
    machine.select("-y", "none")
    machine.run("install", "libtop")
    machine.select("-y", "gfx1100")
    machine.run("remove", "libtop")
    machine.run("autoremove")
    assert list(machine.installed) == ["kpack-gfx-selection"]


def test_the_selection_is_protected(machine):
    machine.select("-y", "gfx1100")
    machine.run("install", "libtop")
    program = "apt-get" if machine.manager == "apt" else "dnf"
    said = run(program, "-y", "remove", "kpack-gfx-selection", env=machine.env, status="fail")
    assert re.search("(?i)essential|protected", said.output)
    machine.has(["gfx1100"], ["gfx90a"])


def test_a_machine_that_demands_signatures_is_told_how_to_sign(dnf, tmp_path, monkeypatch):
    dnf.run("install", "libtop")
    env = {**dnf.env, "GNUPGHOME": str(tmp_path / "keys")}
    (tmp_path / "keys").mkdir(mode=0o700)
    (tmp_path / ".rpmmacros").write_text(
        f"%_pkgverify_level all\n%_gpg_name owner\n%__gpg {which('gpg')}\n"
    )
    commands = re.findall(r"(?m)^  (.*)", dnf.refuses("gfx1100"))
    monkeypatch.chdir(tmp_path)
    try:
        run("gpg", "--batch", "--passphrase=", "--quick-gen-key", "owner", "rsa2048", env=env)
        run("gpg", "--armor", "--output=key", "--export", env=env)
        run("rpm", "--import", tmp_path / "key", env=env)
        for program, *words in map(shlex.split, commands):
            if program == "kpack-pkg":
                dnf.select("-y", *words[1:])
            else:
                run(program, *words, *["-y"] * (program == "dnf"), env=env)
    finally:
        run("gpgconf", "--kill", "gpg-agent", env=env)
    dnf.has(["gfx1100"], ["gfx90a", "gfx1030"])


def test_choices_of_one_date_replace_each_other(apt, tmp_path, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "4000000000")  # later than the clock, too
    for gpu in ("gfx1100", "gfx90a"):
        kpack("select", gpu, "-o", tmp_path / "choice.deb")
        apt("install", "--allow-downgrades", tmp_path / "choice.deb")
    apt("install", "libtop")
    apt.has(["gfx90a"], ["gfx1100"])
    monkeypatch.delenv("SOURCE_DATE_EPOCH")
    apt.select("-y", "gfx1100")
    apt.has(["gfx1100"], ["gfx90a"])


def test_a_refusal_by_the_package_manager_changes_nothing(machine):
    machine.run("install", "libtop")
    before = machine.installed
    assert "failed with status" in machine.select("gfx1100", status=1).stderr  # nobody says yes
    assert machine.installed == before
