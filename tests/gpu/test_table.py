"""The table of GPUs, and what is derived from it."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpack_pkg.base.errors import UsageError
from kpack_pkg.formats.amdgpu_target import payload_target
from kpack_pkg.gpu.groups import Grouping, doubts_about_groups, parse_generics, parse_groups
from kpack_pkg.gpu.table import GENERIC_OF, IN_ROCM
from tests.support import forge, oracle
from tests.support.tools import ROOT, run


def test_the_generics_are_llvms():
    assert GENERIC_OF == oracle.GENERIC


def test_the_elf_flags_are_clangs(build):
    said = run("clang", "--target=amdgcn-amd-amdhsa", "-nogpulib", "--print-supported-cpus").output
    names = sorted(set(re.findall(r"gfx[\w-]+", said)) & set(IN_ROCM))
    assert len(names) > 35
    code = oracle.fat_code(build.link([build.unit("one", names, "-DBALLAST=16")], "lib"))[0]
    assert [str(payload_target(code[name])) for name in names] == names


def test_its_copies_are_up_to_date():
    run(ROOT / "scripts/derive-tables", "--check")


def test_each_processors_archive_has_its_generic_code(stage):
    generics = sorted(set(oracle.GENERIC.values()))
    bundles = forge.sample(1, *oracle.GENERIC, size=9), forge.sample(2, *generics, size=9)
    fat = stage.forged(*bundles)
    stage.add(fat)
    stage.offload("-d", stage.out)
    for name in oracle.GENERIC:
        oracle.assert_same_code(fat, "usr/bin/program", stage.tree, stage.out / name, gpus=[name])


def test_ready_made_groups():
    assert parse_groups(["gfx110x GFX103X"]) == {
        "gfx110x": ("gfx1100", "gfx1101", "gfx1102", "gfx1103"),
        "gfx103x": ("gfx10-3-generic", *(f"gfx103{n}" for n in range(7))),
    }
    assert {"gfx11-generic", "gfx1151", "gfx1170"} < set(parse_groups(["gfx11xx"])["gfx11xx"])
    grouping = Grouping(parse_groups(["families"]))
    names = ["gfx90a", "gfx1250-strict", "gfx11-generic", "gfx1399"]
    assert list(map(grouping.suffix, names)) == ["gfx90x", "gfx125x", "gfx11-generic", "gfx1399"]


@given(
    equals=st.sampled_from(["=", " = ", "= "]),
    comma=st.sampled_from([",", ", ", ";", " "]),
    between=st.sampled_from([" ", "\n ", "; ", ", "]),
    case=st.sampled_from([str.lower, str.upper]),
)
def test_groups_as_people_type_them(equals, comma, between, case):
    text = f'"rdna3{equals}gfx1101{comma}gfx1100"{between}cdna{equals}gfx90a:xnack-'
    assert parse_groups([case(text)]) == {"rdna3": ("gfx1100", "gfx1101"), "cdna": ("gfx90a",)}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("gfx1100,gfx1101", "is not a group"),
        ("gfx1100=gfx1100,gfx1101", "cannot name a group"),
        ("gfx-all=gfx1100", "cannot name a group"),
        ("a$b=gfx1100", "cannot name a group"),
        ("a=", "has no processors"),
        ("gfx77x", "has no processors"),
        ("a=sm_80", "not a GPU target"),
        ("a=gfx1100 gfx110x", "in two groups"),
        ("a=gfx1100 a=gfx1101", "given twice"),
    ],
)
def test_wrong_groups(text, words):
    with pytest.raises(UsageError, match=words):
        parse_groups([text])


RDNA3 = ("gfx1100", "gfx1101", "gfx1102", "gfx1103")


@pytest.mark.parametrize(
    ("text", "rdna", "doubt"),
    [
        ("rdna=gfx1030,gfx110x", ("gfx1030", *RDNA3), None),
        ("rdna = gfx110x,gfx1030", ("gfx1030", *RDNA3), None),
        ("rdna=gfx1030; gfx110x", ("gfx1030",), None),
        ("rdna=gfx1030\n gfx110x", ("gfx1030",), None),
        ("rdna=gfx1030,gfx1031 gfx110x", ("gfx1030", "gfx1031"), None),
        ("rdna=gfx1030, gfx110x", ("gfx1030",), "gfx110x is read as a group of its own"),
        ("rdna=gfx1030 gfx1031 gfx110x", ("gfx1030", "gfx1031"), "as a group of its own"),
        ("rdna=gfx1030,gfx1xxx", ("gfx1030", "gfx1xxx"), "gfx1xxx, which is newer"),
    ],
)
def test_a_group_is_never_misread_in_silence(text, rdna, doubt):
    assert parse_groups([text])["rdna"] == rdna
    assert [doubt in said for said in doubts_about_groups([text])] == ([True] if doubt else [])


def test_generics_of_unknown_processors():
    found = parse_generics(["GFX1399 = gfx13-generic, gfx1398=none", "gfx1100=gfx11-generic"])
    assert found == {"gfx1399": "gfx13-generic", "gfx1398": "", "gfx1100": "gfx11-generic"}
    for text in ("gfx1399", "gfx1399=gfx1100", "gfx1100=none", "gfx1399=none gfx1399=gfx9-generic"):
        with pytest.raises(UsageError):
            parse_generics([text])
