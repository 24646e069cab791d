"""What `select` plans, and how it reads the plans of apt and dnf."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpack_pkg.base.errors import KpackError
from kpack_pkg.gpu.groups import Grouping
from kpack_pkg.gpu.table import GPUS
from kpack_pkg.installed import apt, dnf
from kpack_pkg.installed.database import Change, Database, PackageId
from kpack_pkg.installed.hosts import Candidate, hosts_in
from kpack_pkg.installed.wanted import change_for, wanted_packages
from kpack_pkg.package_files.deb.read import package_of
from kpack_pkg.package_files.relations import names_in
from kpack_pkg.subpackages.debian import DebianHost, render
from kpack_pkg.subpackages.package_set import promised_packages
from kpack_pkg.subpackages.selection import provided_names
from tests.support.oracle import GENERIC

# A GPU -> whose code Debian 13's HIP gives it otherwise, in the order of a bundle.
FALLBACKS = {
    "gfx900": ["gfx90c"],
    "gfx906": ["gfx900", "gfx90c"],
    "gfx90a": [],
    "gfx90c": ["gfx900"],
    "gfx1010": [],
    "gfx1012": ["gfx1010"],
    "gfx1030": ["gfx1031", "gfx1036"],
    "gfx1031": ["gfx1030", "gfx1036"],
    "gfx1036": ["gfx1030", "gfx1031"],
    "gfx1100": [],
}
BUILT = st.sets(st.sampled_from([*FALLBACKS, "gfx10-3-generic", "gfx11-generic"]), min_size=1)
CHOSEN = st.lists(st.sampled_from(list(FALLBACKS)), unique=True, max_size=3)


def debian_packages(built, grouping, version):
    packages = promised_packages("host", sorted(built), grouping)
    for name, relations in render(packages, DebianHost(version)).items():
        fields = {key: ", ".join(texts) for key, texts in relations.items()}
        yield package_of({**fields, "Package": name, "Version": version, "Architecture": "amd64"})


@settings(max_examples=60)
@given(BUILT, CHOSEN, st.booleans(), st.randoms(use_true_random=False))
def test_a_plan_gives_each_gpu_its_code_and_no_other(built, chosen, is_grouped, random):
    grouping = Grouping({"rdna": ("gfx1012", "gfx1031")} if is_grouped else {})
    host, *devices = debian_packages(built, grouping, "1")
    installed = [host, *(package for package in devices if random.random() < 0.5)]
    database = Database(frozenset(map(PackageId.of, installed)), installed)
    offers = list(map(Candidate.of, [*debian_packages(built, grouping, "2"), *devices]))
    change = change_for(wanted_packages(hosts_in(database, offers), chosen), database)

    needed = set()
    for gpu in chosen:
        own = built & {gpu, GENERIC.get(gpu)}
        needed |= own or set([name for name in FALLBACKS[gpu] if name in built][:1])
    wanted = {PackageId(f"host-{grouping.suffix(name)}", "amd64", "1") for name in needed}
    after = (database.ids | change.add) - change.remove
    assert after == {PackageId.of(host), *wanted}
    present = {*(package.name for package in after), *provided_names("deb", chosen)}
    for relation in host.relations.requires:
        assert any(alternative.name in present for alternative in names_in([relation]))


def test_an_unknown_processor_keeps_the_generics_of_its_generation():
    skipped = {name.removeprefix("kpack-skip-") for name in provided_names("deb", ["gfx1199"])}
    assert set(GPUS) - skipped == {"gfx11-generic", "gfx11-7-generic"}


def ids(*rows):
    return frozenset(PackageId(*row.split()) for row in rows)


def test_reading_apt():
    present = ids("a amd64 1", "a i386 1", "b all 1", "c amd64 1", "d i386 1")
    said = """NOTE: This is only a simulation!
Remv a [1] [c:amd64 ]
Purg b [1]
Remv d:i386 [1]
Inst c [1] (2:2~b+1 Debian:13/stable, local-deb [amd64]) [x:amd64 on y:amd64] []
Inst e:i386 (1 localhost [i386])
Conf e:i386 (1 localhost [i386])
"""
    change = apt.parse_simulation(said, Database(present, []), "amd64")
    assert change == (ids("c amd64 2:2~b+1", "e i386 1"), ids("a amd64 1", "b all 1", "d i386 1"))
    with pytest.raises(KpackError, match="cannot read"):
        apt.parse_simulation("Inst e in a new form\n", Database(present, []), "amd64")


DNF4 = """Dependencies resolved.
================================================================================
 Package            Arch   Version Repository                              Size
================================================================================
Installing:
 libtop-gfx11-generic
                    x86_64 3:1-1   a-very-long-repository-name-number-one  10 k
     replacing  old.x86_64 1-1
Upgrading:
 lib                i686   2-1     r3                                      10 k
Removing dependent packages:
 app                noarch 1-1     @r3                                      0  
Skipping packages with broken dependencies:
 broken             x86_64 1-1     r3                                      10 k

Transaction Summary
================================================================================
"""  # noqa: W291
DNF5 = """Package               Arch   Version Repository      Size
Removing dependent packages:
 app                  noarch 0:1-1   r3           0.0   B
Upgrading:
 lib                  i686   0:2-1   r3          20.3 KiB
   replacing lib      i686   0:1-1   r1          20.3 KiB
Installing:
 libtop-gfx11-generic x86_64 3:1-1   r3           3.3 KiB
   replacing old      x86_64 0:1-1   r1           3.3 KiB

Transaction Summary:
 Installing:         1 package
"""


@pytest.mark.parametrize("said", [DNF4, DNF5], ids=["dnf4", "dnf5"])
def test_reading_dnf(said):
    present = ids("lib i686 1-1", "lib x86_64 1-1", "old x86_64 1-1", "app noarch 1-1")
    assert dnf.parse_transaction(said, Database(present, [])) == (
        ids("libtop-gfx11-generic x86_64 3:1-1", "lib i686 2-1"),
        ids("old x86_64 1-1", "app noarch 1-1"),
    )


@given(st.integers(0, len(DNF4)))
def test_a_table_that_is_cut_short_is_no_plan(length):
    """Half a plan could pass for the whole of ours."""
    said = DNF4[:length]
    assert (dnf.parse_transaction(said, Database(frozenset(), [])) == Change()) == (
        "Summary" not in said
    )
