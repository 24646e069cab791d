"""Write rewritten binaries into a transaction."""

from __future__ import annotations

from collections.abc import Sequence

from kpack_pkg.base.errors import blame
from kpack_pkg.base.parallel import process_map
from kpack_pkg.elf.image import Image
from kpack_pkg.elf.rewrite import Rewrite
from kpack_pkg.fs.metadata import copy_metadata
from kpack_pkg.fs.transaction import Transaction
from kpack_pkg.fs.tree import File
from kpack_pkg.hip.rewrite import write_binary


def stage_binaries(
    transaction: Transaction, binaries: Sequence[tuple[File, Rewrite]], jobs: int, cure: str = ""
) -> None:
    """Write and verify each binary beside itself, with its hard links and metadata."""
    staged = []
    for file, rewrite in binaries:
        first, *links = file.locations
        temporary = transaction.create(first)
        for link in links:
            transaction.link(temporary, link)
        staged.append((file, rewrite, temporary))

    def write(job: tuple[File, Rewrite, str]) -> None:
        file, rewrite, temporary = job
        with blame(file.path, cure):
            write_binary(Image.parse(file.open()), rewrite, temporary)
            copy_metadata(file.locations[0], file.status, temporary)

    process_map(write, staged, jobs)
