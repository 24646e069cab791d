"""Faults in the checks on a set of packages, and in its relations."""

from tests.mutants.model import mutants

RELATIONS = "distro/test_relations.py"
LAST = "packaging/test_dh_last_check.py"

MUTANTS = [
    *mutants(
        "distro/packages",
        [RELATIONS],
        undeclared=("if suffix not in declared.suffixes or not", "if not"),
        unlisted=(" or not (is_listed or suffix == ALL)", ""),
        empty=("for suffix in (*idle, *empty):", "for suffix in idle:"),
        needs_itself=(" if other != suffix}", "}"),
    ),
    *mutants(
        "distro/debian/relations",
        [RELATIONS],
        any_version=('(= {VERSION})"', '(>= {VERSION})"'),
        newer_host=('"Breaks": [older, newer]', '"Breaks": [older]'),
        needs=('each(list(device.needs), "=")', "[]"),
        fat_package=("[older] if device.loose else []", "[]"),
        members=("if device.is_shared else []", "if False else []"),
        former_name=("rivals += (str(_former_devices(item, host)) for item in former)", "pass"),
    ),
    *mutants(
        "distro/debian/check",
        [],
        sheltered=(
            "if any(os.path.isdir(",
            "if False and any(os.path.isdir(",
            f"{LAST}::test_code_objects_that_are_never_put_back",
        ),
        misplaced=(
            "yield from finished.misplaced(split.packages, _CURES)",
            "pass",
            f"{LAST}::test_files_that_change_after_the_split",
        ),
        relations=(
            "if wanted not in controls[name].get(key):",
            "if False:",
            "packaging/test_dh_declared.py::test_rules_that_drop_a_relation",
        ),
        moved_binary=(
            "yield from finished.faults(",
            "finished.faults(",
            f"{LAST}::test_a_split_binary_that_moves_to_another_package",
        ),
    ),
]
