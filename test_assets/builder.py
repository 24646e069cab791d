"""Compile real HIP fat binaries from sources/, with no ROCm and no GPU."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

SOURCES = Path(__file__).resolve().parent / "sources"
HIP = ["-x", "hip", "-nogpuinc", "-nogpulib", "-fhip-new-launch-api"]
# dwz and debugedit reject clang's DWARF 5 and lld's short build IDs, offloaded or not.
DEBUG = ["-gdwarf-4", "-O1"]
DEVICE_DEBUG = "-g"
BUILD_ID = "-Wl,--build-id=sha1"
# Its note leaves room for two more program headers, whichever other notes a linker puts first.
LONG_BUILD_ID = "-Wl,--build-id=0x" + "5a" * 96
DEFAULT_TARGETS = ("gfx90a", "gfx1100")
RUNTIME = "libamdhip64.so.7"


class MissingTool(Exception):
    pass


def llvm_bin():
    """The folder of clang and its companions: KPACK_LLVM_BIN, else that of a clang on PATH."""
    if folder := os.environ.get("KPACK_LLVM_BIN"):
        if not Path(folder, "clang").exists():
            raise MissingTool(f"clang in KPACK_LLVM_BIN ({folder})")
        return Path(folder)
    for name in (*(f"clang-{version}" for version in range(19, 30)), "clang"):
        if found := shutil.which(name):
            return Path(found).resolve().parent
    raise MissingTool("clang 19 or newer")


def require_cross_tools(host):
    """Linking for another machine takes more than clang."""
    triplet = f"{host}-linux-gnu"
    if host and not (
        Path(f"/usr/{triplet}/lib/libc.so").exists()
        and any(Path(f"/usr/lib/gcc-cross/{triplet}").glob("*/libgcc.a"))
        and shutil.which(f"{triplet}-ld")
    ):
        raise MissingTool(f"libc, libgcc and binutils for {triplet}")


class Builder:
    """Each product is made once, in `cache`, which several processes may share."""

    def __init__(self, cache):
        self.cache = Path(cache)
        self.cache.mkdir(parents=True, exist_ok=True)
        self.bin = llvm_bin()

    def _make(self, name, command):
        command = list(map(str, command))
        folder = self.cache / hashlib.sha256(repr(command).encode()).hexdigest()[:16]
        product = folder / name
        if not product.exists():
            private = folder / str(os.getpid())
            private.mkdir(parents=True, exist_ok=True)
            path = f"{self.bin}{os.pathsep}{os.environ['PATH']}"
            done = subprocess.run(
                [*command, "-o", private / name],
                capture_output=True,
                text=True,
                env={**os.environ, "PATH": path},
            )
            if done.returncode:
                raise RuntimeError(f"{' '.join(command)}\n{done.stderr}")
            (private / name).rename(product)
            shutil.rmtree(private)
        return product

    def _clang(self, host, name="clang"):
        return [self.bin / name, *([f"--target={host}-linux-gnu"] if host else [])]

    def _stored(self, suffix, data):
        path = self.cache / (hashlib.sha256(data).hexdigest()[:16] + suffix)
        if not path.exists():
            private = path.with_suffix(f".{os.getpid()}")
            private.write_bytes(data)
            private.rename(path)
        return path

    def compile(self, source, *flags, host=None):
        """`source` is the name of a file in sources/, or C text."""
        path = self._stored(".c", source.encode()) if "\n" in source else SOURCES / source
        return self._make("object.o", [*self._clang(host), *DEBUG, "-fPIC", *flags, "-c", path])

    def unit(self, name="one", targets=DEFAULT_TARGETS, *flags, host=None):
        arches = [f"--offload-arch={target}" for target in targets]
        if any("generic" in target for target in targets):
            arches.append("-mcode-object-version=6")
        # A package build would strip the device code, so only tests of that ask for its DWARF.
        plain = [] if DEVICE_DEBUG in flags else ["-Xarch_device", "-g0"]
        unit = [f"-DUNIT={name}", *arches, *plain]
        return self.compile("unit.hip", *HIP, *unit, *flags, host=host)

    def raw_unit(self, fatbin, pointers=(0,), host=None, align=4096, extra="", flags=()):
        """An object with these bytes as its device code, and a wrapper for each offset."""
        blob = fatbin if isinstance(fatbin, Path) else self._stored(".bin", fatbin)
        wrappers = ", ".join(f"{{0x48495046, 1, code + {offset}ul}}" for offset in pointers)
        source = f"""
            __asm__(".section .hip_fatbin,\\"a\\"\\n.balign {align}\\n"
                    "code: .incbin \\"{blob}\\"\\n.previous");
            extern const char code[] __attribute__((visibility("hidden")));
            static struct {{ unsigned magic, version; const char *code; long spare; }} wrappers[]
                __attribute__((used, section(".hipFatBinSegment"))) = {{{wrappers}}};
            void **__hipRegisterFatBinary(void *);
            __attribute__((constructor)) static void register_all(void) {{
                for (int i = 0; i < {len(pointers)}; i++) __hipRegisterFatBinary(&wrappers[i]);
            }}
            {extra}
        """
        return self.compile(source, *flags, host=host)

    def runtime(self, host=None, capable=False):
        """A stand-in libamdhip64. A capable one links to a stand-in for AMD's loader."""
        require_cross_tools(host)
        shared = [*self._clang(host), "-fuse-ld=lld", "-shared", "-fPIC", SOURCES / "runtime.c"]
        command = [*shared, f"-Wl,-soname,{RUNTIME}"]
        if capable:
            name = "librocm_kpack.so.0"
            loader = self._make(name, [*shared, f"-Wl,-soname,{name}"])
            command += ["-Wl,--no-as-needed", loader, f"-Wl,-rpath,{loader.parent}"]
        return self._make(RUNTIME, command)

    def passing_bridge(self, host=None):
        name, source = "libhipkpack.so.1", SOURCES / "passing_bridge.c"
        shared = ["-fuse-ld=lld", "-shared", "-fPIC", f"-Wl,-soname,{name}"]
        return self._make(name, [*self._clang(host), *shared, source])

    def link(self, objects=None, kind="pie", linker="bfd", *flags, host=None):
        """`kind` is pie, exec, static or lib. With `objects` empty, there is no device code."""
        require_cross_tools(host)
        objects = [self.unit(host=host)] if objects is None else list(objects)
        plain = ["-fno-exceptions"] if host else []  # no C++ library is installed for those
        objects.append(self.compile("work.cpp", *plain, host=host))
        if kind != "lib":
            objects.append(self.compile("main.c", host=host))
        objects.append(self.compile("runtime.c") if kind == "static" else self.runtime(host))
        mode = {
            "pie": ["-pie"],
            "exec": ["-no-pie"],
            "static": ["-static", LONG_BUILD_ID],
            "lib": ["-shared", "-Wl,-soname,libwork.so.1"],
        }[kind]
        driver = self._clang(host, "clang" if host else "clang++")
        command = [*driver, f"-fuse-ld={linker}", BUILD_ID, *mode, *flags, *objects]
        return self._make("libwork.so.1" if kind == "lib" else "program", command)

    def library_user(self, host=None):
        """A program that calls whichever libwork.so.1 it finds."""
        inputs = [self.compile("main.c", host=host), self.link((), "lib", "lld", host=host)]
        return self._make("user", [*self._clang(host), "-fuse-ld=lld", *inputs])

    def old_kernel(self):
        return self._make("old-kernel", [*self._clang(None), SOURCES / "old_kernel.c"])
