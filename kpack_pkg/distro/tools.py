"""Run the distribution's own programs."""

from __future__ import annotations

import subprocess
from typing import IO

from kpack_pkg.errors import KpackError


def output(*command: str, stdin: IO[bytes] | None = None, may_fail: bool = False) -> str:
    """What the command prints. If it fails, its last line goes into our error."""
    try:
        done = subprocess.run(
            command,
            stdin=stdin or subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
        )
    except FileNotFoundError:
        raise missing(command[0]) from None
    if done.returncode and not may_fail:
        raise failure(command[0], done.returncode, done.stderr)
    return done.stdout


def missing(program: str) -> KpackError:
    return KpackError(f"this needs the program {program}; install it")


def failure(program: str, status: int, said: str) -> KpackError:
    last = said.strip().rpartition("\n")[2].replace("error: ", "")
    return KpackError(f"{program} failed with status {status}" + (f" ({last})" if last else ""))
