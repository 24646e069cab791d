"""Faults in the checks on a set of packages, and in its relations."""

from tests.mutants.model import mutants

RELATIONS = "subpackages/test_relations.py"
LAST = "package_build/debhelper/test_last_check.py"
RPM_LAST, BOTH = "package_build/rpmbuild/test_last_check.py", "package_build/test_both_formats.py"
RPMBUILD = "package_build/rpmbuild/test_rpmbuild.py"
SETS, SELECT = (
    "install_check/test_sets.py::test_a_faulty_set_fails",
    "commands/select/test_safety.py",
)

MUTANTS = [
    *mutants(
        "subpackages/package_set",
        [RELATIONS],
        undeclared=("if suffix not in declared.suffixes or not", "if not"),
        unlisted=(" or not (is_listed or suffix == ALL)", ""),
        empty=("for suffix in (*idle, *empty):", "for suffix in idle:"),
        needs_itself=(" if other != suffix}", "}"),
    ),
    *mutants(
        "subpackages/debian",
        [RELATIONS],
        any_version=('(= {VERSION})"', '(>= {VERSION})"'),
        newer_host=('"Breaks": [older, newer]', '"Breaks": [older]'),
        needs=('each(list(device.needs), "=")', "[]"),
        fat_package=("[older] if device.loose else []", "[]"),
        members=("if device.is_shared else []", "if False else []"),
        former_name=("rivals += (str(_former_devices(item, host)) for item in former)", "pass"),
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
        relations=(
            "if VERSION in item and wanted not in controls[name].get(key):",
            "if False:",
            "package_build/debhelper/test_declared.py::test_rules_that_drop_a_relation",
        ),
        moved_binary=(
            "yield from check_set(",
            "check_set(",
            f"{LAST}::test_a_split_binary_that_moves_to_another_package",
        ),
    ),
    *mutants(
        "subpackages/rpm",
        ["subpackages/test_dnf.py", RPMBUILD],
        no_suggestion=('"Suggests": [packages.name(ALL)],', ""),
        no_enhances=('"Enhances": [host.name],', ""),
        no_none=("*map(names.selector, chosen), names.NONE]", "*map(names.selector, chosen)]"),
        no_condition=("in by_package.items()),", "in ()),", RPMBUILD),
        any_host=("[host.name, *map(packages.name, device.needs)]", "[]", RPMBUILD),
        needs=("[host.name, *map(packages.name, device.needs)]", "[spec.host]", RPM_LAST),
        no_provides=('"Provides": provides,', "", BOTH),
        members=("_older(host, device.processors) if device.is_shared else []", "[]"),
        dropped=('"Obsoletes": _older(host, dropped),', ""),
    ),
    *mutants(
        "install_check/check",
        [SETS],
        installs=("yield from install_faults(clauses, user, users)", "pass"),
        upgrades=("yield from upgrade_faults(clauses.pool, user)", "pass"),
        files=("yield from file_conflicts.file_faults(clauses.pool, user)", "pass"),
        orphans=("if not (findings or audit.findings):", "if False:"),
    ),
    *mutants(
        "install_check/installs",
        [SETS],
        selections=("in map(trials.fault_in, trials.with_a_choice()):", "in ():"),
        two_selectors=("if set(nothing).isdisjoint(alone):", "if False:"),
        by_name=("in filter(self._has_a_name, every):", "in ():"),
        bridge=("if bridged and not", "if False and not"),
    ),
    *mutants(
        "install_check/required_files",
        [SETS],
        content=("if content and holder", "if False and holder"),
        shared_files=("in _with_needs(manifest, suffix):", "in [suffix]:"),
    ),
    *mutants(
        "install_check/solver",
        [SETS],
        conflicts=(
            "return installed >= clause.given",
            "return bool(clause.alternatives) and installed >= clause.given",
            f"{SETS}[rpm-two_device_packages_conflict]",
        ),
        chance=("for favourite in first.unlucky:", "for favourite in ():"),
    ),
    *mutants(
        "commands/select",
        [SELECT],
        does_more=("if more := effect.beyond(step.effect):", "if more := None:"),
        trusts_the_status=("if effect == step.effect:", "if not status or effect == step.effect:"),
    ),
    *mutants(
        "commands/repack/run",
        ["commands/repack/test_deb.py::test_a_faulty_result_is_not_handed_out"],
        unchecked=("    if findings:", "    if False:"),
    ),
]
