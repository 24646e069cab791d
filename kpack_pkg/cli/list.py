"""kpack-pkg list"""

from __future__ import annotations

import argparse

from kpack_pkg.base.errors import blame, shown
from kpack_pkg.cli.console import Console, counted, print_json, print_table
from kpack_pkg.formats.archive import Archive
from kpack_pkg.fs.region import open_region
from kpack_pkg.hip.stub import is_stub


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("archive", metavar="ARCHIVE", help="a .kpack file")
    parser.add_argument("-s", "--summary", action="store_true", help="print totals, and no rows")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace, console: Console) -> int:
    with blame(args.archive):
        region = open_region(args.archive)
        archive = Archive(region)
    all_rows = archive.rows()
    rows = [row for row in all_rows if not is_stub(row.size)]
    stub_count = len(all_rows) - len(rows)
    code_size = sum(row.size for row in rows)
    if stub_count:
        console.warn(
            f"{shown(args.archive)}: not listed: {counted(stub_count, 'stub')} that prune left "
            "in place of code"
        )
    if args.json:
        report: dict[str, object] = {
            "schema": 1,
            "group_name": archive.group_name,
            "gfx_arch_family": archive.family,
            "gfx_arches": archive.targets,
            "compression": archive.compression,
            "binaries": len(archive.binaries),
            "total_kernels": len(rows),
            "total_bytes": code_size,
            "size": region.size,
        }
        if not args.summary:
            report["kernels"] = [row._asdict() for row in rows]
        print_json(report)
        return 0
    print(f"Group: {shown(archive.group_name)}")
    print(f"Family: {shown(archive.family)}")
    print(f"Targets: {shown(', '.join(archive.targets))}")
    print(f"Compression: {archive.compression}")
    print(f"Binaries: {len(archive.binaries)}")
    if args.summary:
        print(f"Total kernels: {len(rows)}")
        print(f"Total size: {code_size} bytes, in a file of {region.size} bytes")
    else:
        print()
        table = [(row.key, row.target, row.size) for row in rows]
        print_table([("binary", "target", "bytes"), *table], "<<>")
    return 0
