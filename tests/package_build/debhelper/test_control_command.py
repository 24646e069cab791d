"""kpack-pkg control"""

import os
import re
from pathlib import Path

import pytest
from debian.deb822 import Deb822
from hypothesis import given
from hypothesis import strategies as st

from kpack_pkg.package_files.deb.control import Control
from tests.support.debian import SOURCE, stanza
from tests.support.tools import kpack

HOST = stanza(
    "libwork1", "amd64\n# not yet: i386\n arm64", "Multi-Arch: same\nBuild-Profiles: <!a> <b>\n"
)
ORIGINAL = f"# Top.\n{SOURCE}{HOST}\n\n# The documents.{stanza('work-doc', 'all', '')}"


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("debian").mkdir()
    Path("debian/control").write_text(ORIGINAL)
    return Path("debian/control")


def declare(arches, *more, status=0):
    return kpack("control", "--package", "libwork1", "--arches", arches, *more, status=status)


def packages(file):
    paragraphs = Deb822.iter_paragraphs(file.read_text("utf-8-sig").splitlines(), use_apt_pkg=False)
    return {paragraph["Package"]: paragraph for paragraph in paragraphs if "Package" in paragraph}


def test_declare_change_and_check(file):
    declare("gfx1100", "--check", status=1)
    assert file.read_text() == ORIGINAL
    declare('"GFX90A:xnack+;gfx90a:xnack-, gfx1100"')
    first, found = file.read_text(), packages(file)
    suffixes = ["", "-gfx-all", "-gfx90a", "-gfx1100"]
    assert list(found) == [*(f"libwork1{suffix}" for suffix in suffixes), "work-doc"]
    inherited = [
        found["libwork1-gfx90a"][k] for k in ("Architecture", "Multi-Arch", "Build-Profiles")
    ]
    assert inherited == ["amd64 arm64", "same", "<!a> <b>"]
    assert re.sub(r"\nPackage: libwork1-gfx.*\n(?:.+\n)+", "", first) == ORIGINAL
    declare("gfx1100 gfx90a", "--check")
    declare("gfx90a,gfx1200")
    assert {"libwork1-gfx1100", "libwork1-gfx1200"} & set(packages(file)) == {"libwork1-gfx1200"}
    declare("gfx1100 gfx90a")
    assert file.read_text() == first


def test_the_maintainers_edits_stay(file):
    declare("gfx90a gfx908")
    text = file.read_text().replace("GPU code of libwork1 for gfx90a", "my words")
    text = text.replace("Package: libwork1-gfx908", "# Mine.\nPackage: libwork1-gfx908")
    file.write_text(text.replace("Multi-Arch: same\n", "", 1) + stanza("libwork1-gfx803"))
    assert "libwork1-gfx803 was written by hand" in declare("gfx90a").stderr
    device = packages(file)["libwork1-gfx90a"]
    assert device["Description"].startswith("my words") and "Multi-Arch" not in device
    assert "# Mine.\n" in file.read_text() and "libwork1-gfx908" not in packages(file)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: re.sub(r"(?m)^[\w-]+:", lambda match: match[0].upper(), text),
        lambda text: "\n\n" + text.replace("\n\n", "\n \t\n").rstrip("\n"),
    ],
    ids=["Windows", "case", "blanks"],
)
def test_as_people_save_it(file, saved):
    text = saved(ORIGINAL)
    file.write_bytes(text.encode())
    declare("gfx90a")
    assert packages(file)["libwork1-gfx90a"]["Multi-Arch"] == "same"
    result = file.read_bytes().decode()
    assert re.sub(r"\r?\nPackage: libwork1-gfx.*\n(?: ?[\w(].*\n)+", "", result) == text
    assert result.count("\r\n") in (0, result.count("\n"))
    declare("gfx90a", "--check")


LINES = ["A: b", "a:", " more", "\tmore", "# note", "", " ", "Package: x", "B:c: d,"]


