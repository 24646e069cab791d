"""Run kpack-pkg in a child that is killed, or meets a full disk, at one chosen step."""

import errno
import itertools
import multiprocessing
import multiprocessing.forkserver
import os
import signal
import sys
from unittest import mock

from kpack_pkg.cli.main import main
from tests.support.tools import ROOT

KILLED = -signal.SIGKILL

# pytest's workers have threads, so they must not fork. A fork server has none, and it spares
# each of the hundreds of children our imports.
_children = multiprocessing.get_context("forkserver")
_children.set_forkserver_preload(
    [__name__, "kpack_pkg.api", "kpack_pkg.cli.offload", "kpack_pkg.cli.prune"]
)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def kpack_until(step, mishap, calls, *args):
    """Run kpack-pkg with `args`, and return its exit status, or KILLED.

    `calls` names functions of `os`. Their calls are counted from 0, and `mishap` happens just
    before the call with the number `step`.
    """
    with mock.patch.dict(os.environ, PYTHONPATH=str(ROOT)):
        multiprocessing.forkserver.ensure_running()
    child = _children.Process(target=_run, args=(step, mishap, calls, list(map(os.fspath, args))))
    child.start()
    child.join()
    return child.exitcode


def _run(step, mishap, calls, args):
    steps = itertools.count()

    def count_calls(function):
        def counted(*positional, **named):
            if next(steps) == step:
                mishap()
            return function(*positional, **named)

        return counted

    for name in calls:
        setattr(os, name, count_calls(getattr(os, name)))
    try:
        status = main(args)
    except Exception:
        sys.excepthook(*sys.exc_info())
        status = 99  # Python's own 1 would pass for a clean error
    os._exit(status)
