"""kpack-pkg gpus"""

from __future__ import annotations

import argparse

from kpack_pkg.cli.console import Console, print_json
from kpack_pkg.gpu import topology


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace, console: Console) -> int:
    gpus = topology.visible_gpus(console).gpus
    if missing_permission := topology.find_missing_permission():
        console.warn(missing_permission)
    processors = list(dict.fromkeys(gpu.processor for gpu in gpus))
    if args.json:
        nodes = [
            {"node": gpu.node, "processor": gpu.processor, "hardware": gpu.hardware} for gpu in gpus
        ]
        print_json({"schema": 1, "gpus": processors, "nodes": nodes})
    else:
        print("\n".join(processors))
    return 0
