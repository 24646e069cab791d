"""A set of packages: its check against the declarations, and its Debian relations."""

import pytest

from kpack_pkg.base.errors import KpackError
from kpack_pkg.device_code.loose_files import Loose, named_in
from kpack_pkg.device_code.per_processor import plan_devices
from kpack_pkg.formats.archive import Row
from kpack_pkg.gpu.groups import Grouping
from kpack_pkg.gpu.table import GENERIC_OF
from kpack_pkg.package_files.deb.control import Control
from kpack_pkg.subpackages.debian import VERSION, render
from kpack_pkg.subpackages.package_set import (
    Declared,
    check_declared,
    device_packages,
    promised_packages,
)


def packages_for(processors, **groups):
    return promised_packages("host", processors.split(), Grouping(groups), True)


def rendered(packages, fields="", selectors=False):
    (host,) = Control(f"Package: host\n{fields}").stanzas
    return {
        name: {key: ", ".join(items).replace(VERSION, "V") for key, items in own.items() if items}
        for name, own in render(packages, host, selectors).items()
    }


def test_plain_packages():
    packages = packages_for("gfx90a gfx1100")._replace(runtime="libhip (>= 7)", bridge=True)
    device = {"Provides": "host-gfx-any (= V)", "Breaks": "host (<< V), host (>> V)"}
    code = "host-gfx-all (= V) | host-gfx-any (= V)"
    assert rendered(packages) == {
        "host": {"Depends": f"{code}, libhip (>= 7), libhipkpack1 (>= 0.2.0)"},
        "host-gfx-all": {"Depends": "host-gfx1100 (= V), host-gfx90a (= V)"},
        "host-gfx90a": device,
        "host-gfx1100": device,
    }


def test_a_generic_serves_its_members():
    found = rendered(packages_for("gfx942 gfx9-4-generic"))
    assert found["host-gfx942"]["Depends"] == "host-gfx9-4-generic (= V)"
    assert found["host-gfx9-4-generic"]["Provides"] == "host-gfx-any (= V), host-gfx950 (= V)"


def test_both_names_of_one_chip():
    found = rendered(packages_for("gfx1250 gfx1250-strict"))
    assert found["host-gfx1250-strict"]["Depends"] == "host-gfx1250 (= V)"


def test_a_group_takes_over_from_its_members():
    both = ("gfx942", "gfx9-4-generic")
    group = rendered(packages_for("gfx942 gfx9-4-generic", cdna=both))["host-cdna"]
    others = ", ".join(f"host-{name} ({sign} V)" for name in both for sign in ("<<", ">>"))
    assert group["Conflicts"] == group["Replaces"] == others
    assert "host-gfx942 (= V)" in group["Provides"] and "Depends" not in group


def test_loose_files_come_from_the_fat_package_or_a_former_name():
    packages = packages_for("gfx90a")
    packages.devices["gfx90a"] = packages.devices["gfx90a"]._replace(loose=["table"])
    device = rendered(packages, "Replaces: old\nBreaks: old (<< 2)\n")["host-gfx90a"]
    assert device["Conflicts"] == "host (<< V), old-gfx-any (<< 2)"
    assert device["Replaces"] == "host (<< V), old-gfx-any (<< 2), old"


def test_selectors_cover_a_processor_that_only_has_a_link():
    packages = packages_for("gfx1100")
    packages.devices["gfx1100"] = packages.devices["gfx1100"]._replace(aliases={"gfx1103": "link"})
    assert rendered(packages, selectors=True)["host"]["Depends"].split(", ") == [
        "kpack-gfx-default | kpack-gfx-selection",
        "host-gfx1100 (= V) | kpack-skip-gfx1100 | kpack-gfx-default",
        "host-gfx1100 (= V) | kpack-skip-gfx1103 | kpack-gfx-default",
        "host-gfx-all (= V) | host-gfx-any (= V) | kpack-gfx-selection",
    ]


