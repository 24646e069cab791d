"""Ordinary packages and wheels with given files, made quickly by the real tools."""

import base64
import hashlib
import zipfile

from tests.support.debian import MAINTAINER
from tests.support.tools import run

WHEEL = "work-1.0-py3-none-any.whl"
RECORD = "work-1.0.dist-info/RECORD"


def write_files(tree, files):
    """`files` maps each path to its bytes, or to the text of a symlink."""
    for path, content in files.items():
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (tree / path).symlink_to(content)
        else:
            (tree / path).write_bytes(content)
    return tree


def fat_deb(folder, files, name="work"):
    fields = f"Package: {name}\nVersion: 1-1\nArchitecture: amd64\nMaintainer: {MAINTAINER}\n"
    control = {"DEBIAN/control": f"{fields}Description: x\n".encode()}
    tree = write_files(folder / f"{name}.tree", {**control, **files})
    (tree / "DEBIAN").chmod(0o755)
    run("dpkg-deb", "-Znone", "--root-owner-group", "--build", tree, folder / f"{name}.deb")
    return folder / f"{name}.deb"


def fat_rpm(folder, files, listed, tags=""):
    """`listed` is the text of its %files."""
    tree = write_files(folder / "work.tree", files)
    (folder / "work.spec").write_text(
        "%global __os_install_post %{nil}\n%global debug_package %{nil}\n"
        "%global _build_id_links none\n"
        f"Name: work\nVersion: 1\nRelease: 1\nSummary: x\nLicense: MIT\nAutoReqProv: no\n{tags}\n"
        f"%description\nx\n%install\nmkdir -p %{{buildroot}}; cp -a {tree}/. %{{buildroot}}\n"
        f"%files\n{listed}\n"
    )
    macros = [f"_topdir {folder}/top", f"_rpmdir {folder}", "_rpmfilename work.rpm"]
    options = (f"--define={macro}" for macro in macros)
    run("rpmbuild", "-bb", *options, folder / "work.spec", env={"HOME": str(folder)})
    return folder / "work.rpm"


def record_row(path, content):
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return [path, f"sha256={digest}", str(len(content))]


def fat_wheel(folder, files):
    """A library is executable, and any other file is not."""
    files = {
        **files,
        "work-1.0.dist-info/METADATA": b"Metadata-Version: 2.1\nName: work\nVersion: 1.0\n",
        "work-1.0.dist-info/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: false\n",
    }
    rows = [record_row(path, content) for path, content in files.items() if path[-1] != "/"]
    lines = (f'"{path}",{digest},{size}\n' for path, digest, size in [*rows, (RECORD, "", "")])
    files[RECORD] = "".join(lines).encode()
    with zipfile.ZipFile(folder / WHEEL, "w") as wheel:
        for path, content in files.items():
            member = zipfile.ZipInfo(path, (2024, 2, 29, 12, 0, 0))
            mode = 0o40755 if path[-1] == "/" else 0o100755 if ".so" in path else 0o100644
            member.external_attr = mode << 16
            wheel.writestr(member, content, zipfile.ZIP_DEFLATED)
    return folder / WHEEL
