"""A set passes only if installing it gives each GPU its code, and a sound set always passes."""

import os
import random

import pytest

from tests.support.damage import damage
from tests.support.managers import Wish, own_packages, real_manager, wishes
from tests.support.sharing import shared_fixture

pytestmark = pytest.mark.slow

# KPACK_SET_SEEDS=500 damages the sets in many more ways, and tries every wish on each.
SEEDS = int(os.environ.get("KPACK_SET_SEEDS", 0))


@pytest.fixture
def packages(sound_set, tmp_path):
    return sound_set.copy(tmp_path)


@shared_fixture
def own(tmp_path_factory):
    return {kind: own_packages(kind, tmp_path_factory.mktemp("own")) for kind in ("deb", "rpm")}


@pytest.fixture
def really(packages, own, tmp_path):
    """What goes wrong when the real package manager is asked, or None."""

    def ask(wanted, installs=False):
        manager = real_manager(packages, own[packages.kind], tmp_path / "machine")
        return manager.first_fault(wanted, installs)

    return ask


def test_the_sound_set(packages, really):
    done = packages.verify(status=0)
    assert "ok: 2 offloaded binaries" in done.stdout and not done.stderr
    assert "in 6 archives, and 7 loose files" in done.stdout  # one is a debug archive
    assert really(wishes(packages.kind), installs=True) is None


def cases(table):
    """Decorate a change that applies to a format, or to both. `details` go into the table too."""

    def decorator(*details, kinds=("deb", "rpm")):
        def add(change):
            table.extend(
                pytest.param(kind, change, details, id=f"{kind}-{change.__name__}")
                for kind in kinds
            )

        return add

    return decorator


SOUND, FAULTY, DEB, RPM = [], [], ["deb"], ["rpm"]
sound, faulty = cases(SOUND), cases(FAULTY)
PLAIN, DATA, TOOLS = Wish("libbase"), Wish("libdata"), Wish("tools")


def selecting(*gpus, host="libbase"):
    return Wish(host, gpus, gpus)


def naming(gpu, host="libbase"):
    return Wish(host, (gpu,), (), (f"{host}-{gpu}",))


def debug_package(packages):
    return "libbase-gfx90a-" + {"deb": "dbgsym", "rpm": "debuginfo"}[packages.kind]


def forget_manifests(packages):
    """As release 0.1 built them."""
    for host in ("libbase", "libdata"):
        packages.edit(host).find("*.json").unlink()


def repack(packages):
    """Raise the version, but keep satisfying those who ask for the old one."""
    old, new = packages.version, packages.version + "+0kpack1"
    for part in [part for part in packages.parts if part.name.startswith("libdata")]:
        part = packages.edit(part)
        part.version = new
        part.replace(old, new)
        if packages.kind == "deb" and part.relations["Breaks"]:
            part.relations["Breaks"] = [f"libdata (<< {old})"]
            part.relations["Conflicts"] = [f"libdata (>> {new})"]
    packages["libdata"].relations["Provides"].append(packages.exact("libdata", old))


sound()(forget_manifests)
sound()(repack)


@sound()
def without_debug_packages(packages):
    packages.parts = [p for p in packages.parts if not p.name.endswith(("-dbgsym", "-debuginfo"))]


@sound()
def with_our_own_packages(packages):
    names = {
        "deb": ["kpack-gfx-default", "kpack-gfx-selection", "libhipkpack1", "dh-kpack"],
        "rpm": ["kpack-gfx90a", "kpack-gfx908", "kpack-gfx-none", "libhipkpack", "kpack-pkg"],
    }
    for name in names[packages.kind]:
        packages.empty(name)


@sound()
def with_another_architecture(packages):
    packages.add_release(architecture=packages.OTHER_ARCHITECTURE)


