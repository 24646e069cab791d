"""The bridge at work: HIP runtimes real and mock, the made-up driver, and binaries to load."""

import fcntl
import hashlib
import os
import shutil
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

import msgpack
import zstandard

from test_assets.builder import HIP, SOURCES, MissingTool
from tests.support import forge
from tests.support.tools import ROOT, kpack, run, which

BRIDGE = "libhipkpack.so.1"
MULTIARCH = "usr/lib/x86_64-linux-gnu"
LIBRARY = "lib/libwork.so.1"
SEARCH_PATH = "../.kpack/pkg_@GFXARCH@.kpack"
V4 = "-mcode-object-version=4"  # the newest that HIP 5.2 reads
SANITIZERS = {"address": "-fsanitize=address,undefined", "thread": "-fsanitize=thread"}
# HSA 7.2 says this at the end of a program, with a fat library too.
HSA_LEAK = "Warning: Resource leak detected by SharedSignalPool"
# The constant by which the bridge knows a runtime that gives a GPU its sibling's code.
SIBLING_PATCH = "0269c"


class Runtime(NamedTuple):
    library: Path
    launcher: tuple = ()  # a runtime from a newer suite needs that suite's dynamic loader

    @property
    def version(self):
        return tuple(map(int, self.library.resolve().name.split(".")[2:4]))

    @property
    def runs_sibling_code(self):
        """Of the runtimes that we test, only Debian 13's has that patch."""
        return self.version == (5, 7)


def has_more_runtimes():
    return bool(os.environ.get("KPACK_HIP_RUNTIMES"))


def runtime_names():
    """The real runtimes to test. scripts/hip-runtimes adds to the two that CI has."""
    names = ["system", "hip-6.3"]
    if has_more_runtimes():
        names += ["hip-6.0", "hip-6.1", *sorted(os.listdir(os.environ["KPACK_HIP_RUNTIMES"]))]
    return names


def real_runtime(name="system"):
    launcher = ()
    if name == "system":
        folder = Path("/", MULTIARCH)
    elif name.startswith("hip-"):  # from conda-forge
        folder = Path(os.environ.get("KPACK_EXTRA_TOOLS", ROOT / ".cache/tools"), name, "lib")
    else:
        folder = Path(os.environ["KPACK_HIP_RUNTIMES"], name, MULTIARCH)
        # Debian 12 keeps its libc elsewhere, and so runs on the machine's, which is no older.
        launcher = tuple(folder.glob("ld-linux-x86-64.so.2"))
    library = next(folder.glob("libamdhip64.so.?"), None)
    if not library:
        raise MissingTool(f"a HIP runtime in {folder}")
    return Runtime(library, launcher)


def make_bridge(folder, *settings):
    """Build the bridge in `folder`, with warnings as errors unless CFLAGS is given."""
    if not Path("/usr/include/zstd.h").exists():
        raise MissingTool("libzstd-dev")
    flags = "CFLAGS=-O2 -g -Werror"
    run("make", "-C", ROOT / "bridge", f"BUILD={folder}", flags, *settings, env={"MAKEFLAGS": ""})
    return Path(folder, BRIDGE)


def make_driver(path):
    """Build the made-up kernel driver, on which a real runtime and its own HSA run."""
    if not Path("/usr/include/hsa/hsa.h").exists():
        raise MissingTool("libhsa-runtime-dev")
    run(ROOT / "test_assets/kfd/build", path)
    return path


def hash_of(data):
    """64-bit FNV-1a, as in test_assets/kfd/hash.h."""
    value = 0xCBF29CE484222325
    for byte in data:
        value = (value ^ byte) * 0x100000001B3 % (1 << 64)
    return f"{value:016x}"


def logged(gpu, code):
    """The line that the made-up driver and the mock print when they load this code for this GPU."""
    return f"load {gpu} {len(code)} {hash_of(code)}"


