"""Faults in the checks on a binary, and in the runtime guard."""

from tests.mutants.model import mutants

CHECK = "elf/test_check.py"
NETS = "hazards/test_safety_nets.py"
IN_USE = "hazards/test_things_in_use.py"
FOREIGN = "hazards/test_foreign_references.py"
INDIRECT = "hazards/test_indirect_runtime.py"
SEARCH = f"{NETS}::test_the_guard_searches_the_systems_folders"
NOTE = f"{IN_USE}::test_a_note_in_use_never_moves"
BYTE = f"{CHECK}::test_a_changed_byte"
SECTION = f"{CHECK}::test_a_wrong_section_header"
SEGMENT = f"{CHECK}::test_a_wrong_program_header"

MUTANTS = [
    *mutants(
        "elf/check",
        [BYTE, SECTION, SEGMENT],
        own_reader=("after = reread(output)", "after = Image.parse(output)", NETS),
        layout_rules=("[*layout_faults(after), ", "["),
        entry_point=('"e_entry", ', "", f"{CHECK}::test_a_wrong_entry_point"),
        described=("if _described(before) - _described(after):", "if False:"),
        interpreter=(
            "if _interpreters(before) != _interpreters(after):",
            "if False:",
            f"{CHECK}::test_an_interpreter_that_is_cut_short",
        ),
        new_content=(" and same_bytes(edit.chunks(), after.content(new))", ""),
        shrunk=(
            "if not self._has_shrunk():",
            "if False:",
            f"{CHECK}::test_a_file_that_did_not_shrink",
        ),
        link=(" or link != now.sh_link", ""),
        address=("if was.sh_addr != now.sh_addr and", "if False and"),
        patches=("if any(now.read(offset, len(data)) != data", "if any(False"),
        tail=(
            " or now.read(was.size, len(tail)) != tail",
            "",
            f"{CHECK}::test_a_table_that_grew_by_other_bytes",
        ),
        symbol_name=("or (name != name_now and index not in renamed)", ""),
        symbol_size=(
            "same_size and (new_number, shift) == (new.number",
            "(new_number, shift) == (new.number",
            f"{CHECK}::test_a_symbol_of_another_size",
        ),
    ),
    *mutants(
        "elf/reread",
        [NETS],
        own_segments=("list(map(Segment._make, segments))", "list(Image.parse(region).segments)"),
    ),
    *mutants(
        "elf/rewrite",
        [NETS],
        unchecked=(
            "check_rewrite(image, open_region(path), self.edits)",
            "Image.parse(open_region(path))",
        ),
        cut_in_use=("raise InUseError(place)", "continue", FOREIGN),
        moved_in_use=("references(image, moved + cut,", "references(image, cut or moved,", NOTE),
        moved_symbol=(
            "in exported(image, moved):",
            "in ():",
            f"{IN_USE}::test_a_note_that_other_files_can_use",
        ),
    ),
    *mutants(
        "elf/references",
        [FOREIGN],
        relocations=("(relocation.address, relocation.target or 0)", "(relocation.address,)"),
        far_reads=("use.is_certain or ", "", f"{IN_USE}::test_a_program_that_reads_its_bundle"),
        plain_numbers=(
            " or watched.distance(use.target) < _NEAR",
            "",
            FOREIGN,
            f"{IN_USE}::test_a_program_that_reads_its_bundle",
        ),
        fixed_address=("if image.header.e_type == c.ET_EXEC:", "if False:"),
    ),
    *mutants(
        "elf/movable",
        [f"{IN_USE}::test_appended_data_with_offsets"],
        any_note=('note.owner.rstrip(b"\\0") in _NOTE_OWNERS', "True", NOTE),
        long_trailer=("len(trailer) > _LONGEST_TRAILER or ", ""),
        big_endian=('("<I", ">I", "<Q", ">Q")', '("<I", "<Q")'),
    ),
    *mutants(
        "elf/libraries",
        [SEARCH],
        configured=("*_configured(LOADER_CONFIG), ", ""),
        defaults=(", *DEFAULT_FOLDERS]", "]"),
        other_machine=(" and links.machine == machine", "", INDIRECT),
        indirect=("queue.append((found, further, rpath))", "pass", INDIRECT),
    ),
    *mutants(
        "hip/runtime",
        [INDIRECT],
        always_capable=("elif not self._has_loader(runtime):", "elif False:"),
        renamed_copy=("if self._defines(library, REGISTER) and", "if False and"),
        importer=("s.name == name and s.section", "s.name == name"),
    ),
]