@sound()
def with_a_later_release_that_has_other_files_and_groups(packages):
    later = packages.version.replace("1.0", "2.0")
    packages.add_release(version=later)
    parts = {part.name: part for part in packages.parts if part.version == later}
    parts["libbase-gfx906"].name = "libbase-vega"
    parts["libbase-gfx906"].relations["Provides"].append(packages.exact("libbase-gfx906", later))
    for name in ("libbase", "libbase-gfx-all"):
        parts[name].replace("libbase-gfx906(x86-64)", "libbase-gfx906")
    parts["libdata-gfx90a"].find("*.dat").write_bytes(b"better")
    parts["libdata"].find("*.json").unlink()
    packages.parts.remove(parts["tools"])


@sound()
def with_an_older_device_package_left_over(packages):
    part = packages.twin("libbase-gfx906")
    part.version = packages.version + "~rc"
    part.replace(packages.version, part.version)


@sound()
def with_a_fat_release(packages):
    packages.empty("libdata")


@sound()
def with_relations_on_the_distribution(packages):
    either, old = {
        "deb": ("libhip (>= 7) | libhip-new:any", "libhip (<< 5)"),
        "rpm": ("(libhip >= 7 or (libhip-new >= 1 with libhip-new < 2))", "libhip < 5"),
    }[packages.kind]
    relations = packages.edit("libbase").relations
    relations[packages.REQUIRES] += [either, "libhip", "libother-gfx-all", "libbase-data"]
    relations["Conflicts"] += [old, "unrelated"]


@sound()
def with_all_code_in_one_package(packages):
    """As someone may pack a tree that `offload` split."""
    host = packages.edit("libbase")
    host.find("*.json").unlink()
    host.relations[packages.REQUIRES] = ["libhipkpack1"]
    for part in [part for part in packages.parts if part.name.startswith("libbase-")]:
        part = packages.edit(part)
        for path in list(part.tree.rglob("*.kpack")):
            packages.move(path.name, part, host)
        packages.parts.remove(part)


@sound()
def with_a_library_that_is_private_too(packages):
    packages.edit("libdata").find("*.json").chmod(0o640)
    packages.edit("libdata-gfx90a").find("*.dat").chmod(0o640)


@sound(kinds=RPM)
def with_the_relations_of_the_first_release(packages):
    suffixes = ("gfx906", "gfx90a", "gfx12-generic")
    packages.edit("libbase").relations["Requires"] = [
        "libhipkpack",
        f"({packages.exact('libbase-gfx-all')} or kpack-{' or kpack-'.join(suffixes)})",
        *(f"({packages.exact(f'libbase-{name}')} if kpack-{name})" for name in suffixes),
    ]
    # That release had no groups, so let every selection bring this one.
    packages["libbase"].relations["Requires"].append(packages.exact("libbase-rdna3"))


@sound(kinds=RPM)
def with_one_file_in_two_packages(packages):
    packages.move("table_gfx90a.dat", "libdata-gfx90a", "libdata-gfx906", keep=True)


@pytest.mark.parametrize(("sound_set", "change", "_"), SOUND, indirect=["sound_set"])
def test_a_sound_set_passes(packages, change, _):
    change(packages)
    assert packages.findings() == []


# Each of these has the words of a finding, and what a user would do to meet the fault.


@faulty("built for gfx906 too", None)
def a_device_package_is_missing(packages):
    packages.remove("libbase-gfx906")


@faulty("table_gfx906.dat to libdata-gfx906, but no package", DATA)
def a_package_of_loose_files_is_missing(packages):
    packages.remove("libdata-gfx906")


@faulty("needs libbase-gfx-all", Wish("libbase", selected=(), also=("libbase-gfx-all",)))
def the_package_for_all_is_missing(packages):
    packages.remove("libbase-gfx-all")


@faulty("the set has GPU code of libdata, but not that package", None)
def the_host_is_missing(packages):
    packages.remove("libdata")


@faulty("libbase-gfx906 has code for binaries that no package holds", None)
def the_library_is_missing(packages):
    packages.edit("libbase").find("libbase.so").unlink()


@faulty("leaves gfx906 without", Wish("libdata", selected=(), also=("libdata-gfx-all",)))
def the_package_for_all_forgets_one(packages):
    packages.edit("libdata-gfx-all").drop(packages.REQUIRES, "gfx906")


