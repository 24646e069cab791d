"""The list of mutants keeps up with the code and the tests."""

from tests.mutants import MUTANTS
from tests.support.tools import ROOT


def test_each_old_text_is_found_once():
    assert len({mutant.name for mutant in MUTANTS}) == len(MUTANTS) > 0
    for mutant in MUTANTS:
        assert mutant.applied(ROOT) != (ROOT / mutant.file).read_text(), mutant.name


def test_the_tests_that_they_name_exist():
    for test in {test for mutant in MUTANTS for test in mutant.tests}:
        file, _, function = test.partition("::")
        assert (f"def {function}(" if function else "def test_") in (ROOT / file).read_text(), test
