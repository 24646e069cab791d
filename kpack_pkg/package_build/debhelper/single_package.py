"""debhelper's short cuts for a source with one package, which declared device packages end."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from kpack_pkg.fs.region import open_region
from kpack_pkg.package_build.debhelper.ask_rules import RULES
from kpack_pkg.package_files.deb.control import Control

ADD_ON = "dh-sequence-single-binary"
_RELATION = rf"{ADD_ON}(?![\w.+-])(?:[ \t]*(?:\([^)]*\)|\[[^\]]*\]|<[^>]*>))*"
# The files that may lack the package's name while there is only one package.
_CONFIG_FILES = (
    *("alternatives", "bug-control", "bug-presubj", "bug-script", "conffiles", "dirs", "doc-base"),
    *("docs", "examples", "info", "install", "kpack", "links", "lintian-overrides", "maintscript"),
    *("manpages", "postinst", "postrm", "preinst", "prerm", "service", "shlibs", "symbols"),
    *("sysusers", "tmpfiles", "triggers", "udev"),
)


def drop_add_on(control: Control) -> bool:
    """Remove the build dependency with which dh refuses several packages. Say if there was one."""
    before = "".join(control.source.lines)
    text = before
    for pattern in (
        rf"^[ \t]+{_RELATION}[ \t]*,?[ \t]*\r?\n",  # on a line of its own
        rf"^([^#\n]*?),[ \t]*{_RELATION}",  # after another
        rf"^([^#\n]*?){_RELATION}[ \t]*,?[ \t]*",  # first on its line
    ):
        text = re.sub(f"(?m){pattern}", lambda match: "".join(match.groups()), text)
    control.source.lines = re.findall(r"[^\n]*\n", text)
    return text != before


def advice(control: Control) -> Iterator[str]:
    """Say what else must change, now that the source has more than its one package."""
    package = next(iter(control.packages))
    rules = open_region(RULES).read() if os.path.isfile(RULES) else b""
    rules = re.sub(rb"#.*", b"", rules)
    if re.search(rb"--with[ =]\S*single[-_]binary", rules):
        yield f"dh refuses the add-on single-binary for several packages; remove it from {RULES}"
    if not re.search(rb"dh_auto_install.*--destdir", rules):
        yield (
            "the source now has several packages, so dh_auto_install fills debian/tmp, and no "
            f"longer debian/{package}; if you rely on it, pass it --destdir=debian/{package}, "
            f"or list the files in debian/{package}.install"
        )
    unnamed = [name for name in _CONFIG_FILES if os.path.isfile(f"debian/{name}")]
    if unnamed and compat_level(control) >= 14:
        moves = "; ".join(f"mv debian/{name} debian/{package}.{name}" for name in unnamed)
        yield f"with several packages, debhelper wants the package's name on each file: {moves}"


def compat_level(control: Control) -> int:
    """Return the debhelper level that the source asks for, or 0 if it names none."""
    related = re.search(r"debhelper-compat\s*\(\s*=\s*(\d+)", control.source.get("Build-Depends"))
    text = related[1] if related else control.source.get("X-DH-Compat")
    if not text and os.path.isfile("debian/compat"):
        text = open_region("debian/compat").read().decode("ascii", "replace").strip()
    return int(text) if text.isdecimal() else 0
