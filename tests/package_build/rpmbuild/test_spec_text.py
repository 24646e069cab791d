"""What the RPM front end makes of macros and of file names, where no build is needed."""

import pytest

from kpack_pkg.base.errors import KpackError
from kpack_pkg.package_build.rpmbuild.spec import Spec
from kpack_pkg.package_files.rpm.filelists import FileListWriter


@pytest.mark.parametrize(
    ("count", "flags", "cpus"), [("3", "-j8", 3), ("", "-j12", 12), ("", "", None)]
)
def test_the_builds_cpu_count(count, flags, cpus):
    assert Spec({"_smp_build_ncpus": count, "_smp_mflags": flags}).cpus == cpus


def test_only_folders_that_are_not_the_systems_are_owned():
    paths = ["usr/lib64/rocm/lib/kpack/a.kpack", "usr/share/miopen/db/gfx908.kdb"]
    assert FileListWriter("/", ["usr/lib64/rocm/lib"], True).folders(paths) == [
        "usr/lib64/rocm/lib/kpack",
        "usr/share/miopen",
        "usr/share/miopen/db",
    ]


def test_names_that_rpm_cannot_take(tmp_path):
    (tmp_path / "a%b").touch()
    (tmp_path / "a_b").touch()
    with pytest.raises(KpackError, match="cannot tell this name from another"):
        FileListWriter(str(tmp_path), [], literal_quotes=False).quote("a%b")
    with pytest.raises(KpackError, match=r"new\\nline: rpm takes only"):
        FileListWriter(str(tmp_path), [], literal_quotes=True).quote("new\nline")