def test_a_sibling_serves_the_processors_without_code():
    found = rendered(packages_for("gfx1010 gfx1012 gfx1013"), selectors=True)
    assert found["host-gfx1010"]["Provides"] == "host-gfx-any (= V), host-gfx1011 (= V)"
    assert found["host"]["Depends"].split(", ")[1:4] == [
        "host-gfx1010 (= V) | kpack-skip-gfx1010 | kpack-sibling-gfx1010 | kpack-gfx-default",
        "host-gfx1010 (= V) | kpack-skip-gfx1011 | kpack-gfx-default",
        "host-gfx1012 (= V) | kpack-skip-gfx1012 | kpack-gfx-default",
    ]
    with_generic = rendered(packages_for("gfx1010 gfx10-1-generic"))
    assert with_generic["host-gfx1010"]["Provides"] == "host-gfx-any (= V)"


def planned(code, loose=()):
    """From processor -> the keys of its archive, and the paths of loose files."""
    rows = {name: [Row(key, name, 0, 1) for key in keys.split()] for name, keys in code.items()}
    owners = {path: named_in(path) for path in loose}
    devices = plan_devices(rows, Loose(owners), owners, GENERIC_OF, "{}.kpack".format)
    return device_packages(devices, Grouping(), {})


TENSILE, TUNING = "rocblas/library/table_{}.dat".format, "miopen/db/{}.db".format


@pytest.mark.parametrize(
    ("code", "loose", "needs"),
    [
        ({"gfx1030": "a b", "gfx1031": "a b"}, [TENSILE("gfx1030"), TENSILE("gfx1031")], []),
        ({"gfx1030": "a b", "gfx1031": "a"}, [], ["gfx1030"]),
        ({"gfx1030": "a", "gfx1032": "a b", "gfx1031": "c"}, [], ["gfx1030", "gfx1032"]),
        ({"gfx1030": "a", "gfx1032": "a"}, [TUNING("gfx1031")], ["gfx1030"]),
        ({"gfx1030": "a", "gfx1031": "a"}, [TENSILE("gfx1030")], ["gfx1030"]),
        ({"gfx1030": "a", "gfx1031": "a"}, [TUNING("gfx1030")], []),
        ({"gfx1030": "a", "gfx10-3-generic": "a"}, [TUNING("gfx1031")], ["gfx10-3-generic"]),
    ],
)
def test_a_package_with_a_part_of_the_code_needs_its_sibling(code, loose, needs):
    assert sorted(planned(code, loose)["gfx1031"].needs) == needs


def test_a_siblings_loose_files_come_with_generic_code():
    found = planned({"gfx10-3-generic": "a"}, [TENSILE("gfx1030")])
    assert "gfx1031" in found["gfx1030"].serves and "gfx10-3-generic" in found["gfx1030"].needs
    assert list(found["gfx10-3-generic"].serves) == ["gfx10-3-generic"]


def declared(suffixes, processors=None):
    return Declared("it", suffixes.split(), processors and processors.split(), str, str)


@pytest.mark.parametrize(
    ("suffixes", "processors", "words"),
    [
        ("gfx-all rdna", None, "declares no host-gfx90a"),
        ("gfx90a rdna", None, "declares no host-gfx-all"),
        ("gfx-all gfx90a rdna", "gfx90a gfx1101", "declares no host-gfx1100"),
        ("gfx-all gfx90a rdna gfx900", None, "declares host-gfx900, but"),
        ("gfx-all gfx90a rdna", "gfx90a gfx1100 gfx1101", "declares host-gfx1101, but"),
    ],
)
def test_declarations_that_do_not_match(suffixes, processors, words):
    found = packages_for("gfx90a gfx1100", rdna=("gfx1100", "gfx1101"))
    with pytest.raises(KpackError, match=words):
        check_declared(found, declared(suffixes, processors))


def test_packages_that_may_be_empty():
    found = packages_for("gfx90a")
    assert check_declared(found, declared("gfx-all gfx90a")) == []
    assert check_declared(found, declared("gfx-all gfx90a gfx900"), lambda _: True) == ["gfx900"]
