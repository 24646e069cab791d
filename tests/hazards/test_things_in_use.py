"""Nothing moves, or goes, that something else still uses."""

import shutil
import struct
import zipfile

import pytest

from test_assets.builder import LONG_BUILD_ID
from tests.support import forge, oracle
from tests.support.postprocess import dwz_and_dh_strip, process
from tests.support.stage import assert_runs_offloaded
from tests.support.tools import kpack, patchelf, run

pytestmark = pytest.mark.slow

LINKERS = ["bfd", "gold", "lld", "mold"]
READS = {
    "compare": "int use(void) { return *(const long *)code == 0x5f474e414c435f5f; }",
    "count": "long use(void) { return *(const long *)(code + 24); }",
    "byte": "int use(void) { return code[3] == 'L'; }",
    "far": "int use(void) { return *(const int *)(code + 5000); }",
    "vector": "typedef char v __attribute__((vector_size(16), aligned(1)));"
    "v use(void) { return *(const v *)(code + 40); }",
    "index": "int use(long n) { return code[n]; }",
}


def unit_with(build, extra, *flags, host=None):
    return build.raw_unit(forge.sample(1), extra=extra, host=host, flags=("-O2", *flags))


@pytest.mark.parametrize(("kind", "flag"), [("pie", "-fPIC"), ("exec", "-fno-pic")])
@pytest.mark.parametrize("read", READS)
def test_a_program_that_reads_its_bundle(stage, build, read, kind, flag):
    stage.add(build.link([unit_with(build, READS[read], flag)], kind))
    stage.refuses("usr/bin/program", "points into the device code")


def test_without_unwind_tables_too(stage, build):
    stage.add(build.link([unit_with(build, READS["count"], "-fno-asynchronous-unwind-tables")]))
    stage.refuses("points into the device code")


@pytest.mark.parametrize("host", ["aarch64", "powerpc64le", "riscv64"])
@pytest.mark.parametrize("read", ["count", "index"])
def test_on_other_machines(stage, build, host, read):
    stage.add(build.link([unit_with(build, READS[read], host=host)], "pie", "lld", host=host))
    stage.refuses("points into the device code")


def test_bytes_that_only_look_like_a_reference(stage, build):
    """Decoded from its second byte on, this instruction would be a load from the bundle."""
    extra = r"""void use(void) { __asm__ volatile(
        ".byte 0x48, 0xb8, 0x90, 0x48, 0x8b, 0x05\n.long code - . - 4" ::: "rax"); }"""
    stage.add(build.link([unit_with(build, extra)]))
    stage.succeeds()


def exporting(name):
    return f'__asm__(".globl {name}\\n.set {name}, code\\n.type {name}, @object");'


def test_a_bundle_with_a_public_name(stage, build):
    stage.add(build.link([unit_with(build, exporting("my_kernels"))], "lib"))
    stage.refuses("other files can read its device code", "my_kernels")


@pytest.mark.parametrize("excluded", [False, True])
def test_another_file_reads_the_bundle(stage, build, excluded):
    stage.add(build.link([unit_with(build, exporting("__hip_fatbin_1f"))], "lib"))
    text = "extern char __hip_fatbin_1f[];\nint use(void) { return *__hip_fatbin_1f; }\n"
    reader = stage.put("reader.so", build.link([build.compile(text)], "lib"))
    stage.refuses("reader.so reads its device code", args=["-Xreader"] * excluded)
    reader.rename(stage.folder / "aside")
    stage.succeeds()
    (stage.folder / "aside").rename(reader)
    assert "reader.so: it reads the symbol" in kpack("verify", stage.tree, status=1).stdout


def note(owner, use):
    return f"""__attribute__((section(".note.own"), aligned(4), used, visibility("hidden")))
        const struct {{ unsigned sizes[3]; char owner[4], text[16]; }} own =
        {{{{4, 16, 99}}, "{owner}", "v1"}};
        {use}
    """


