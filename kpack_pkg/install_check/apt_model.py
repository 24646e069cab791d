"""How apt and dpkg read a set of packages."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache

from debian.debian_support import NativeVersion

from kpack_pkg.base.errors import shown
from kpack_pkg.install_check.model import ManagerModel, Style
from kpack_pkg.package_files import names
from kpack_pkg.package_files.package import Package
from kpack_pkg.package_files.relations import Named
from kpack_pkg.package_files.roles import host_of
from kpack_pkg.subpackages.debian_selection import provides

_parsed = lru_cache(maxsize=None)(NativeVersion)


@lru_cache(maxsize=1 << 16)
def _compare(first: str, second: str) -> int:
    one, other = _parsed(first), _parsed(second)
    return 0 if one == other else -1 if one < other else 1


class AptModel(ManagerModel):
    any_architecture = "all"
    styles = (
        # The classic solver finishes each relation, and all that it brings, before the next.
        Style(follows_order=True, postpones_choices=False),
        Style(follows_order=True, postpones_choices=False, takes_recommended=True),
        Style(follows_order=True, postpones_choices=True),  # the new solver of apt 3
    )
    names_every_processor = True

    def is_version(self, text: str) -> bool:
        try:
            _parsed(text)
        except ValueError:
            return False
        return True

    def compare(self, first: str, second: str) -> int:
        return _compare(first, second)

    def next_version(self, version: str) -> str:
        return f"{version}+b1"

    def satisfies(self, offer: Named, wanted: Named) -> bool:
        return not wanted.sign or (bool(offer.version) and self.is_within(offer.version, wanted))

    def selection(self, processors: Collection[str]) -> list[str]:
        return [names.SELECTION, *provides(processors)]

    def can_fetch(self, own_name: str) -> bool:
        return own_name == names.DEFAULT  # `select` makes the selection on the machine

    def may_share(self, first: Package, second: Package, path: str) -> bool:
        return self._replaces(first, second.name, second.version) or self._replaces(
            second, first.name, first.version
        )

    def _replaces(self, package: Package, name: str, version: str) -> bool:
        other = Named(name, "=", version)
        return any(i.name == name and self.satisfies(other, i) for i in package.stated.replaces)

    def offers(self, package: Package) -> list[Named]:
        qualifiers = ["", f":{package.architecture}"]
        if package.multi_arch == "allowed":
            qualifiers.append(":any")
        plain = super().offers(package)
        return [item._replace(name=item.name + word) for word in qualifiers for item in plain]

    def offered(self, packages: Sequence[Package]) -> Sequence[Package]:
        """apt considers only the newest version of each name.

        Someone who installs an older release of the set pins all of that release, so a newer
        release hides nothing. A newer device package without its host does.
        """
        released = {(package.name, package.version) for package in packages}
        strays: dict[str, list[str]] = {}
        for package in packages:
            host = host_of(package)
            if host and (host, package.version) not in released:
                strays.setdefault(package.name, []).append(package.version)
        return [
            package
            for package in packages
            if all(self.compare(package.version, v) >= 0 for v in strays.get(package.name, ()))
        ]

    def device_faults(self, host: Package, device: Package, paths: Sequence[str]) -> Iterator[str]:
        older = f"{min(self.own_versions(host), key=_parsed)}~"
        # `repack` puts each below a folder named for the host, which keeps a link in its place.
        loose = [
            path
            for path in paths
            if not path.endswith(".kpack") and path.partition(f"/{host.name}/")[2] not in host.paths
        ]
        if loose and not self._replaces(device, host.name, older):
            yield (
                f"{device.name} has /{shown(loose[0])}, which a fat {host.name} has too, so an "
                f"upgrade from that could fail; give it 'Replaces: {host.name} (<< {host.version})'"
            )
        is_per_architecture = any("-linux-" in path for path in paths)
        if is_per_architecture and (host.multi_arch, device.multi_arch) == ("same", "foreign"):
            yield (
                f"{device.name} is 'Multi-Arch: foreign', so apt could give {host.name} "
                "another architecture's; make it 'Multi-Arch: same'"
            )
