"""Break each safety check in turn, and see that a test fails. `make mutants` runs this."""

from tests.mutants import binaries, code, packages

MUTANTS = [*binaries.MUTANTS, *code.MUTANTS, *packages.MUTANTS]
