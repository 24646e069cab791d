"""scan, verify and doctor on .deb, .rpm and .changes files."""

import io
import json
import shutil
import tarfile

import pytest

from tests.support import debian, forge, rpm
from tests.support.sharing import shared_fixture
from tests.support.tools import kpack, run, snapshot

pytestmark = pytest.mark.slow


@shared_fixture(params=["deb", "rpm"])
def builds(request, tmp_path_factory, installed, build):
    """Two builds of one version with different code, and a fat one: suffix -> file."""
    found = {}
    for kind in ("first", "other", "fat"):
        folder = tmp_path_factory.mktemp(kind)
        library = build.link([build.raw_unit(forge.sample(kind))], "lib")
        if request.param == "deb":
            source = debian.Source(folder, installed, library)
            packages = source.build(DEB_BUILD_OPTIONS="nokpack" * (kind == "fat"))
        else:
            project = rpm.Project(folder, installed, rpm.rpmbuild("system"), library)
            packages = project.build(*["--without=kpack"] * (kind == "fat"))
        found[kind] = {name.partition("-")[2]: item.path for name, item in packages.items()}
    return found


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Nothing may be left in the folder for temporary files."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    yield folder
    assert not list(folder.iterdir())


def test_scan_tells_what_a_split_would_save(builds, scratch):
    fat = builds["fat"][""]
    (report,) = json.loads(kpack("scan", "--json", fat).stdout)["files"]
    assert report["path"].startswith(f"{fat}/usr/lib")
    assert {"gfx90a", "gfx1100"} < {item["target"] for item in report["objects"]}
    said = kpack("scan", fat).output
    assert "gfx1100" in said and "static-library" not in said and str(scratch) not in said


def test_verify_accepts_a_whole_set(builds):
    assert (
        "ok: 1 offloaded binary, 1 wrapper, 2 code"
        in kpack("verify", *builds["first"].values()).stdout
    )


def test_verify_misses_a_device_package(builds):
    files = (path for suffix, path in builds["first"].items() if suffix != "gfx90a")
    said = kpack("verify", *files, status=1).stdout
    assert "libwork.so.1" in said and "gfx90a" in said


def test_verify_knows_a_package_of_another_build(builds, scratch):
    files = {**builds["first"], "gfx90a": builds["other"]["gfx90a"]}
    said = kpack("verify", *files.values(), status=1).stdout
    assert "another build" in said and str(scratch) not in said


def test_verify_wants_the_code_to_be_required(builds):
    files = (path for suffix, path in builds["first"].items() if suffix != "gfx-all")
    assert (
        "-gfx-all" in kpack("verify", *files, status=1).stdout.partition("which the set lacks")[0]
    )


def test_doctor_answers_for_packages(builds):
    files = builds["first"][""], builds["first"]["gfx90a"]
    kpack("doctor", *files, "--gpu=gfx90a")
    report = json.loads(kpack("doctor", *files, "--gpu=gfx1100", "--json", status=1).stdout)
    command = {
        ".deb": "apt install --mark-auto --no-remove libwork1-gfx1100:amd64=1.0-1",
        ".rpm": "dnf install work-gfx1100-3:1.0-1.x86_64",
    }
    assert report["commands"] == [command[files[0].suffix]]
    assert report["results"][0]["path"].startswith(f"{files[0]}/usr/lib")


@pytest.mark.parametrize("verb", ["scan", "verify"])
@pytest.mark.parametrize("share", [0.05, 0.5, 0.98])
def test_a_package_that_was_cut_short(builds, verb, share, tmp_path):
    data, path = (
        builds["fat"][""].read_bytes(),
        tmp_path / f"cut %{{x}} *{builds['fat'][''].suffix}",
    )
    path.write_bytes(data[: int(len(data) * share)])
    assert path.name in kpack(verb, path, status=1).stderr


def test_a_changes_file(source, tmp_path):
    debs = source.build()
    assert "ok: 1 offloaded" in kpack("verify", source.changes).stdout
    shutil.copy(debs["libwork1-gfx1100"].path, debs["libwork1-gfx90a"].path)
    assert "does not match its checksum" in kpack("verify", source.changes, status=1).stderr
    debs["libwork1-gfx90a"].path.unlink()
    assert "libwork1-gfx90a_" in kpack("verify", source.changes, status=1).stderr


def handmade(folder, *members):
    """A .deb whose members are (name, type, link), with some text in each plain file."""
    control = b"Package: odd\nVersion: 1\nArchitecture: all\n"
    parts = {"control.tar": [("./control", tarfile.REGTYPE, "")], "data.tar": members}
    for part, rows in parts.items():
        with tarfile.open(folder / part, "w") as tar:
            for name, kind, link in rows:
                member = tarfile.TarInfo(name)
                member.type, member.linkname = kind, link
                member.size = len(control) * (kind == tarfile.REGTYPE)
                tar.addfile(member, io.BytesIO(control))
    (folder / "debian-binary").write_text("2.0\n")
    run("ar", "rc", "odd.deb", "debian-binary", *parts, cwd=folder)
    return folder / "odd.deb"


FILE, LINK, HARD = tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE


@pytest.mark.parametrize(
    ("members", "status"),
    [
        ([("../../../outside/new", FILE, "")], 1),
        ([("OUTSIDE/new", FILE, "")], 0),
        ([("door", LINK, "OUTSIDE"), ("door/new", FILE, "")], 1),
        ([("door", LINK, "../../../outside"), ("door/new", LINK, "x")], 1),
        ([("door", LINK, "OUTSIDE/libwork.so.1"), ("door", FILE, "")], 1),
        ([("twin", HARD, "OUTSIDE/libwork.so.1"), ("twin", FILE, "")], 1),
        ([("door", LINK, "OUTSIDE/libwork.so.1"), ("pipe", tarfile.FIFOTYPE, "")], 0),
    ],
    ids=range(7),
)
def test_a_package_reaches_nothing_outside(members, status, library, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    shutil.copy(library, outside)
    before = snapshot(outside)
    rows = [
        (n.replace("OUTSIDE", str(outside)), k, t.replace("OUTSIDE", str(outside)))
        for n, k, t in members
    ]
    done = kpack("scan", handmade(tmp_path, *rows), status=status)
    assert "gfx90a" not in done.stdout and snapshot(outside) == before
