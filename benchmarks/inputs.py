"""Real and generated inputs. The large ones are streamed to disk."""

import os
import struct

from kpack_pkg.elf.image import Image
from kpack_pkg.formats.bundle import read_bundles
from kpack_pkg.fs.region import open_region
from tests.support import forge, oracle
from tests.support.tools import run

_RELATIVE = struct.Struct("<QQ")  # the type and addend of a relocation


def debian_library(folder, package):
    """Return the .deb and its library, downloading them once."""
    home = folder / package
    if not (home / "usr").exists():
        home.mkdir(parents=True, exist_ok=True)
        run("apt-get", "-o", "APT::Sandbox::User=root", "download", package, cwd=home)
        run("dpkg-deb", "--extract", *home.glob("*.deb"), home)
    return next(home.glob("*.deb")), next(home.glob("usr/lib/*/lib*.so.*.*"))


def device_code(library):
    image = Image.parse(open_region(library))
    return image.content(image.find(".hip_fatbin"))


def carved(library, folder):
    """For each processor, a copy of `library` whose bundles have only that one's code.

    As on a real builder, the section is no larger than that code, and the wrappers follow it.
    The rest of its place becomes a hole, so that no other address changes. The first copy
    keeps the whole section, since the split would have to carry that hole over.
    """
    image, code = Image.parse(open_region(library)), device_code(library)
    section, bundles = image.find(".hip_fatbin"), read_bundles(code)
    processors = sorted({e.target.processor for b in bundles for e in b.entries if e.target})
    for processor in processors:
        path = folder / processor / "file0"
        path.parent.mkdir(parents=True)
        head = image.region.read(0, code.start)
        with open(path, "wb") as file:
            end = 0
            for bundle in bundles:
                own = [e for e in bundle.entries if e.target and e.target.processor == processor]
                was, now = (section.header.sh_addr + at for at in (bundle.offset, end))
                head = head.replace(_RELATIVE.pack(8, was), _RELATIVE.pack(8, now))
                objects = {e.id: code.read(bundle.offset + e.offset, e.size) for e in own}
                file.seek(code.start + end)
                end += -(-file.write(forge.bundle(objects, 4096)) // 4096) * 4096
            file.seek(code.start + code.size)
            file.writelines(image.region.sub(code.start + code.size).chunks())
            file.seek(0)
            file.write(head)
            if processor != processors[0]:
                file.seek(image.header.e_shoff + 64 * section.number + 32)
                file.write(struct.pack("<Q", end))
        yield path


def compressed_by_clang(code, bundle, folder, strips):
    """The bytes that a bundle takes in a binary once clang-offload-bundler has compressed it."""
    names = []
    for number, entry in enumerate(bundle.entries):
        names.append(f"--input={folder}/object{number}")
        with open(folder / f"object{number}", "wb") as file:
            file.writelines(code.sub(bundle.offset + entry.offset, entry.size).chunks())
        if strips and entry.size:
            run("llvm-objcopy", "--strip-debug", "--discard-all", folder / f"object{number}")
    targets = ",".join(entry.id for entry in bundle.entries)
    options = ["--type=o", "--compress", "--bundle-align=4096", f"--targets={targets}"]
    run("clang-offload-bundler", *options, *names, f"--output={folder}/bundle")
    data = (folder / "bundle").read_bytes()
    return data + bytes(-len(data) % 4096)


def real_code(library):
    """Return a function that yields so many bytes of real device code, never the same twice."""
    code, position = device_code(library), 1  # past the first magic string

    def take(size):
        nonlocal position
        while size:
            chunk = code.peek(min(size, 1 << 20), position)
            position = (position + len(chunk)) % code.size
            size -= len(chunk)
            yield chunk

    return take


def noise(size):
    for start in range(0, size, 1 << 20):
        yield os.urandom(min(size - start, 1 << 20))


def plain_bundle(targets, size, content):
    ids = [f"hipv4-amdgcn-amd-amdhsa--{target}".encode() for target in targets]
    table = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(ids))
    for number, name in enumerate(ids):
        table += struct.pack("<QQQ", 4096 + number * size, size, len(name)) + name
    yield table.ljust(4096, b"\0")
    for _ in ids:
        yield from content(size)


def compressed_bundle(*args):
    yield forge.ccob(b"".join(plain_bundle(*args)))


def fat_program(build, path, bundles):
    """Link a stub whose device code comes last in memory, then append the real thing."""
    script = build.cache / "last.ld"
    script.write_text("SECTIONS { .hip_fatbin : { *(.hip_fatbin) } } INSERT AFTER .bss")
    unit = build.raw_unit(b"stub", [0] * len(bundles))
    stub = build.link([unit], "exec", "lld", f"-Wl,-T,{script}")
    elf, data = oracle.Elf(stub), bytearray(stub.read_bytes())
    section = elf.named[".hip_fatbin"]
    start = len(data) + -len(data) % 4096
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        file.seek(start)
        for wrapper, chunks in zip(oracle.wrappers(stub), bundles):
            address = section["sh_addr"] + file.tell() - start
            struct.pack_into("<Q", data, wrapper.offset + 8, address)
            file.writelines(chunks)
        size = file.tell() - start
        header = elf.file["e_shoff"] + 64 * (elf.sections.index(section) + 1)
        struct.pack_into("<QQ", data, header + 24, start, size)
        load = 64 + 56 * elf.segments.index(elf.loads[-1])
        struct.pack_into("<Q", data, load + 8, start)
        struct.pack_into("<QQ", data, load + 32, size, size)
        file.seek(0)
        file.write(data)
    return size


def suite_packages(cache, suite, *names):
    """Download packages from another Debian suite, once, with apt lists of its own."""
    folder = cache / suite
    folder.mkdir(parents=True, exist_ok=True)
    if missing := [name for name in names if not any(folder.glob(f"{name}_*.deb"))]:
        said = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian").stdout
        mirror = next(line for line in said.splitlines() if "security" not in line)
        state = folder / "apt"
        for part in ("lists/partial", "archives/partial", "none"):
            (state / part).mkdir(parents=True, exist_ok=True)
        (state / "status").touch()
        key = "/usr/share/keyrings/debian-archive-keyring.gpg"
        (state / "sources.list").write_text(f"deb [signed-by={key}] {mirror} {suite} main\n")
        options = {
            "Dir::State": state,
            "Dir::State::status": state / "status",
            "Dir::Cache": state,
            "Dir::Etc::SourceList": state / "sources.list",
            "Dir::Etc::SourceParts": state / "none",
            "APT::Sandbox::User": "root",
        }
        apt = ["apt-get", *(f"-o{name}={value}" for name, value in options.items())]
        run(*apt, "--error-on=any", "update")
        run(*apt, "download", *missing, cwd=folder)
    return [next(folder.glob(f"{name}_*.deb")) for name in names]
