"""Faults in the checks on device code, and in the choice of where it goes."""

from tests.mutants.model import mutants

NETS = "hazards/test_safety_nets.py"
IDENTITY = "device_code/test_digests.py"
VERIFY = "cli/test_verify.py"
DEBUG, PRUNE = "device_code/test_device_debug.py", "commands/prune/test_prune.py"
PRUNE_SAFETY = "commands/prune/test_safety.py"
SHARDS = "split/test_shards.py"
ROUTES = "device_code/test_routing.py::test_any_mix_with_all_archives_or_only_the_gpus_own"

MUTANTS = [
    *mutants(
        "device_code/packer",
        [f"{NETS}::test_a_wrong_table_in_an_archive"],
        plain_read_back=(
            "same = same_bytes(chunks, original)",
            "same = True",
            "hazards/test_damaged_input.py",
        ),
        hashed_read_back=("same = sha256(chunks) ==", "same = True or", NETS),
        table=("not (is_planned and is_placed)", "not is_placed"),
        blobs=("not (is_planned and is_placed)", "not is_planned", NETS),
        checksums=("or archive.damage", ""),
        digests=("or archive.digests != digests[written.contents.processor]", ""),
    ),
    *mutants(
        "elf/strip_check",
        [f"{DEBUG}::test_a_wrong_strip_is_caught"],
        loaded_bytes=("if not same_bytes(", "if False and same_bytes("),
        symbols=("if any(a != b for", "if False and any(a != b for"),
    ),
    *mutants(
        "device_code/digests",
        [f"{DEBUG}::test_verify_ties_a_debug_archive_to_its_stripped_one"],
        debug_archive=("of_archives += _debug_faults(marker, keys, reach)", "pass"),
    ),
    *mutants(
        "commands/prune/run",
        [PRUNE],
        unchecked=("pruner.check(rewrite.write(", "(rewrite.write("),
    ),
    *mutants("commands/prune/survey", [PRUNE], unserved=("  self._refuse_unserved()", "  pass")),
    *mutants(
        "commands/prune/inputs",
        [PRUNE_SAFETY],
        image_link=("  _refuse_links_of_images(named.path)", "  pass"),
    ),
    *mutants(
        "commands/prune/walk",
        [PRUNE_SAFETY],
        unused_exclude=("  self._refuse_unused_excludes()", "  pass"),
        file_system=("if location in mounts or os.lstat(location).st_dev != device:", "if False:"),
        cache=("if _is_cache(location):", "if False:"),
        named_cache=("  _refuse_package_cache(location, root)", "  pass"),
    ),
    *mutants(
        "commands/prune/copies",
        ["commands/prune/test_copies.py"],
        clashes=("  _refuse_clashes(sources, output)", "  pass"),
        read_back=("if not is_in_both or written", "if False and written"),
    ),
    *mutants(
        "device_code/spare_loose_files",
        [PRUNE_SAFETY, PRUNE],
        links=("kept = self._with_sets_behind_links(kept)", "pass"),
        unserved_folder=("if named.folder not in served_folders", "if False"),
        spirv=(" if not self._holds_spirv(path)", ""),
    ),
    *mutants(
        "gpu/choice",
        [PRUNE],
        siblings=("{name, *its_generics, *siblings_of(name)}", "{name, *its_generics}"),
        generic_first=("[name, *its_generics] if is_fat else [name]", "[name]"),
    ),
    *mutants(
        "fs/replace_installed",
        [f"{PRUNE}::test_a_new_file_is_on_the_disk_before_it_gets_its_name"],
        unsynced=("_sync(temporary)", "pass"),
    ),
    *mutants(
        "fs/tree",
        [NETS],
        changed=("if _version(os.lstat(self.locations[0])) != self.version:", "if False:"),
    ),
    *mutants("split/job", [NETS], changed=("if now != then:", "if False:")),
    *mutants(
        "device_code/digests",
        [VERIFY, IDENTITY],
        other_build=("if digests and processor and not is_misnamed and", "if False and"),
        further_processor=("(rows or processor in digests)", "processor in digests"),
        lost_binary=("(rows or processor in digests)", "rows"),
        index=("if index != position", "if False"),
        hidden=("if having and having[0] != listings[0]:", "if False:"),
        surplus=("{row.key for row in rows} - set(keys)", "()"),
        damage=("elif archive.damage:", "elif False:"),
    ),
    *mutants(
        "device_code/audit",
        [VERIFY, IDENTITY],
        layout=("*layout_faults(reread(region)), ", ""),
        bridge=(
            ", *bridge_faults(image))",
            ")",
            "elf/test_bridge_edit.py::test_the_api_scan_and_verify_know_of_it",
        ),
        every_name=("for path in file.paths:", "for path in file.paths[:1]:"),
        digest=("if name in archive.digests and", "if False and"),
        complete=("elif complete and binary.absent:", "elif False:"),
        readers=(
            "        audit.check_readers()\n",
            "",
            "hazards/test_things_in_use.py::test_another_file_reads_the_bundle",
        ),
    ),
    *mutants(
        "hip/pairing",
        [f"{SHARDS}::test_static_kernels_of_one_name"],
        difference=(
            "if not (our_sizes or their_sizes):",
            "if True:",
            f"{SHARDS}::test_other_symbols",
        ),
        sizes=(
            "sizes[name] = size",
            "sizes[name] = 0",
            f"{SHARDS}::test_a_variable_of_another_size",
        ),
        ambiguous=("len(their_positions) > 1", "False"),
        untagged=("(_others, _untagged)", "(_others,)", "hip/test_pairing.py"),
    ),
    *mutants(
        "device_code/routing",
        [ROUTES],
        generic_features=("(processor, generic_of(processor, generics))", "(processor,)"),
        specific_names=(
            "if matches != (listed[reached] if reached else {}):",
            "if matches and not reached:",
        ),
        unplaced=("yield processor, hidden[0]", "pass", "hazards/test_mixed_targets.py"),
    ),
    *mutants(
        "gpu/table",
        ["gpu/test_table.py::test_the_generics_are_llvms"],
        gfx1153=("0x58  gfx11-generic", "0x58  -"),
        gfx950=("0x4f  gfx9-4-generic", "0x4f  gfx9-generic"),
    ),
    *mutants(
        "device_code/loose_files",
        ["device_code/test_loose_files.py"],
        two_names=("if len(in_name) == 1:", "if in_name:"),
        excluded=("rules.set_of(path)) and selects(path)}", "rules.set_of(path))}"),
        shared_link=(" if named not in shared_sets}", "}"),
        cross_links=("cross_links.add((link, name, file))", "pass"),
    ),
]
