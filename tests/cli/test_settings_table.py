"""Each front end takes its settings from the one table."""

import inspect
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpack_pkg import KpackError, offload_tree, read_kpack_ref_marker
from kpack_pkg.base.lists import split_list, split_names
from kpack_pkg.cli.main import build_parser
from kpack_pkg.package_build.debhelper.settings_file import parse_settings
from kpack_pkg.settings import ROWS, FrontEnd, Settings, option_name, rows_of
from tests.support import oracle
from tests.support.tools import ROOT, kpack, run

COMMANDS = {
    FrontEnd.OFFLOAD: ["offload", "tree", "--name=x"],
    FrontEnd.DEBIAN: ["dh", "split", "--compat=13", "--multiarch=x"],
    FrontEnd.RPM: ["rpm", "offload", "--macro=x=y"],
}
MANUALS = {
    FrontEnd.OFFLOAD: "docs/kpack-pkg.pod",
    FrontEnd.DEBIAN: "dh_kpack/dh_kpack",
    FrontEnd.RPM: "docs/rpm.md",
}


def parsed(front_end, *words, base=None):
    command = COMMANDS[front_end]
    args = build_parser(command[:1]).parse_args([*command, *words])
    return (base or Settings.of(front_end)).with_values(args.settings)


@pytest.mark.parametrize("front_end", COMMANDS, ids=lambda front_end: front_end.name)
def test_every_switch_turns_both_ways(front_end):
    switches = [name for name, row in rows_of(front_end).items() if row.is_switch]
    assert "drop_spirv" in switches
    for name in switches:
        option = option_name(name)
        on, off = (ROWS[name].parse(word) for word in ("yes", "no"))
        for words, value in [
            ([f"--{option}"], on),
            ([f"--{option}=ON"], on),
            ([f"--{option}", f"--no-{option}"], off),
            ([f"--{option}", f"--{option}=false"], off),
        ]:
            assert getattr(parsed(front_end, *words), name) == value


def test_an_option_turns_off_what_the_file_turns_on():
    base = parse_settings("Drop-Spirv: yes\nBridge: yes\nSkip-Empty: yes")
    words = ["--no-drop-spirv", "--bridge=auto", "--no-skip-empty"]
    assert parsed(FrontEnd.DEBIAN, *words, base=base) == Settings()


@pytest.mark.parametrize("front_end", MANUALS, ids=lambda front_end: front_end.name)
def test_the_manuals_have_every_setting(front_end):
    text = (ROOT / MANUALS[front_end]).read_text()
    if front_end == FrontEnd.RPM:
        text += (ROOT / "docs/packaging.md").read_text()
    for name, row in rows_of(front_end).items():
        is_macro = front_end == FrontEnd.RPM and row.macro
        assert re.search(f"%{row.macro}" if is_macro else f"--(no-)?{option_name(name)}", text)


def test_the_rpm_macros_pass_on_every_macro():
    text = (ROOT / "rpm-macros/macros.kpack").read_text()
    assert [row.macro for row in ROWS.values() if row.macro and f'"{row.macro}"' not in text] == []


def test_dh_kpack_takes_each_spelling(tmp_path):
    """A stand-in for kpack-pkg shows what Perl passes on."""
    (tmp_path / "Debian/Debhelper").mkdir(parents=True)
    (tmp_path / "Debian/Debhelper/Kpack.pm").symlink_to(ROOT / "dh_kpack/Kpack.pm")
    (tmp_path / "dh_kpack").symlink_to(ROOT / "dh_kpack/dh_kpack")
    (tmp_path / "getopt").write_text(kpack("getopt").stdout)
    (tmp_path / "kpack-pkg").write_text('#!/bin/sh\n[ $1 = getopt ] && cat getopt || echo "$@"\n')
    (tmp_path / "kpack-pkg").chmod(0o755)
    (tmp_path / "debian").symlink_to(ROOT / "examples/shards/debian")
    words = "--bridge auto --no-loose-files --no-drop-spirv --skip-empty --level 3 -Xa"
    said = run("perl", "-I.", "./dh_kpack", *words.split(), cwd=tmp_path).stdout.split()
    assert parsed(FrontEnd.DEBIAN, *said[2:]) == Settings(
        loose_files=False, skip_empty=True, level=3, exclude=("a",)
    )


def test_the_api_shows_its_keywords():
    keywords = {n: p.default for n, p in inspect.signature(offload_tree).parameters.items()}
    assert {"level": 9, "jobs": None, "loose_patterns": (), "groups": ()}.items() < keywords.items()
    with pytest.raises(TypeError, match="levle"):
        offload_tree("tree", "name", levle=3)
    with pytest.raises(KpackError, match="shards takes a list"):
        offload_tree("tree", "name", shards="one")


def test_a_bare_switch_does_not_take_the_tree(stage):
    stage.add()
    said = kpack("offload", "--bridge", stage.tree, "--name=pkg", "--dry-run", "--json").stdout
    assert json.loads(said)["bridged"] == ["usr/bin/program"]


@pytest.mark.parametrize("capable", [False, True])
def test_bridge_auto_goes_by_the_runtime(stage, capable, monkeypatch):
    stage.add()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stage.build.runtime(capable=capable).parent))
    said = stage.offload("--bridge=auto", "--json").stdout
    assert bool(json.loads(said)["bridged"]) != capable


def test_an_absolute_archive_folder_counts_from_the_tree(stage):
    program = stage.add(path="bin/program")
    stage.refuses("as it will be installed", args=["--archive-dir", stage.tree / "x"], status=2)
    stage.succeeds("--archive-dir", "/usr/lib/kpack")
    assert read_kpack_ref_marker(program)["kpack_search_paths"] == [
        "../usr/lib/kpack/pkg_@GFXARCH@.kpack",
        "/usr/lib/kpack/pkg_@GFXARCH@.kpack",
    ]


@pytest.mark.parametrize("inside", [False, True])
def test_groups_share_a_device_tree(stage, inside):
    fat, out = stage.build.link(), stage.tree / "out" if inside else stage.out
    stage.add(fat)
    stage.refuses("give -d", args=["--group", "both=gfx90a,gfx1100"], status=2)
    for _ in range(2):
        stage.offload("-d", out, "--group", "both=gfx90a,gfx1100")
    assert [path.name for path in out.iterdir()] == ["both"]
    oracle.assert_same_code(fat, "usr/bin/program", stage.tree, out / "both")
    assert "in 2 archives" in kpack("verify", "--complete", stage.tree, out).stdout


@given(
    items=st.lists(st.text("ab/*, ;", min_size=1, max_size=5), max_size=4),
    gap=st.sampled_from([",", ";", " ", ", ", "\n\t", " ;; "]),
    quote=st.sampled_from("\"'"),
)
def test_quoted_items_come_back_whole(items, gap, quote):
    assert split_list(gap + gap.join(quote + item + quote for item in items) + gap) == items


def test_quotes_around_a_list_of_names():
    assert split_names('"GFX90a;gfx1100" \\\n a = b') == ["gfx90a", "gfx1100", "a=", "b"]