@faulty("installing libdata leaves", None)
def the_host_requires_nothing(packages):
    packages.edit("libdata").relations[packages.REQUIRES] = []


@faulty("conflicts with libdata 1.0-1+b1", DATA, kinds=DEB)
def the_host_alone_was_rebuilt(packages):
    packages.edit("libdata").version += "+b1"


@faulty("the set offers only as 1.0-1 for arm64", PLAIN, kinds=DEB)
def a_package_is_for_another_architecture(packages):
    packages.edit("libbase-gfx906").architecture = "arm64"


@faulty("the set offers only as 1.0-2 for amd64", DATA, kinds=DEB)
def a_newer_device_package_hides_the_right_one(packages):
    part = packages.twin("libdata-gfx906")
    part.version = "1.0-2"
    part.replace("1.0-1", "1.0-2")


@faulty("with gfx906 selected leaves gfx906 without", selecting("gfx906"))
def two_packages_have_each_others_name(packages):
    first, second = packages.edit("libbase-gfx906"), packages.edit("libbase-gfx90a")
    first.name, second.name = second.name, first.name


@faulty("libdata-gfx906 {version} conflicts with libdata-gfx90a", None)
def two_device_packages_conflict(packages):
    packages.edit("libdata-gfx906").relations["Conflicts"].append("libdata-gfx90a")


@faulty("conflicts with libhip", None)
def a_device_package_conflicts_with_the_runtime(packages):
    packages.edit("libdata").relations[packages.REQUIRES].append("libhip")
    packages.edit("libdata-gfx906").relations["Conflicts"].append("libhip")


@faulty("libdata {version} conflicts with libdata-gfx906", DATA, kinds=RPM)
def the_host_obsoletes_its_own_package(packages):
    packages.edit("libdata").relations["Obsoletes"].append("libdata-gfx906")


@faulty("with gfx1101 selected leaves gfx1101 without", selecting("gfx1101"), kinds=DEB)
def a_selection_brings_nothing(packages):
    packages.edit("libbase").drop("Depends", "skip-gfx1101")


@faulty("with gfx1201 and another GPU", selecting("gfx1201", "gfx90a"), kinds=RPM)
def a_member_of_a_generic_is_unknown(packages):
    packages.edit("libbase").replace(" or kpack-gfx1201", "")


@faulty("with gfx902 selected leaves gfx902 without", None, kinds=RPM)
def a_sibling_is_promised_and_not_brought(packages):
    packages.edit("libdata").replace(" if (kpack-gfx803 or kpack-gfx900 or kpack-gfx902", " if (x")
    packages["libdata"].replace("kpack-gfx-none", "kpack-gfx-none or kpack-gfx902")
    manifest = packages["libdata"].find("*.json")
    manifest.write_text(manifest.read_text().replace('"gfx90a"\n', '"gfx90a", "gfx900"\n'))
    packages["libdata"].relations["Requires"].append("(libdata-gfx90a if kpack-gfx900)")


@faulty("conflicts with kpack-gfx-none", Wish("libdata", (), ()), kinds=RPM)
def a_build_root_cannot_have_it(packages):
    packages.edit("libdata").relations["Conflicts"].append("kpack-gfx-none")


@faulty("installing libbase leaves", PLAIN, kinds=DEB)
def the_relations_are_in_the_wrong_order(packages):
    depends = packages.edit("libbase").relations["Depends"]
    depends[:2] = depends[1], depends[0]


@faulty("installing libdata leaves", DATA, kinds=DEB)
def any_gpu_comes_before_all(packages):
    packages.edit("libdata").relations["Depends"] = [
        "libdata-gfx-any (= 1.0-1) | libdata-gfx-all (= 1.0-1)"
    ]


@faulty("installing libdata leaves", None, kinds=DEB)
def the_new_solver_of_apt_is_content_with_one(packages):
    packages.edit("libdata").relations["Depends"].append("libdata-gfx90a")


@faulty("installing libdata leaves", DATA, kinds=DEB)
def a_recommendation_comes_first(packages):
    packages.empty("helper", Recommends=["libdata-gfx90a"])
    packages.edit("libdata").relations["Depends"].insert(0, "helper")


