"""A build says what the split gained. The real fat package is the measure."""

import random
import re

import pytest

from kpack_pkg.package_build.gain import Gain, gain_of
from kpack_pkg.package_build.record import Record
from kpack_pkg.subpackages.package_set import DevicePackage, PackageSet
from tests.support import debian, forge, rpm

REPORT = r"installs (.*) MB when fat, (.*) MB with every GPU, and (.*) MB to (.*) MB with one"
CODE_BYTES = {"gfx90a": 1_000_000, "gfx1100": 2_000_000}


def library(build, *gpus):
    code = {gpu: random.Random(gpu).randbytes(CODE_BYTES[gpu]) for gpu in gpus}
    return build.link([build.raw_unit(forge.bundle(code))], "lib")


def reported(log):
    (figures,) = re.findall(REPORT, log)
    return [float(figure) * 1e6 for figure in figures]


def expected(sizes, host, fat):
    small, large = sizes[f"{host}-gfx90a"], sizes[f"{host}-gfx1100"]
    figures = [fat, *(sizes[host] + code for code in (small + large, small, large))]
    return pytest.approx(figures, abs=60_000)


@pytest.mark.slow
def test_with_debhelper(tmp_path, installed, build):
    def build_sizes(**env):
        roots = {name: deb.unpack() for name, deb in source.build(**env).items()}
        return {
            name: sum(path.stat().st_size for path in root.rglob("*") if path.is_file())
            for name, root in roots.items()
        }

    source = debian.Source(tmp_path, installed, library(build, *CODE_BYTES))
    for gpu in CODE_BYTES:
        source.ship(f"{debian.KERNELS}/table_{gpu}.dat", bytes(300_000))
    source.rules(
        "override_dh_builddeb:\n\tdh_builddeb -- -Znone\nexecute_after_dh_kpack:\n\tdh_kpack"
    )
    fat = build_sizes(DEB_BUILD_OPTIONS="nokpack")["libwork1"]
    assert "when fat" not in source.log
    sizes = build_sizes()
    assert reported(source.log) == expected(sizes, "libwork1", fat)
    assert "leaving it fat" not in source.log


@pytest.mark.slow
def test_with_rpm(tmp_path, installed, build):
    def build_sizes(*flags):
        return {n: int(p.query("--qf", "%{longsize}")[0]) for n, p in project.build(*flags).items()}

    project = rpm.Project(tmp_path, installed, rpm.rpmbuild("system"), library(build, *CODE_BYTES))
    for gpu in CODE_BYTES:
        project.ship(f"{rpm.KERNELS}/table_{gpu}.dat", bytes(300_000))
    project.fields["files"] = "%{_libdir}/lib*\n%{_libdir}/rocblas"
    project.defines["_binary_payload"] = "w1.gzdio"
    fat = build_sizes("--without", "kpack")["work"]
    sizes = build_sizes()
    assert reported(project.log) == expected(sizes, "work", fat)
    assert "leaving it fat" not in project.log


def test_one_gpu_counts_the_packages_that_it_depends_on():
    def device(suffix, *needs):
        return DevicePackage(suffix, {}, [], [], dict.fromkeys(needs, ""), {}, [])

    devices = [device("gfx90a", "gfx908"), device("gfx908", "gfx90a"), device("gfx-all")]
    packages = PackageSet("h", {device.suffix: device for device in devices})
    sizes = {"h": 1000, "h-gfx90a": 100, "h-gfx908": 10, "h-gfx-all": 1}
    record = Record(packages, "", True, removed_bytes=500)
    assert gain_of(record, sizes) == Gain("h", 3, 1500, 1111, 1110, 1111)
