"""Faults in the checks on a set of packages, and in its relations."""

from tests.mutants.model import mutants

RELATIONS = "subpackages/test_relations.py"
LAST = "package_build/debhelper/test_last_check.py"
SETS = "install_check/test_sets.py::test_a_faulty_set_fails"
SELECT = "commands/select/test_safety.py"

MUTANTS = [
    *mutants(
        "subpackages/package_set",
        [RELATIONS],
        undeclared=("if suffix not in declared.suffixes or not", "if not"),
        unlisted=(" or not (is_listed or suffix == ALL)", ""),
        empty=("for suffix in (*without_code, *empty):", "for suffix in without_code:"),
        needs_itself=("needs.pop(suffix, None)", "pass"),
        sibling=("first = [holders[name] for name in siblings[:1]]", "first = []"),
    ),
    *mutants(
        "subpackages/debian",
        [RELATIONS],
        any_version=(
            'Named(packages.name(suffix), "=", host',
            'Named(packages.name(suffix), ">=", host',
        ),
        needs=('device.needs, ">=", host', '(), ">=", host'),
        fat_package=('for key in ("Breaks", "Conflicts", "Replaces"):', "for key in ():"),
        members=("[*predictable_suffixes(processors), *groups]", "groups"),
        former_name=("if host.stanza is None:", "if True:"),
    ),
    *mutants(
        "subpackages/rpm",
        [RELATIONS],
        no_code=("[*_code_dependencies(packages, host), *bridge]", "bridge"),
        dropped=("_obsoletes(packages, host, built=packages.suffixes)", "[]"),
    ),
    *mutants(
        "package_build/debhelper/last_check",
        [],
        sheltered=(
            "if any(map(os.path.isdir, waiting)):",
            "if False:",
            f"{LAST}::test_code_objects_that_are_never_put_back",
        ),
        misplaced=(
            "yield from built.misplaced(record.packages)",
            "pass",
            f"{LAST}::test_files_that_change_after_the_split",
        ),
        moved_binary=(
            "yield from check_set(",
            "check_set(",
            f"{LAST}::test_a_split_binary_that_moves_to_another_package",
        ),
    ),
    *mutants(
        "install_check/check",
        [SETS],
        conflicts=("findings += files.file_conflicts(code)", "pass"),
        unreadable=("findings += files.unreadable_code(code)", "pass"),
        unused=("findings += files.unused_archives(packages, audit.checked, reporter)", "pass"),
        no_host=("findings += files.missing_hosts(packages)", "pass"),
        consumers=("yield from relations.consumer_faults(code)", "pass"),
    ),
    *mutants(
        "install_check/relations",
        [SETS],
        missing=("if not _states(by_name[name], field, term)]", "if False]"),
        surplus=("yield from _surplus_dependencies(host, packages)", "pass"),
        providers=("yield from _false_providers(companions, holders)", "pass"),
        conflicts=("yield from _conflicts_within([host, *holders.values()])", "pass"),
        foreign=("yield from _foreign_devices(host, codes)", "pass"),
        bridge=("if bridged and not", "if False and not"),
    ),
    *mutants(
        "install_check/split_code",
        [SETS],
        content=("elif content and holder", "elif False and holder"),
        holder=("if holder.name != rightful:", "if False:"),
    ),
    *mutants(
        "commands/select",
        [SELECT],
        does_more=("if more := change.without(step.change):", "if more := None:"),
        did_more=("    if change != step.change:", "    if False:"),
    ),
    *mutants(
        "commands/repack/run",
        ["commands/repack/test_deb.py::test_a_faulty_result_is_not_handed_out"],
        unchecked=("    if findings:", "    if False:"),
    ),
]
