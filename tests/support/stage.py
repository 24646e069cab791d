"""A staged tree to offload, and the checks that every offload must pass."""

import shutil
from pathlib import Path

from tests.support import forge, oracle
from tests.support.tools import kpack, run, snapshot

QEMU = {"aarch64": "qemu-aarch64", "powerpc64le": "qemu-ppc64le", "riscv64": "qemu-riscv64"}


def execute(build, path, host=None, under=None, status=0, bridged=False):
    """Run a fixture, or a program that uses it, and return what the runtime was handed."""
    path = Path(path)
    libraries = f"{path.parent}:{build.runtime(host).parent}"
    libraries += f":{build.passing_bridge(host).parent}" if bridged else ""
    command = [build.library_user(host) if ".so" in path.name else path]
    if host:
        command[:0] = [QEMU[host], "-L", f"/usr/{host}-linux-gnu"]
    done = run(*filter(None, [under]), *command, env={"LD_LIBRARY_PATH": libraries}, status=status)
    lines = done.stdout.splitlines()
    assert status or ("host code works 42" in lines and not done.stderr), done.output
    handed = [line.split()[1:] for line in lines if line.startswith("wrapper ")]
    assert lines.count("bridge") == len(handed) * bridged
    return handed


def assert_runs_offloaded(build, path, host=None, under=None, bridged=False):
    marker = oracle.Elf(path).named[".rocm_kpack_ref"].data()
    handed = execute(build, path, host, under, bridged=bridged)
    assert handed
    for magic, _, seen in handed:
        assert (magic, seen) == ("HIPK", marker[:48].hex())
    assert len({index for _, index, _ in handed}) == len(handed)


class Stage:
    def __init__(self, build, folder):
        self.build, self.folder = build, folder
        self.tree, self.out = folder / "tree", folder / "out"
        self.tree.mkdir(parents=True)
        self.originals = {}

    def put(self, path, content):
        """Add a file: a copy of another, or these bytes."""
        place = self.tree / path
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_bytes(content) if isinstance(content, bytes) else shutil.copy2(content, place)
        return place

    def add(self, fat=None, path=None, host=None):
        """Add a fat binary, which `check` then expects to find offloaded."""
        fat = Path(fat or self.build.link())
        path = path or f"usr/{'lib' if '.so' in fat.name else 'bin'}/{fat.name}"
        self.originals[path] = fat, host
        return self.put(path, fat)

    def forged(self, *bundles, pointers=None, kind="pie", linker="bfd", extra=""):
        """Link a binary around these bundles; `pointers` picks the bundle of each wrapper."""
        data, offsets = forge.concatenate(bundles)
        offsets = offsets if pointers is None else [offsets[number] for number in pointers]
        return self.build.link([self.build.raw_unit(data, offsets, extra=extra)], kind, linker)

    def offload(self, *args, status=0):
        return kpack("offload", self.tree, "--name", "pkg", *args, status=status)

    def check(self):
        roots = [self.tree, *sorted(self.out.glob("gfx*"))]
        for path, (fat, host) in self.originals.items():
            oracle.assert_rewritten(fat, self.tree / path)
            oracle.assert_same_code(fat, path, *roots)
            assert_runs_offloaded(self.build, self.tree / path, host)
        assert f"ok: {len(self.originals)} offloaded" in kpack("verify", *roots).stdout

    def succeeds(self, *args):
        done = self.offload(*args)
        self.check()
        return done

    def refuses(self, *words, args=(), status=1):
        """The run fails with a message that has each of `words`, and changes nothing."""
        before = snapshot(self.tree)
        had_out = self.out.exists()
        message = self.offload(*args, status=status).stderr.splitlines()[-1]
        assert all(word in message for word in words), message
        assert snapshot(self.tree) == before
        assert self.out.exists() == had_out

    def leaves_alone(self, *args):
        before = snapshot(self.tree)
        done = self.offload(*args)
        assert snapshot(self.tree) == before
        return done

    def archive(self, processor):
        return self.tree / f".kpack/pkg_{processor}.kpack"