class Rig:
    """Each product is made once, in a folder that several processes may share."""

    def __init__(self, build, folder):
        self.build, self.folder = build, Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)

    def _once(self, key, name, make):
        folder = self.folder / hashlib.sha256(repr((key, name)).encode()).hexdigest()[:16]
        with open(f"{folder}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / name).exists():
                folder.mkdir(exist_ok=True)
                make(folder / name)
        return folder / name

    def link(self, name, *args):
        return self._once(args, name, lambda out: run("clang", "-g", "-O1", *args, "-o", out))

    def bridge(self, sanitizer=None):
        settings = []
        if sanitizer:
            flags = f"-O1 -g -Werror {SANITIZERS[sanitizer]} -fno-sanitize-recover=all"
            settings = [f"CC={which('clang')}", f"CFLAGS={flags}"]
        return self._once(sanitizer, BRIDGE, lambda out: make_bridge(out.parent, *settings))

    def driver(self):
        return self._once(None, "driver.so", make_driver)

    def mock_part(self, source, soname, *flags):
        return self.link(
            soname, "-shared", "-fPIC", f"-Wl,-soname,{soname}", SOURCES / source, *flags
        )

    def mock_hsa(self, *flags):
        return self.mock_part("mock_hsa.c", "libhsa-runtime64.so.1", *flags)

    def mock_comgr(self, *flags):
        return self.mock_part("mock_comgr.c", "libamd_comgr.so.3", *flags)

    def mock(self, hsa=True, *flags, name="mock", soname="libamdhip64.so.7", version="7.2"):
        """`version` is that of its newest symbols."""
        script = self._once(version, "versions", lambda out: out.write_text(f"hip_{version} {{}};"))
        own = [f'-DNAME="{name}"', f"-Wl,--version-script={script}"]
        below = ["-DWITH_HSA", self.mock_hsa()] if hsa else []
        return Runtime(self.mock_part("mock_hip.c", soname, *own, *below, *flags))

    def patched_mock(self):
        """It looks like Debian 13's runtime to the bridge, but knows nothing of siblings."""
        sign = self.build.compile(f'const char *sign = "{SIBLING_PATCH}";\n')
        return self.mock(True, sign, version="5.6")

    def client_objects(self):
        return ["-rdynamic", "-pthread", SOURCES / "client.c"]

    def faults(self):
        return self.link("faults.so", "-shared", "-fPIC", "-fno-builtin", SOURCES / "faults.c")

    def drive(self, runtime, gpus, *steps, sanitizer=None, env=None, program=None, **options):
        """Run test_assets/sources/client.c. `.lines` is its output, and `.errors` its stderr.

        A real runtime runs with its own HSA, on the made-up driver. `bridge` names another bridge.
        """
        bridge = options.pop("bridge", None) or self.bridge(sanitizer)
        flags = [SANITIZERS[sanitizer]] if sanitizer else []
        program = program or self.link("client", *self.client_objects(), *flags)
        real = not runtime.library.is_relative_to(self.folder)
        mocks = [] if real else [self.mock_hsa(), self.mock_comgr()]
        libraries = [*mocks, bridge, runtime.library]
        path = ":".join(str(library.parent) for library in libraries)
        settings = {
            "STAND_IN_GPUS": gpus,
            "XDG_CACHE_HOME": str(self.folder),  # newer runtimes keep the kernels that they compile
            **({} if runtime.launcher else {"LD_LIBRARY_PATH": path}),
            **({"LD_PRELOAD": str(self.driver())} if real else {}),
            **(env or {}),
        }
        launcher = [*runtime.launcher, "--library-path", path] if runtime.launcher else []
        done = run(*launcher, program, *steps, env=settings, timeout=60, **options)
        done.lines = done.stdout.splitlines()
        done.errors = [line for line in done.stderr.splitlines() if not line.startswith(HSA_LEAK)]
        return done

    def caller(self, *flags):
        """An object of test_assets/sources/caller.hip, whose device code has debug information."""
        arches = [
            f"--offload-arch={name}" for name in ("gfx90a:xnack+", "gfx90a:xnack-", "gfx1030")
        ]
        return self.build.compile("caller.hip", *HIP, V4, *arches, *flags)

    def forged_unit(self, *bundles):
        """An object with one wrapper, and one kernel, for each of these bundles."""
        data, offsets = forge.concatenate(bundles)
        fatbin = self._once(data, "fatbin", lambda out: out.write_bytes(data))
        places = " ".join(f"AT({offset})" for offset in offsets)
        flags = [f'-DFATBIN="{fatbin}"', f"-DOFFSETS={places}", f"-DWRAPPERS={len(bundles)}"]
        return self.build.compile("forged_unit.c", *flags)

    def split(self, tree, objects, runtime, *options, flags=("-shared",), paths=(LIBRARY,)):
        """Link a binary into `tree` under these names, offload it, and attach the bridge."""
        fat = self.fat(objects, runtime, flags)
        places = [Path(tree, path) for path in paths]
        for place in places:
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(fat, place) if place == places[0] else os.link(places[0], place)
        kpack("offload", tree, "--name", "pkg", "-j", "1", "--bridge", *options)
        return places[0]

    def fat(self, objects, runtime, flags=("-shared",)):
        lenient = "-Wl,--allow-shlib-undefined"  # the runtime's own libraries may be elsewhere
        return self.link("fat", "-fuse-ld=lld", lenient, *flags, runtime.library, *objects)

    def marked(self, place, marker=None, *flags, runtime=None, bridge=None, wrappers=2, **fields):
        """Write an attached library whose marker has these bytes, or the usual fields and these."""
        kind = fields.pop("kind", ["-shared"])  # a program's flags make it a program
        libraries = (runtime or self.mock()).library, bridge or self.bridge()
        inputs = [SOURCES / "forged_unit.c", *libraries]
        blank = self.link("blank", *kind, "-fPIC", f"-DWRAPPERS={wrappers}", *inputs, *flags)
        usual = {"kernel_name": LIBRARY, "kpack_search_paths": [SEARCH_PATH]}
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(blank, place)
        room = blank.read_bytes().index(b"room for a marker")
        forge.overwrite(place, room, marker or msgpack.packb({**usual, **fields}))
        return place


def archive(code, scheme="zstd", digest=None, name=LIBRARY, **fields):
    """An archive with every checksum. `code` has, for each wrapper, target -> code object."""
    body = struct.pack("<I", sum(map(len, code))) if scheme == "zstd" else b""
    toc, blobs, checksum = {}, [], 0
    for index, objects in enumerate(code):
        key = f"{name}#{index}"
        for target, data in objects.items():
            stored = data
            if scheme == "zstd":
                stored = zstandard.ZstdCompressor(write_checksum=True).compress(data)
                body += struct.pack("<I", len(stored))
            offset, body = 64 + len(body), body + stored
            row = {"type": "hsaco", "ordinal": len(blobs), "original_size": len(data)}
            toc.setdefault(key, {})[target] = row
            blobs.append({"offset": offset, "size": len(stored), "crc32": zlib.crc32(data)})
            words = map(str, (key, target, offset, len(stored), len(data)))
            checksum += zlib.crc32("\0".join(words).encode())
    targets = sorted({target for objects in code for target in objects})
    table = {
        "format_version": 1,
        "gfx_arch_family": targets[0].partition(":")[0],
        "gfx_arches": targets,
        "toc": toc,
        "row_checksums": {name: checksum % (1 << 32)},
        **({"code_digests": {name: digest}} if digest else {}),
    }
    if scheme == "zstd":
        table.update(compression_scheme="zstd-per-kernel", zstd_offset=64, zstd_size=len(body))
    else:
        table.update(compression_scheme="none", blobs=blobs)
    return pack_archive(body, {**table, **fields})


def pack_archive(body, table):
    header = b"KPAK" + struct.pack("<IQ", 1, 64 + len(body))
    return header.ljust(64, b"\0") + body + msgpack.packb(table)
