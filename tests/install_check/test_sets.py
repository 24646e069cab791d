"""A set passes only if installing it gives each GPU its code, and a sound set always passes."""

import os
import re

import pytest

from kpack_pkg.package_files.detect import is_debug_package

pytestmark = pytest.mark.slow


@pytest.fixture
def packages(sound_set, tmp_path):
    return sound_set.copy(tmp_path)


def test_the_sound_set(packages):
    done = packages.verify(status=0)
    assert "ok: 2 offloaded binaries" in done.stdout and not done.stderr
    assert "in 6 archives, and 7 loose files" in done.stdout  # one is a debug archive
    assert "not judged" not in done.stdout


def our_relations(part):
    for field, relations in part.relations.items():
        ours = [text for text in relations if re.match(r"\(?lib(base|data)\b(?!\.so)", text)]
        if field == "Conflicts":
            ours = [text for text in ours if text not in part.relations["Breaks"]]
        yield from ((field, text) for text in ours[:: 20 if field == "Obsoletes" else 1])


def test_each_relation_of_ours_is_required(sound_set, tmp_path):
    missed = []
    for part in sound_set.parts:
        if part.name == "tools" or is_debug_package(part.name):
            continue
        for number, (field, relation) in enumerate(our_relations(part)):
            packages = sound_set.copy(tmp_path / f"{part.name}-{number}")
            relations = packages.edit(part).relations
            for key in {field, "Conflicts" if field == "Breaks" else field}:  # these count alike
                relations[key] = [text for text in relations[key] if text != relation]
            if not packages.findings():
                missed.append((part.name, field, relation))
    assert not missed, "\n".join(map(str, missed))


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


def debug_package(packages):
    return "libbase-gfx90a-" + {"deb": "dbgsym", "rpm": "debuginfo"}[packages.kind]


def forget_manifests(packages):
    """A packager may drop them."""
    for host in ("libbase", "libdata"):
        packages.edit(host).find("*.json").unlink()


def repack(packages):
    """Raise the version, but keep satisfying those who ask for the old one."""
    old, new = packages.version, packages.version + "+0kpack1"
    for part in [part for part in packages.parts if part.name.startswith("libdata")]:
        part = packages.edit(part)
        part.version = new
        part.replace(old, new)
    packages["libdata"].relations["Provides"].append(packages.exact("libdata", old))


sound()(forget_manifests)
sound()(repack)


@sound()
def without_debug_packages(packages):
    packages.parts = [p for p in packages.parts if not p.name.endswith(("-dbgsym", "-debuginfo"))]


@sound()
def with_our_own_packages(packages):
    for name in ("kpack-gfx-default", "libhipkpack1", "kpack-pkg"):
        packages.empty(name)
    packages.empty("kpack-gfx-selection", Provides=["kpack-skip-gfx906"])


@sound()
def with_another_architecture(packages):
    packages.add_release(architecture=packages.OTHER_ARCHITECTURE)


@sound()
def with_a_later_release_that_has_other_files(packages):
    later = packages.version.replace("1.0", "2.0")
    packages.add_release(version=later)
    parts = {part.name: part for part in packages.parts if part.version == later}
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


@sound()
def with_alternatives_of_the_packagers_own(packages):
    either = "libdata | libother" if packages.kind == "deb" else "(libdata or libother)"
    packages.empty("libother").relations["Conflicts"].append("libdata")
    packages.edit("libbase").relations[packages.REQUIRES].append(either)


@sound(kinds=RPM)
def with_one_file_in_two_packages(packages):
    for name in ("libdata-gfx90a", "libdata-gfx906"):
        (packages.edit(name).tree / "usr/NOTICE").write_text("the same in both")


@pytest.mark.parametrize(("sound_set", "change", "_"), SOUND, indirect=["sound_set"])
def test_a_sound_set_passes(packages, change, _):
    change(packages)
    assert packages.findings() == []


# Each of these has the words of a finding.


@faulty("built for gfx906 too")
def a_device_package_is_missing(packages):
    packages.remove("libbase-gfx906")


@faulty("table_gfx906.dat to libdata-gfx906, but no package")
def a_package_of_loose_files_is_missing(packages):
    packages.remove("libdata-gfx906")


@faulty("the set lacks libbase-gfx-all")
def the_package_for_all_is_missing(packages):
    packages.remove("libbase-gfx-all")


@faulty("the set has GPU code of libdata, but not that package")
def the_host_is_missing(packages):
    packages.remove("libdata")


@faulty("libbase-gfx906 has code for binaries that no package holds")
def the_library_is_missing(packages):
    packages.edit("libbase").find("libbase.so").unlink()


@faulty("libdata lacks '")
def the_host_requires_nothing(packages):
    packages.edit("libdata").relations[packages.REQUIRES] = []


@faulty(" 1.0-1 has GPU code of libdata 1.0-1+b1", kinds=DEB)
def the_host_alone_was_rebuilt(packages):
    packages.edit("libdata").version += "+b1"


@faulty("built for gfx906 too")
def a_package_is_for_another_architecture(packages):
    packages.edit("libbase-gfx906").architecture = packages.OTHER_ARCHITECTURE


@faulty("libbase-gfx906 has /usr/lib")
def two_packages_have_each_others_name(packages):
    first, second = packages.edit("libbase-gfx906"), packages.edit("libbase-gfx90a")
    first.name, second.name = second.name, first.name


@faulty("_gfx90a.kpack, which is for another GPU")
def two_archives_have_changed_places(packages):
    packages.edit("libbase").find("*.json").unlink()
    packages.move("*gfx906.kpack", "libbase-gfx906", "libbase-gfx90a")
    packages.move("*gfx90a.kpack", "libbase-gfx90a", "libbase-gfx906")