def assert_note_stays(stage, build, unit, linker, words, *flags):
    """bfd puts the build ID first, and a long one makes room. Others put the note in the way."""
    room = [LONG_BUILD_ID] if linker == "bfd" else []
    fat = build.link([build.unit(), unit], "pie", linker, *room, *flags)
    thin = stage.add(fat)
    if linker != "bfd":
        stage.refuses("'.note.own'", words)
        return
    stage.succeeds()
    was, now = (oracle.Elf(path).named[".note.own"]["sh_addr"] for path in (fat, thin))
    assert now == was


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize(
    ("owner", "use", "words"),
    [
        ("OWN", "", "unknown note"),
        ("FDO", "const char *use(void) { return own.text; }", "depends on its address"),
        ("FDO", "const char *use = own.text;", "depends on its address"),
    ],
    ids=["unknown", "code", "data"],
)
def test_a_note_in_use_never_moves(stage, build, linker, owner, use, words):
    assert_note_stays(stage, build, build.compile(note(owner, use)), linker, words)


@pytest.mark.parametrize("linker", LINKERS)
def test_a_known_note_that_nothing_reads_may_move(stage, build, linker):
    stage.add(build.link([build.unit(), build.compile(note("FDO", ""))], "pie", linker))
    stage.succeeds()


def test_a_library_with_code_right_after_its_headers(stage, build):
    thin = stage.add(build.link(None, "lib", "gold", "-Wl,--rosegment"))
    stage.succeeds()
    for path, said in process(dwz_and_dh_strip, thin, stage.folder / "strip"):
        assert said == (0, "")
        assert_runs_offloaded(build, path)


@pytest.mark.parametrize("trailer", ["zip", "binary", "decimal", "long"])
def test_appended_data_with_offsets(stage, build, trailer):
    path = stage.add()
    size = path.stat().st_size
    if trailer == "zip":
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("name", "text")
    else:
        data = {
            "binary": struct.pack(">Q", size),
            "decimal": b"at %d" % size,
            "long": b"x" * 70_000,
        }
        with open(path, "ab") as file:
            file.write(b"payload " + data[trailer])
    stage.refuses("usr/bin/program", "appended", "file offsets")


def test_an_interpreter_whose_header_disagrees(stage):
    path = stage.add()
    number = [segment.p_type for segment in oracle.Elf(path).segments].index("PT_INTERP")
    forge.overwrite(path, 64 + 56 * number + 16, struct.pack("<Q", 0x1000))
    stage.refuses("its interpreter disagree")


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize(("count", "style"), [(20, "gnu"), (400, "gnu"), (400, "both")])
def test_patchelf_finds_no_gap_in_a_fixed_address_program(stage, build, linker, count, style):
    exports = build.compile(
        "".join(f"int exported_{n}(void) {{ return 1; }}\n" for n in range(count))
    )
    fat = build.link(
        [build.unit(), exports], "exec", linker, "-rdynamic", f"-Wl,--hash-style={style}"
    )
    thin = stage.add(fat)
    stage.succeeds()
    for age in ("old", "new"):
        edited = shutil.copy(thin, stage.folder / age)
        run(patchelf(age), "--set-rpath", "/opt/rocm/lib", edited)
        assert_runs_offloaded(build, edited)


def test_a_build_id_that_was_never_in_the_first_page(stage, build):
    """patchelf 0.18 moves it to a last segment, whose file offset ignores the alignment."""
    unit = build.raw_unit(forge.sample(1, size=9000))
    fat = stage.put("libwork.so.1", build.link([unit], "lib", "lld", "-Wl,-z,max-page-size=65536"))
    tamperer, elf = forge.Tamperer(fat), oracle.Elf(fat)
    tamperer.sections[tamperer.names.index(".note.gnu.build-id")][0] += 1
    address = tamperer.append_section(".note.gnu.build-id", elf.named[".note.gnu.build-id"].data())
    tamperer.save()
    assert oracle.Elf(fat).named[".note.gnu.build-id"]["sh_offset"] < 65536 < address
    stage.offload()
    assert_runs_offloaded(build, fat)


@pytest.mark.parametrize("linker", LINKERS)
def test_a_note_that_other_files_can_use(stage, build, linker):
    public = build.compile(note("FDO", "").replace("hidden", "default"))
    words = "other files can use its symbol 'own'"
    assert_note_stays(stage, build, public, linker, words, "-rdynamic")
