"""kpack-pkg doctor"""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Iterator, Sequence

from kpack_pkg.cli.console import Console, print_json, size
from kpack_pkg.cli.inputs import Inputs, opened
from kpack_pkg.distro.machine import advice, managers
from kpack_pkg.errors import FormatError, UsageError, blame, shown
from kpack_pkg.ops import topology
from kpack_pkg.ops.doctor import Diagnosis, Doctor, Status
from kpack_pkg.targets import Target

_SYSTEM = ("usr/", "opt/")
_INSTALLED = (
    *("usr/bin", "usr/sbin", "usr/lib", "usr/lib64", "usr/libexec"),
    *("usr/share/miopen", "usr/local", "opt"),
)
_WORDS = {
    Status.OK: "has its code",
    Status.NOT_INSTALLED: "its package is not installed",
    Status.NOT_BUILT: "was never built for it",
    Status.OTHER_BUILD: "the archive is another build's",
    Status.DAMAGED: "is damaged",
    Status.NO_RUNTIME: "the runtime cannot load it",
    Status.NO_BRIDGE: "the runtime cannot load it",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        metavar="PATH",
        help="a file, a tree, or a .deb, .rpm or .changes (default: what is installed)",
    )
    parser.add_argument(
        "--gpu",
        action="append",
        default=[],
        metavar="P",
        help="a processor to answer for (default: the GPUs of this machine)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def _targets(words: Sequence[str], console: Console) -> list[Target]:
    if not words:
        with blame("doctor", "name a processor with --gpu"):
            words = topology.processors(console)
    try:
        names = re.split(r"[\s,;]+", " ".join(words).lower().strip(" ,;"))
        return list(dict.fromkeys(map(Target.parse, names)))
    except FormatError as error:
        raise UsageError(str(error)) from None


def _places(inputs: Inputs) -> Iterator[tuple[str, str]]:
    """Each root with a path in it. A folder is a root of its own, unless it is the system's."""
    if not inputs.paths:
        yield from (("/", path) for path in _INSTALLED if not os.path.islink(f"/{path}"))
    for path in map(os.path.realpath, inputs.paths):
        is_root = os.path.isdir(path) and not f"{path[1:]}/".startswith(_SYSTEM)
        if path == "/":
            yield from _places(inputs._replace(paths=[]))
        else:
            yield (path, "") if is_root else ("/", path[1:])


def _files(root: str, path: str) -> Iterator[str]:
    """Unlike a build, pass over what cannot be read: not all of a machine is its user's."""
    top = os.path.join(root, path)
    if os.path.isfile(top):
        yield path
    for folder, folders, files in os.walk(top):
        folders.sort()
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        inside = os.path.relpath(folder, root)
        yield from (os.path.normpath(os.path.join(inside, name)) for name in sorted(files + links))


def run(args: argparse.Namespace, console: Console) -> int:
    targets = _targets(args.gpu, console)
    with opened(args.paths, everything=True) as inputs:
        places = list(dict.fromkeys(_places(inputs)))
        roots = list(dict.fromkeys(root for root, _ in places))
        doctor = Doctor(roots, targets, inputs.reporting(console))
        for root, path in places:
            for file in _files(root, path):
                doctor.add(root, file)
        whole = [root for root, path in places if not path or path == _INSTALLED[0]]
        packages = [*inputs.packages, *(p for root in whole for p in managers.installed_in(root))]
        found = list(doctor.binaries)
        related = list(advice.by_relations(packages, targets, found))
        # What the relations say of a host with no binary is better than what its folders show.
        found += related + [item for item in doctor.loose_folders() if item.host or not related]
        manager = inputs.manager or managers.guess_manager(roots, doctor.search_paths)
        found = [
            item._replace(
                path=inputs.label(item.path), detail=item.detail and inputs.label(item.detail)
            )
            for item in found
        ]
    commands, spare = advice.commands(manager, found), sum(doctor.spare.values())
    is_well = all(item.status is Status.OK for item in found)
    if args.json:
        results = [{**item._asdict(), "status": item.status.value} for item in found]
        report = {"gpus": list(map(str, targets)), "ok": is_well, "results": results}
        print_json({"schema": 1, **report, "commands": commands, "other_gpus_bytes": spare})
    else:
        _print(targets, found, commands, spare)
    return int(not is_well)


def _print(targets: list[Target], found: list[Diagnosis], commands: list[str], spare: int) -> None:
    if not found:
        print("found no split binary and no loose kernel file")
        return
    for gpu in map(str, targets):
        print(f"{gpu}:")
        for item in (item for item in found if item.gpu == gpu):
            detail = f" ({shown(item.detail)})" if item.detail else ""
            print(f"  {shown(item.path)}: {_WORDS[item.status]}{detail}")
    print(
        f"code for other GPUs takes {size(spare)}" + "; kpack-pkg select removes it" * bool(spare)
    )
    for command in commands:
        print(f"run: {shown(command)}")
