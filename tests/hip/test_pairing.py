"""Source files whose registered names are the same are told apart by their other symbols."""

from kpack_pkg.hip.pairing import Unit, pair


def unit(*others):
    return Unit(frozenset([(b"run", -1)]), frozenset(others), False)


def test_whatever_tags_each_builder_gave_them():
    ours = [unit(b"table_a", b"__hip_cuid_1"), unit(b"table_b", b"__hip_cuid_2")]
    theirs = [unit(b"table_b", b"__hip_cuid_3"), unit(b"table_a", b"__hip_cuid_4")]
    assert pair(ours, theirs, lambda number: number) == {0: 1, 1: 0}