@given(st.lists(st.sampled_from(LINES)), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_reading_loses_nothing(lines, newline, ended):
    text = newline.join(
        line for item in lines for line in (["C: c", item] if "more" in item else [item])
    )
    assert str(Control(text + newline * ended)) == text + newline * ended


def test_the_list_comes_from_rocm_target_arch(file, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "give --arches" in kpack("control", "--package", "libwork1", status=2).stderr
    Path("rocm-target-arch").write_text("#!/bin/sh\necho 'gfx803;gfx1201'\n")
    Path("rocm-target-arch").chmod(0o755)
    assert "libwork1's list is a guess" in kpack("control", "--package", "libwork1").stderr
    assert {"libwork1-gfx803", "libwork1-gfx1201"} < set(packages(file))


def test_mistakes(file):
    declare("gfx90a;sm_80", status=2)
    declare(";", status=2)
    for name, words in (("libwork2", "it has: libwork1, work-doc"), ("work-doc", "architecture")):
        assert words in kpack("control", "-p", name, "--arches", "gfx90a", status=1).stderr
    assert file.read_text() == ORIGINAL
    file.write_text(ORIGINAL + "stray words\n")
    assert "debian/control: line" in declare("gfx90a", status=1).stderr
    file.write_text(ORIGINAL.replace("\n", "\r"))
    assert "bare CR" in declare("gfx90a", status=1).stderr


def device_packages(file):
    return [name for name, fields in packages(file).items() if "X-Kpack-Host" in fields]


def test_every_host_at_once(file, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "name a host with --package" in kpack("control", status=2).stderr
    file.write_text(ORIGINAL + stanza("work-tests"))
    declare("gfx90a gfx1100 gfx1101", "--group", "rdna3=gfx1100,gfx1101")
    kpack("control", "-p", "work-tests", "--arches", "gfx900")
    right = packages(file)
    for host in ("libwork1", "work-tests"):  # then any list will do, and no rules are needed
        Path(f"debian/{host}.kpack").write_text("Skip-Empty: yes\nUndeclared: all\n")
    assert "up to date" in kpack("control", "--check").stdout

    file.write_text(re.sub(r"(?m)^Replaces: .*\n", "", file.read_text()))
    said = kpack("control", "--check", status=1).stderr
    assert "--arches gfx90a,gfx1100,gfx1101 --group rdna3=gfx1100,gfx1101" in said
    assert "--package work-tests --arches gfx900" in said
    kpack("control")
    assert packages(file) == right

    kpack("control", "--arches", "gfx1100")
    assert device_packages(file) == [
        *("libwork1-gfx-all", "libwork1-rdna3", "work-tests-gfx-all", "work-tests-gfx1100")
    ]


def test_remove(file):
    declare("gfx90a gfx1100", "--group", "rdna3=gfx1100")
    remove = ["control", "--package", "libwork1", "--remove"]
    declared = file.read_text()
    assert " ".join(remove) in kpack(*remove, "--check", status=1).stderr
    kpack("control", "--remove", status=2)
    kpack(*remove, "--arches", "gfx90a", status=2)
    assert "no package libwork2" in kpack("control", "-p", "libwork2", "--remove", status=1).stderr
    assert file.read_text() == declared
    kpack(*remove)
    assert file.read_text() == ORIGINAL
    assert "up to date" in kpack(*remove).stdout


@pytest.mark.parametrize("name", ["libwork1t64", "libwork2"])
@pytest.mark.parametrize("how", ["declare", "remove", "replace all"])
def test_a_renamed_host(file, name, how):
    declare("gfx90a")
    old = "libwork1" if how == "replace all" else "Package: libwork1\n"
    file.write_text(file.read_text().replace(old, old.replace("libwork1", name)))
    kpack("control", "--arches", "gfx90a", "--check", status=int(how != "replace all"))
    if how == "remove":
        kpack("control", "--package", "libwork1", "--remove")
        assert file.read_text() == ORIGINAL.replace("Package: libwork1\n", f"Package: {name}\n")
    kpack("control", "--package", name, "--arches", "gfx90a")
    assert device_packages(file) == [f"{name}-gfx-all", f"{name}-gfx90a"]


def test_groups_from_the_option_or_the_settings(file):
    arches = "gfx90a gfx1100 gfx1101"
    declare(arches, "--group", "gfx110x", "--group", "idle=gfx900")
    grouped = file.read_text()
    assert device_packages(file) == ["libwork1-gfx-all", "libwork1-gfx90a", "libwork1-gfx110x"]
    members = packages(file)["libwork1-gfx110x"]["X-Kpack-Processors"]
    assert members == "gfx1100 gfx1101 gfx1102 gfx1103"
    assert "dissolves the group gfx110x" in declare(arches).stderr
    assert "gfx110x" not in file.read_text() and "libwork1-gfx1101" in packages(file)
    Path("debian/libwork1.kpack").write_text("Group: gfx110x\n")
    declare(arches)
    assert file.read_text() == grouped
    assert "in two groups" in declare(arches, "--group", "a=gfx1100", status=2).stderr


def test_packages_that_cannot_be_hosts_or_groups(file):
    text = ORIGINAL + stanza("libwork1-dev") + stanza("work-udeb", more="Package-Type: udeb\n")
    file.write_text(text)
    assert "libwork1-dev of its own" in declare("gfx90a", "--group=dev=gfx90a", status=1).stderr
    assert "udeb" in kpack("control", "-p", "work-udeb", "--arches", "gfx90a", status=1).stderr
    assert file.read_text() == text


def test_a_source_with_one_package_is_told_of_debian_tmp(file):
    file.write_text(SOURCE + HOST)
    assert "--destdir=debian/libwork1" in declare("gfx90a").stderr
    assert not declare("gfx900").stderr


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (", dh-sequence-single-binary", ""),
        (", dh-sequence-single-binary <!a>, cmake", ", cmake"),
        (",\n dh-sequence-single-binary,\n# why\n cmake,", ",\n# why\n cmake,"),
        (",\n\tdh-sequence-single-binary, cmake", ",\n\tcmake"),
        (
            ", dh-sequence-single-binary\n# , dh-sequence-single-binary",
            "\n# , dh-sequence-single-binary",
        ),
    ],
)
def test_the_add_on_for_one_package_leaves_the_build_dependencies(file, before, after):
    file.write_text(SOURCE.replace("(= 13)", f"(= 13){before}") + HOST)
    assert "no longer has dh-sequence-single-binary" in declare("gfx90a").stdout
    assert file.read_text().startswith(SOURCE.replace("(= 13)", f"(= 13){after}"))


def test_the_add_on_for_one_package_in_the_rules_is_named(file):
    file.write_text(SOURCE + HOST)
    Path("debian/rules").write_text("%:\n\tdh $@ --with kpack,single-binary\n")
    assert "remove it from debian/rules" in declare("gfx90a").stderr


@pytest.mark.parametrize("level", [13, 14])
def test_the_substvar_is_asked_for_only_below_compat_14(file, level):
    file.write_text(
        ORIGINAL.replace("= 13", f"= {level}").replace("Depends: ${misc:Depends}\n", "")
    )
    assert ("needs ${misc:Depends}" in declare("gfx90a").stderr) == (level == 13)


@pytest.fixture
def rules(file, monkeypatch, tmp_path):
    """gfx90a and gfx1030 are declared, and the distribution's list is gfx906 and gfx1030."""
    lister = Path("rocm-target-arch")
    lister.write_text('#!/bin/sh\necho "${ROCM_TARGET_ARCH_FIXED:-gfx906;gfx1030}"\n')
    lister.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    declare("gfx90a gfx1030")
    return lambda text: Path("debian/rules").write_text(f"{text}\n%:\n\tdh $@ --with kpack\n")


CONFIGURE = "override_dh_auto_configure:\n\tdh_auto_configure -- -DAMDGPU_TARGETS="
DEFAULT = "LIST := $(shell rocm-target-arch)\n"


ARCH = CONFIGURE.replace("configure:", "configure-arch:")
FIXED = "export ROCM_TARGET_ARCH_FIXED = "
BUILD = "override_dh_auto_build:\n\t"


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (f"{FIXED}gfx90a gfx1030", "gfx90a gfx1030"),
        (f"A = gfx908\n{FIXED}$(A);gfx1030", "gfx908 gfx1030"),
        (f'{FIXED}gfx11-generic\n{ARCH}"$(shell rocm-target-arch)"', "gfx11-generic"),
        (f'{CONFIGURE}"gfx90a:xnack-;gfx1100"', "gfx90a gfx1100"),
        (f"{ARCH}gfx900\\;gfx906 \\\n\t -DX=1\n{ARCH.replace('-arch', '-indep')}", "gfx900 gfx906"),
        (f"{ARCH}gfx900 -DAMDGPU_TARGETS=gfx906 -DTEST_GPU_ARCH=gfx803", "gfx906"),
        (f'{DEFAULT}{CONFIGURE}"$(subst gfx906;,,$(LIST))"', "gfx1030"),
        (f'{CONFIGURE}"$$(rocm-target-arch)"', "gfx906 gfx1030"),
        (f"""{CONFIGURE}"$$(rocm-target-arch | sed "s/gfx906;//")" """, "gfx1030"),
        (f"ifdef DEB_HOST_ARCH\nA = gfx900\nendif\n{CONFIGURE}$(A)", "gfx900"),
        (f"{BUILD}cmake '-DCMAKE_HIP_ARCHITECTURES:STRING=gfx900;gfx906'", "gfx900 gfx906"),
        (f"{BUILD}touch ran; $(MAKE) GPU_TARGET='gfx900 gfx906'\n\t+touch ran", "gfx900 gfx906"),
        (f"{BUILD}hipcc --offload-arch=gfx900 --offload-arch=gfx906 a.hip", "gfx900 gfx906"),
        (f"{DEFAULT}{BUILD}./build -a '$(LIST)'", "gfx906 gfx1030"),
        ("$(info a=b)\nexport PYTORCH_ROCM_ARCH = gfx900;gfx906", "gfx900 gfx906"),
        ("export CXXFLAGS += -O2 --offload-arch=gfx900 -g", "gfx900"),
        (DEFAULT, "gfx906 gfx1030"),
    ],
)
def test_the_list_is_that_of_debian_rules(file, rules, monkeypatch, text, wanted):
    monkeypatch.setenv("GPU_TARGETS", "gfx1201")  # the packager's shell has no say
    rules(text)
    kpack("control", "--check", status=int(wanted != "gfx90a gfx1030"))
    assert not kpack("control").stderr
    assert device_packages(file)[1:] == [f"libwork1-{name}" for name in wanted.split()]
    kpack("control", "--check")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        ("# rocm-target-arch is not used", "it sets no list"),
        ("$(error a file is missing)", "a file is missing"),
        (f"{DEFAULT}{CONFIGURE}all", "it sets -DAMDGPU_TARGETS to 'all'"),
        (f"{CONFIGURE}$(NOTHING)", "it leaves -DAMDGPU_TARGETS empty"),
        (f"{BUILD}for a in $(A); do cmake -DGPU_TARGETS=$$a; done", "only the build can expand"),
        (f"{ARCH}gfx906\n\tcmake -DGPU_TARGETS=gfx1030", "different lists"),
        (f"{DEFAULT}{BUILD}./build -a gfx906", "it names gfx906 in no setting"),
        (f"{DEFAULT}SOME = $(filter-out gfx803,$(LIST))", "may change that list"),
    ],
)
def test_a_guess_changes_nothing_and_never_passes_the_check(file, rules, text, doubt):
    rules(text)
    declare("gfx906 gfx1030")  # which the guess would even confirm
    before = file.read_text()
    assert doubt in kpack("control").stderr and file.read_text() == before
    said = kpack("control", "--check", status=1).stderr
    assert doubt in said and "give --arches" in said
    kpack("control", "--check", "--arches", "gfx906 gfx1030")


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ("Skip-Empty: yes", "gfx906 gfx90a gfx1030"),
        ("Undeclared: all", "gfx1030"),
        ("Skip-Empty: yes\nUndeclared: all", "gfx90a gfx1030"),
    ],
)
def test_a_difference_that_the_settings_allow_changes_nothing(file, rules, settings, wanted):
    rules(DEFAULT)
    Path("debian/libwork1.kpack").write_text(settings)
    kpack("control")
    assert device_packages(file)[1:] == [f"libwork1-{name}" for name in wanted.split()]


@pytest.mark.parametrize(
    ("host", "restriction", "wanted"),
    [
        ("any", "amd64 arm64", "amd64 arm64"),
        ("amd64 i386", "linux-amd64 arm64", "amd64"),
        ("amd64 i386", "!i386", "amd64"),
        ("any", "!i386", None),
    ],
)
def test_device_packages_exist_only_where_the_source_depends_on_us(file, host, restriction, wanted):
    source = SOURCE.replace("(= 13)", f"(= 13),\n dh-sequence-kpack [{restriction}]")
    file.write_text(source + stanza("libwork1", host))
    said = declare("gfx90a", status=0 if wanted else 1).stderr
    if wanted:
        assert {packages(file)[name]["Architecture"] for name in device_packages(file)} == {wanted}
    else:
        assert "list the architectures that have HIP" in said
