"""A binary's own code follows its wrapper to the bundle."""

import pytest

from tests.support import forge

READERS = {
    "pointer": "const char *own(void) { return *(const char *volatile *)&wrappers[0].code; }",
    "address": "void *own(void) { return &wrappers[0]; }",
    "table": "void *const own[] = {0, &wrappers[0]};",
}


def program(build, reader, number=0, kind="pie", linker="bfd", host=None):
    extras = ["", ""]
    extras[number] = READERS[reader]
    units = [build.raw_unit(forge.sample(n), host=host, extra=extras[n]) for n in (0, 1)]
    return build.link(units, kind, linker, host=host)


@pytest.mark.parametrize("number", [0, 1])
@pytest.mark.parametrize("reader", READERS)
def test_it_is_refused_until_it_is_excluded(stage, build, reader, number):
    stage.add(program(build, reader, number))
    stage.refuses("usr/bin/program", "may follow a wrapper", "exclude it")
    stage.leaves_alone("-X", "bin/program")


@pytest.mark.parametrize(("host", "kind"), [("aarch64", "pie"), ("riscv64", "lib"), (None, "exec")])
def test_other_kinds_of_binary(stage, build, host, kind):
    stage.add(program(build, "address", 0, kind, "lld", host))
    stage.refuses("may follow a wrapper")


def test_the_end_of_an_array_before_the_wrappers_is_no_reader(stage, build):
    extra = """
        static long last[4] __attribute__((section(".before"))) = {1, 2, 3, 4};
        void sum(long *, long *);
        __attribute__((weak)) void sum(long *from, long *to) {}
        void all(void) { sum(last, last + 4); }
        long *const both[] = {last, last + 4};
    """
    script = stage.folder / "order.ld"
    script.write_text(
        "SECTIONS { .before : { *(.before) } .hipFatBinSegment : { *(.hipFatBinSegment) } }"
        " INSERT AFTER .data"
    )
    unit = build.raw_unit(forge.sample(1), extra=extra)
    stage.add(build.link([unit], "pie", "bfd", f"-Wl,-T,{script}"))
    stage.succeeds()
