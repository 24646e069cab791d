"""kpack-pkg gpus"""

from __future__ import annotations

import argparse

from kpack_pkg.cli.console import Console, print_json
from kpack_pkg.gpu.topology import visible_gpus


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace, console: Console) -> int:
    sight = visible_gpus(console)
    if sight.obstacle:
        console.warn(sight.obstacle)
    processors = list(dict.fromkeys(node.processor for node in sight.nodes))
    if args.json:
        nodes = [
            {"node": node.node, "processor": node.processor, "hardware": node.hardware}
            for node in sight.nodes
        ]
        print_json({"schema": 1, "gpus": processors, "nodes": nodes})
    else:
        print("\n".join(processors))
    return 0