@faulty("installing libdata leaves", None, kinds=DEB)
def the_distribution_satisfies_the_host(packages):
    packages.edit("libdata").relations["Depends"][0] += " | libc6"


@faulty("installing libbase leaves", PLAIN, kinds=RPM)
def nothing_steers_dnf_away_from_the_selectors(packages):
    packages.edit("libbase").relations["Suggests"] = []
    packages.edit("libbase-gfx906").relations["Enhances"] = []


@faulty("installing libbase leaves", PLAIN, kinds=RPM)
def a_selector_is_recommended(packages):
    packages.edit("libbase").relations["Recommends"].append("kpack-gfx90a")


@faulty("installing libbase leaves", None, kinds=RPM)
def a_selector_is_as_welcome_as_the_code(packages):
    packages.edit("libbase").relations["Suggests"].append("kpack-gfx90a")
    for part in [part for part in packages.parts if part.name.startswith("libbase")]:
        part = packages.edit(part)
        part.name = part.name.replace("libbase-rdna3", "a-group")  # which dnf would try first
        part.replace("libbase-rdna3", "a-group")
        part.replace("libbase-gfx906(x86-64) = 3:1.0-1 and libbase-gfx90a(x86-64)", "a-group")


@faulty("installing tools leaves gfx90a without", TOOLS, kinds=DEB)
def one_host_spoils_another(packages):
    packages.edit("libbase-gfx906").relations["Provides"].append("libdata-gfx-any (= 1.0-1)")


@faulty("together with libbase-gfx1201 leaves", naming("gfx1201"))
def a_name_leads_to_the_wrong_package(packages):
    generic, other = packages.edit("libbase-gfx12-generic"), packages.edit("libbase-gfx906")
    other.relations["Provides"].append(packages.exact("libbase-gfx1201"))
    generic.drop("Provides", "gfx1201")


@faulty("no package is or provides libbase-gfx1101", naming("gfx1101"), kinds=DEB)
def a_group_hides_its_member(packages):
    packages.edit("libbase-rdna3").drop("Provides", "gfx1101")


@faulty("libdata-gfx906 can be installed with another version", None, kinds=DEB)
def a_newer_host_is_not_ruled_out(packages):
    packages.edit("libdata-gfx906").drop("Breaks", ">>")


@faulty("libbase-gfx906 can be installed with another version", None, kinds=DEB)
def an_older_host_is_not_ruled_out(packages):
    packages.edit("libbase-gfx906").drop("Breaks", "<<")


@faulty("libdata-gfx906 can be installed with another version", None, kinds=RPM)
def any_host_will_do(packages):
    packages.edit("libdata-gfx906").relations["Requires"] = ["libdata"]


@faulty("libdata-gfx906 can be installed with another version", None, kinds=DEB)
def an_older_host_is_not_ruled_out_after_a_repack(packages):
    repack(packages)
    packages["libdata-gfx906"].relations["Breaks"] = []


@faulty("make it require libbase at the exact version", None)
def a_program_does_not_require_its_host(packages):
    packages.edit("tools").drop(packages.REQUIRES, "libbase")


@faulty("make it require libbase at the exact version", None)
def a_program_takes_a_later_host(packages):
    packages.edit("tools").replace("= ", ">= ")


@faulty("calls the bridge, but does not depend on it", PLAIN)
def the_bridge_is_not_required(packages):
    packages.edit("libbase").drop(packages.REQUIRES, "libhipkpack")


@faulty("give it 'Replaces: libdata (<< 1.0-1)'", None, kinds=DEB)
def the_fat_package_is_not_replaced(packages):
    packages.edit("libdata-gfx906").relations["Replaces"] = []


@faulty("libbase-gfx906 is 'Multi-Arch: foreign'", None, kinds=DEB)
def another_architecture_would_do(packages):
    packages.edit("libbase-gfx906").multi_arch = "foreign"


@faulty("Kernels_gfx90a.dat to libbase-gfx90a, but no package", None)
def a_loose_file_is_missing(packages):
    packages.edit("libbase-gfx90a").find("Kernels*").unlink()


