"""Break each safety check in a copy of the project, and see that a test fails."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from tests.mutants import MUTANTS
from tests.support.installation import copy_project
from tests.support.tools import ROOT

TIMEOUT = 900


class Copy:
    def __init__(self, folder):
        self.folder, self.root = folder, copy_project(folder / "project")
        (self.root / ".cache").symlink_to(ROOT / ".cache")

    def test(self, tests):
        """Return "passed", "failed" or "error", and what pytest said."""
        report = self.folder / "report.xml"
        report.unlink(missing_ok=True)
        options = ["-x", "-q", "--tb=short", "-p", "no:cacheprovider", f"--junitxml={report}"]
        env = {
            "CI": "1",  # a test that skips would pass for one that cannot see the fault
            "KPACK_TEST_FIXTURES": str(self.folder / "fixtures"),
            "PYTHONPATH": str(self.root),
        }
        try:
            done = subprocess.run(
                [sys.executable, "-m", "pytest", *options, f"--basetemp={self.folder}/tmp", *tests],
                cwd=self.root,
                env={**os.environ, **env},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            return "error", f"the tests took more than {TIMEOUT} s"
        if done.returncode == 0:
            return "passed", done.stdout
        # pytest also exits with 1 when a fixture breaks, which says nothing about the check.
        failed = done.returncode == 1 and report.exists()
        failed = failed and ElementTree.parse(report).find(".//failure") is not None
        return "failed" if failed else "error", done.stdout

    def try_out(self, mutant):
        original = (self.root / mutant.file).read_text()
        self._write(mutant.file, mutant.applied(self.root))
        try:
            return self.test(mutant.tests)
        finally:
            self._write(mutant.file, original)

    def _write(self, file, text):
        path = self.root / file
        path.write_text(text)
        # Python would trust the bytecode of another text with the same size and second.
        shutil.rmtree(path.with_name("__pycache__"), ignore_errors=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.mutants", description=__doc__)
    parser.add_argument("only", nargs="*", help="run the mutants whose names hold one of these")
    only = parser.parse_args().only
    for word in only:
        if not any(word in mutant.name for mutant in MUTANTS):
            parser.error(f"no mutant has {word!r} in its name")
    chosen = [m for m in MUTANTS if not only or any(word in m.name for word in only)]
    try:
        for mutant in chosen:
            mutant.applied(ROOT)
    except (ValueError, SyntaxError) as error:
        return f"bring tests/mutants up to date: {error}"

    counts = Counter()
    with tempfile.TemporaryDirectory(prefix="kpack-mutants-") as folder:
        copy = Copy(Path(folder))
        tests = {test for mutant in chosen for test in mutant.tests}
        tests -= {test for test in tests if "::" in test and test.partition("::")[0] in tests}
        result, said = copy.test(sorted(tests))
        if result != "passed":
            return f"{said}\nthe tests fail with no mutation"
        for mutant in chosen:
            result, said = copy.try_out(mutant)
            verdict = {"failed": "killed", "passed": "SURVIVED", "error": "ERROR"}[result]
            counts[result] += 1
            print(f"{verdict:9}{mutant.name}", flush=True)
            if result == "error":
                print(said)
    print(
        f"{len(chosen)} mutants: {counts['failed']} killed, {counts['passed']} survived, "
        f"{counts['error']} could not be judged"
    )
    return int(counts["failed"] < len(chosen))


if __name__ == "__main__":
    sys.exit(main())
