"""Run the distribution's own programs."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping
from typing import IO

from kpack_pkg.base.errors import KpackError


def output(
    *command: str,
    stdin: IO[bytes] | None = None,
    may_fail: bool = False,
    env: Mapping[str, str] | None = None,
) -> str:
    """Return what the command prints. If it fails, its last line goes into our error."""
    done = run(*command, stdin=stdin, env=env)
    if done.returncode and not may_fail:
        raise failure(command[0], done.returncode, done.stderr)
    return done.stdout


def run(
    *command: str, stdin: IO[bytes] | None = None, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Run a command with no input, and capture its output. `env` adds to our environment."""
    try:
        return subprocess.run(
            command,
            stdin=stdin or subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            env={**os.environ, **(env or {})},
        )
    except FileNotFoundError:
        raise missing(command[0]) from None


def missing(program: str) -> KpackError:
    return KpackError(f"this needs the program {program}; install it")


def failure(program: str, status: int, said: str) -> KpackError:
    last = said.strip().rpartition("\n")[2].replace("error: ", "")
    return KpackError(f"{program} failed with status {status}" + (f" ({last})" if last else ""))
