"""A set of packages: its check against the declarations, and its relations."""

import pytest

from kpack_pkg.base.errors import KpackError
from kpack_pkg.device_code.loose_files import Loose, named_in
from kpack_pkg.device_code.per_processor import plan_devices
from kpack_pkg.formats.archive import Row
from kpack_pkg.gpu.groups import Grouping
from kpack_pkg.gpu.table import GENERIC_OF
from kpack_pkg.package_files.deb.control import Control
from kpack_pkg.package_files.names import BRIDGE_VERSION
from kpack_pkg.subpackages import debian, rpm
from kpack_pkg.subpackages.package_set import (
    Declared,
    PackageSet,
    check_declared,
    device_packages,
    promised_packages,
)


def packages_for(processors, **groups):
    return promised_packages("host", processors.split(), Grouping(groups))


def with_loose_files(packages):
    devices = {key: device._replace(loose=["table"]) for key, device in packages.devices.items()}
    return packages._replace(devices=devices)


def rendered(packages, fields=""):
    (stanza,) = Control(f"Package: host\n{fields}").stanzas
    return {
        name: {key: ", ".join(texts) for key, texts in relations.items() if texts}
        for name, relations in debian.render(packages, debian.DebianHost("V", stanza)).items()
    }


def test_plain_packages():
    packages = packages_for("gfx90a gfx1100")._replace(runtime="libhip (>= 7)", bridge=True)
    device = {"Provides": "host-gfx-any (= V)"}
    code = "host-gfx90a (= V) | kpack-skip-gfx90a, host-gfx1100 (= V) | kpack-skip-gfx1100"
    assert rendered(packages) == {
        "host": {"Depends": f"{code}, libhipkpack1 (>= {BRIDGE_VERSION}), libhip (>= 7)"},
        "host-gfx-all": {"Depends": "host-gfx1100 (= V), host-gfx90a (= V)"},
        "host-gfx90a": device,
        "host-gfx1100": device,
    }


def test_plain_rpms():
    relations = rpm.render(packages_for("gfx90a gfx1100"), rpm.RpmHost("V", "(x86-64)"))
    assert relations["host"]["Requires"] == [
        "(host-gfx90a(x86-64) = V or kpack-skip-gfx90a)",
        "(host-gfx1100(x86-64) = V or kpack-skip-gfx1100)",
    ]
    obsoleted = {text.removesuffix(" < V") for text in relations["host"]["Obsoletes"]}
    assert {"host-gfx906", "host-gfx110x", "host-gfx11-generic"} < obsoleted
    assert obsoleted.isdisjoint(relations)
    assert not any(relations["host-gfx90a"].values())


def test_a_generic_serves_its_members():
    relations = rendered(packages_for("gfx942 gfx9-4-generic"))
    assert relations["host-gfx9-4-generic"]["Provides"] == "host-gfx-any (= V), host-gfx950 (= V)"
    assert relations["host-gfx9-4-generic"]["Breaks"] == "host-gfx950-files (<< V)"


def test_both_names_of_one_chip():
    relations = rendered(packages_for("gfx1250 gfx1250-strict"))
    assert relations["host-gfx1250-strict"]["Depends"] == "host-gfx1250 (>= V)"


def test_a_group_takes_loose_files_over_from_its_members():
    packages = packages_for("gfx940 gfx941", cdna=("gfx940", "gfx941"))
    assert rendered(packages)["host-cdna"].keys() == {"Provides"}
    replaced = rendered(with_loose_files(packages))["host-cdna"]["Replaces"].split(", ")
    assert {"host (<< V)", "host-gfx940 (<< V)", "host-gfx94x (<< V)"} < set(replaced)


def test_loose_files_come_from_a_former_name():
    packages = with_loose_files(packages_for("gfx90a"))
    device = rendered(packages, "Replaces: old\nBreaks: old (<< 2)\n")["host-gfx90a"]
    assert device["Conflicts"].endswith(", old-gfx-any (<< 2)")
    assert device["Replaces"].endswith(", old-gfx-any (<< 2), old")


def test_a_processor_that_only_has_a_link_brings_the_package_behind_it():
    packages = packages_for("gfx1100")
    packages.devices["gfx1100"] = packages.devices["gfx1100"]._replace(aliases={"gfx1103": "link"})
    assert rendered(packages)["host"]["Depends"].split(", ") == [
        "host-gfx1100 (= V) | kpack-skip-gfx1100",
        "host-gfx1100 (= V) | kpack-skip-gfx1103",
    ]


def test_a_sibling_serves_the_processors_without_code():
    relations = rendered(packages_for("gfx1010 gfx1012 gfx1013"))
    assert relations["host-gfx1010"]["Provides"] == "host-gfx-any (= V), host-gfx1011 (= V)"
    assert relations["host"]["Depends"].split(", ")[:3] == [
        "host-gfx1010 (= V) | kpack-skip-gfx1010 | kpack-sibling-gfx1010",
        "host-gfx1010 (= V) | kpack-skip-gfx1011",
        "host-gfx1012 (= V) | kpack-skip-gfx1012",
    ]
    with_generic = rendered(packages_for("gfx1010 gfx10-1-generic"))
    assert with_generic["host-gfx1010"]["Provides"] == "host-gfx-any (= V)"


def planned(code, loose=()):
    """From processor -> the keys of its archive, and the paths of loose files."""
    rows = {name: [Row(key, name, 0, 1) for key in keys.split()] for name, keys in code.items()}
    owners = {path: named_in(path) for path in loose}
    devices = plan_devices(rows, Loose(owners), owners, GENERIC_OF, "{}.kpack".format)
    return device_packages(devices, Grouping())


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
    packages = PackageSet("host", planned({"gfx10-3-generic": "a"}, [TENSILE("gfx1030")]))
    assert ("gfx1030", "gfx1031") in packages.dependencies()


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