@faulty("table_gfx906.dat is not what libdata gave away", None)
def a_loose_file_is_another_builds(packages):
    packages.edit("libdata-gfx906").find("*.dat").write_bytes(b"other")


@faulty("link_gfx90a.dat is not what libbase gave away", None)
def a_link_leads_elsewhere(packages):
    link = packages.edit("libbase-gfx90a").find("link*")
    link.unlink()
    link.symlink_to("Kernels_gfx1101.dat")


@faulty("leaves gfx12-generic without", None)
def a_generics_loose_file_is_in_another_package(packages):
    packages.move("Kernels*", "libbase-gfx12-generic", "libbase-gfx90a")


@faulty("with gfx906 selected leaves gfx906 without", None)
def a_shared_file_is_out_of_reach(packages):
    manifest = packages.edit("libbase").find("*.json")
    before, name, after = manifest.read_text().partition('"gfx906": {')
    manifest.write_text(before + name + after.replace('"needs": []', '"needs": ["gfx90a"]', 1))


@faulty("libdata-gfx906 and libdata-gfx90a both have /README", "install")
def two_packages_clash(packages):
    for name in ("libdata-gfx906", "libdata-gfx90a"):
        (packages.edit(name).tree / "README").write_text(name)


@faulty("not every user can read", None)
def an_archive_is_private(packages):
    packages.edit("libbase-gfx906").find("*.kpack").chmod(0o600)


@faulty("not every user can read", None)
def a_folder_is_private(packages):
    packages.edit("libdata-gfx906").find("library").chmod(0o750)


@faulty("which an interrupted run left", None)
def a_temporary_file_was_packed(packages):
    (packages.edit("libdata").tree / ".kpack-tmp-journal").touch()


@faulty("this manifest is damaged", None)
def the_manifest_is_cut_short(packages):
    os.truncate(packages.edit("libdata").find("*.json"), 100)


@faulty(".debug: truncated", None)
def a_debug_archive_is_cut_short(packages):
    os.truncate(packages.edit(debug_package(packages)).find("*.debug"), 100)


@faulty("installing libdata leaves", None)
def an_old_host_requires_nothing(packages):
    forget_manifests(packages)
    packages["libdata"].relations[packages.REQUIRES] = []


@faulty("needs libdata-vega = {version}, which the set lacks", None)
def an_old_set_lacks_a_group(packages):
    forget_manifests(packages)
    packages.remove("libdata-gfx906")
    for name in ("libdata", "libdata-gfx-all"):
        packages.edit(name).replace("libdata-gfx906", "libdata-vega")


@faulty("libdata-gfx906 holds no GPU code", None)
def an_old_package_is_empty(packages):
    forget_manifests(packages)
    packages.edit("libdata-gfx906").find("*.dat").unlink()


@faulty("leaves gfx906 without", None)
def old_packages_have_each_others_files(packages):
    forget_manifests(packages)
    packages.move("*906.dat", "libdata-gfx906", "libdata-gfx90a")
    packages.move("*90a.dat", "libdata-gfx90a", "libdata-gfx906")


@pytest.mark.parametrize(("sound_set", "change", "details"), FAULTY, indirect=["sound_set"])
def test_a_faulty_set_fails(packages, really, change, details):
    words, wish = details
    change(packages)
    assert words.format(version=packages.version) in "\n".join(packages.findings())
    if wish == "install":
        assert "README" in really([], installs=True)[1]
    elif wish:
        assert really([wish])


@pytest.mark.parametrize("seed", range(SEEDS or 12))
def test_what_passes_is_whole(packages, really, seed):
    chance = random.Random(seed)
    changes = damage(packages, chance)
    findings = packages.findings()
    if SEEDS or not findings:
        assert packages.verify().returncode == bool(findings), changes
    if not findings:
        wanted = wishes(packages.kind)
        if packages.kind == "deb" and not SEEDS:  # each takes a run of apt
            wanted = wanted[:3] + chance.sample(wanted[3:], 3)
        assert really(wanted, installs=bool(SEEDS)) is None, changes
