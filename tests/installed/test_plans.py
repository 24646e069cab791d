"""What `select` plans, and how it reads the plans of apt and dnf."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kpack_pkg.base.errors import KpackError
from kpack_pkg.fs.tree import Listing
from kpack_pkg.gpu import visibility
from kpack_pkg.gpu.groups import Grouping
from kpack_pkg.gpu.table import GPUS
from kpack_pkg.installed import apt, dnf
from kpack_pkg.installed.database import Database, Effect, PackageId
from kpack_pkg.installed.hosts import Piece, hosts_in
from kpack_pkg.installed.wanted import effect_of
from kpack_pkg.package_files.deb.control import Control
from kpack_pkg.package_files.deb.read import package_of
from kpack_pkg.subpackages import debian_selection
from kpack_pkg.subpackages.debian import VERSION, render
from kpack_pkg.subpackages.package_set import promised_packages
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


def debian_packages(built, grouping, selectors, version):
    (stanza,) = Control("Package: host\n").stanzas
    rendered = render(promised_packages("host", sorted(built), grouping, False), stanza, selectors)
    for name, relations in rendered.items():
        fields = {k: ", ".join(items).replace(VERSION, version) for k, items in relations.items()}
        fields.update(Package=name, Version=version, Architecture="amd64")
        yield package_of(fields, "", Listing([], [], []))


@settings(max_examples=60)
@given(BUILT, CHOSEN, st.booleans(), st.booleans(), st.randoms(use_true_random=False))
def test_a_plan_gives_each_gpu_its_code_and_no_other(built, chosen, selectors, is_grouped, random):
    grouping = Grouping({"rdna": ("gfx1012", "gfx1031")} if is_grouped else {})
    host, *devices = debian_packages(built, grouping, selectors, "1")
    ours = [host, *(package for package in devices if random.random() < 0.5)]
    database = Database(frozenset(map(PackageId.of, ours)), ours)
    offers = list(map(Piece.of, [*debian_packages(built, grouping, selectors, "2"), *devices]))
    effect = effect_of(apt.wishes(hosts_in(database, offers), chosen), database)

    needed = set()
    for gpu in chosen:
        own = built & {gpu, GENERIC.get(gpu)}
        needed |= own or set([name for name in FALLBACKS[gpu] if name in built][:1])
    wanted = {PackageId(f"host-{grouping.suffix(name)}", "amd64", "1") for name in needed}
    after = (database.ids | effect.add) - effect.remove
    if not (wanted or selectors):  # such a host cannot be without code
        assert not effect
        return
    assert after == {PackageId.of(host), *wanted}
    present = {
        *(item.name for item in after),
        *debian_selection.provides(chosen),
        "kpack-gfx-selection",
    }
    present.update(["host-gfx-any"] if wanted else [])
    assert all(any(item.name in present for item in choices) for choices in host.requires)


def test_an_unknown_processor_keeps_the_generics_of_its_generation():
    assert set(GPUS) - set(debian_selection.unchosen(["gfx1199"])) == {
        "gfx11-generic",
        "gfx11-7-generic",
    }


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
    effect = apt.simulated(said, Database(present, []), "amd64")
    assert effect == (ids("c amd64 2:2~b+1", "e i386 1"), ids("a amd64 1", "b all 1", "d i386 1"))
    with pytest.raises(KpackError, match="cannot read"):
        apt.simulated("Inst e in a new form\n", Database(present, []), "amd64")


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
    assert dnf.tabled(said, Database(present, [])) == (
        ids("libtop-gfx11-generic x86_64 3:1-1", "lib i686 2-1"),
        ids("old x86_64 1-1", "app noarch 1-1"),
    )


@given(st.integers(0, len(DNF4)))
def test_a_table_that_is_cut_short_is_no_plan(length):
    """Half a plan could pass for the whole of ours."""
    said = DNF4[:length]
    assert (dnf.tabled(said, Database(frozenset(), [])) == Effect()) == ("Summary" not in said)


ENTRIES = st.one_of(st.integers(-1, 4).map(str), st.text("GPU-X0189x+ ", max_size=6))


@given(st.lists(ENTRIES, max_size=5), st.lists(st.integers(0, 3), max_size=4))
def test_no_list_of_devices_names_a_gpu_twice_or_one_that_is_absent(entries, unique_ids):
    for keeps in (visibility.hsa_keeps, visibility.hip_keeps, visibility.hip5_keeps):
        kept = keeps(",".join(entries), unique_ids)
        assert len(set(kept)) == len(kept) and set(kept) <= set(range(len(unique_ids)))
        assert keeps(",".join(map(str, kept)), unique_ids) == kept
