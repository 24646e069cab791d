"""kpack-pkg gpus"""

from __future__ import annotations

import argparse

from kpack_pkg.cli.console import Console, print_json
from kpack_pkg.ops.topology import gpu_nodes


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace, console: Console) -> int:
    nodes = gpu_nodes(console)
    processors = list(dict.fromkeys(node.processor for node in nodes))
    if args.json:
        print_json({"schema": 1, "gpus": processors, "nodes": [node._asdict() for node in nodes]})
    else:
        print("\n".join(processors))
    return 0
