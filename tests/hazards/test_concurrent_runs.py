"""Two runs at once on one tree."""

import json
import subprocess

from tests.support import forge
from tests.support.tools import KPACK, ROOT


def test_one_waits_for_the_other(stage):
    for number in range(12):
        stage.add(stage.forged(forge.sample(number % 3, size=100_000)), f"bin/{number}")
    command = [*KPACK, "offload", stage.tree, "--name", "pkg", "--json"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) for _ in range(3)]
    counts = [len(json.loads(process.communicate()[0])["binaries"]) for process in runs]
    assert sorted(counts) == [0, 0, 12]
    stage.check()