@faulty("libbase lacks '")
def something_else_satisfies_the_host(packages):
    other = " | libc6" if packages.kind == "deb" else " or glibc"
    packages.edit("libbase").replace("kpack-skip-gfx906", f"kpack-skip-gfx906{other}")


@faulty("which does not fit its code")
def a_selection_brings_another_gpus_code(packages):
    requires = packages.edit("libbase").relations[packages.REQUIRES]
    relation = next(text for text in requires if "skip-gfx90a" in text)
    requires.append(relation.replace("skip-gfx90a", "skip-gfx1100"))


@faulty("helper provides kpack-skip-gfx906")
def a_package_of_the_set_skips_a_gpu(packages):
    packages.empty("helper", Provides=["kpack-skip-gfx906"]).version = packages.version


@faulty("libbase-gfx906 provides libbase-gfx90a")
def a_package_passes_for_another(packages):
    packages.edit("libbase-gfx906").relations["Provides"].append(packages.exact("libbase-gfx90a"))


@faulty("libdata-gfx906 cannot be installed with libdata-gfx90a")
def two_device_packages_conflict(packages):
    packages.edit("libdata-gfx906").relations["Conflicts"].append("libdata-gfx90a")


@faulty("libdata cannot be installed with libdata-gfx906", kinds=RPM)
def the_host_obsoletes_its_own_package(packages):
    packages.edit("libdata").relations["Obsoletes"].append("libdata-gfx906")


@faulty("make it require libbase at the exact version")
def a_program_does_not_require_its_host(packages):
    packages.edit("tools").drop(packages.REQUIRES, "libbase")


@faulty("make it require libbase at the exact version")
def a_program_takes_a_later_host(packages):
    packages.edit("tools").replace("= ", ">= ")


@faulty("calls the bridge, but does not depend on it")
def the_bridge_is_not_required(packages):
    packages.edit("libbase").drop(packages.REQUIRES, "libhipkpack")


@faulty("libbase-gfx906 is 'Multi-Arch: foreign'", kinds=DEB)
def another_architecture_would_do(packages):
    packages.edit("libbase-gfx906").multi_arch = "foreign"


@faulty("Kernels_gfx90a.dat to libbase-gfx90a, but no package")
def a_loose_file_is_missing(packages):
    packages.edit("libbase-gfx90a").find("Kernels*").unlink()


@faulty("table_gfx906.dat is not what libdata gave away")
def a_loose_file_is_another_builds(packages):
    packages.edit("libdata-gfx906").find("*.dat").write_bytes(b"other")


@faulty("link_gfx90a.dat is not what libbase gave away")
def a_link_leads_elsewhere(packages):
    link = packages.edit("libbase-gfx90a").find("link*")
    link.unlink()
    link.symlink_to("Kernels_gfx1101.dat")


@faulty("which libbase gave to libbase-gfx12-generic")
def a_generics_loose_file_is_in_another_package(packages):
    packages.move("Kernels*", "libbase-gfx12-generic", "libbase-gfx90a")


@faulty("libbase-gfx906 lacks '")
def a_shared_file_is_out_of_reach(packages):
    manifest = packages.edit("libbase").find("*.json")
    before, name, after = manifest.read_text().partition('"gfx906": {')
    manifest.write_text(before + name + after.replace('"needs": []', '"needs": ["gfx90a"]', 1))


@faulty("libdata-gfx906 and libdata-gfx90a both have /README")
def two_packages_clash(packages):
    for name in ("libdata-gfx906", "libdata-gfx90a"):
        (packages.edit(name).tree / "README").write_text(name)


@faulty("not every user can read")
def an_archive_is_private(packages):
    packages.edit("libbase-gfx906").find("*.kpack").chmod(0o600)


@faulty("not every user can read")
def a_folder_is_private(packages):
    packages.edit("libdata-gfx906").find("library").chmod(0o750)


@faulty("which an interrupted run left")
def a_temporary_file_was_packed(packages):
    (packages.edit("libdata").tree / ".kpack-tmp-journal").touch()


@faulty("this manifest is damaged")
def the_manifest_is_cut_short(packages):
    os.truncate(packages.edit("libdata").find("*.json"), 100)


@faulty(".debug: truncated")
def a_debug_archive_is_cut_short(packages):
    os.truncate(packages.edit(debug_package(packages)).find("*.debug"), 100)


@faulty("needs libdata-vega {version}, which the set lacks")
def an_old_set_lacks_a_group(packages):
    forget_manifests(packages)
    packages.remove("libdata-gfx906")
    for name in ("libdata", "libdata-gfx-all"):
        packages.edit(name).replace("libdata-gfx906", "libdata-vega")


@faulty("libdata-gfx906 holds no GPU code")
def an_old_package_is_empty(packages):
    forget_manifests(packages)
    packages.edit("libdata-gfx906").find("*.dat").unlink()


@faulty("table_gfx906.dat, which is for another GPU")
def old_packages_have_each_others_files(packages):
    forget_manifests(packages)
    packages.move("*906.dat", "libdata-gfx906", "libdata-gfx90a")
    packages.move("*90a.dat", "libdata-gfx90a", "libdata-gfx906")


@pytest.mark.parametrize(("sound_set", "change", "details"), FAULTY, indirect=["sound_set"])
def test_a_faulty_set_fails(packages, change, details):
    (words,) = details
    change(packages)
    assert words.format(version=packages.version) in "\n".join(packages.findings())
