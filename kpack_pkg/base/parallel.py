"""Ordered parallel maps: results never depend on the number of workers."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Callable, NoReturn, TypeVar

from kpack_pkg.base.errors import KpackError

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")
R = TypeVar("R")

_HELD_BYTES = 64 << 20
_BUDGET_PER_JOB = 72 << 20
_ITEMS_PER_PROCESS = 4  # fewer do not repay a fork


def cpu_count() -> int:
    return len(os.sched_getaffinity(0))


class MemoryBudget:
    """Makes threads take turns at work that needs much memory."""

    def __init__(self, jobs: int) -> None:
        self._limit = jobs * _BUDGET_PER_JOB
        self._in_use = 0
        self._changed = threading.Condition()

    @contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        """Wait until `size` bytes are free. Work that passes the whole budget runs alone."""
        size = min(size, self._limit)
        with self._changed:
            self._changed.wait_for(lambda: self._in_use + size <= self._limit)
            self._in_use += size
        try:
            yield
        finally:
            with self._changed:
                self._in_use -= size
                self._changed.notify_all()


def thread_map(
    work: Callable[[T], R], items: Iterable[T], jobs: int, held: Callable[[T], int] = lambda _: 0
) -> Generator[R, None, None]:
    """Map lazily, for work that releases the GIL. `held` is the memory that an item pins."""
    if jobs == 1:
        yield from map(work, items)
        return
    from concurrent.futures import ThreadPoolExecutor  # slow to import

    pending: deque[tuple[Future[R], int]] = deque()
    pool = ThreadPoolExecutor(jobs)
    try:
        for item in items:
            try:
                pending.append((pool.submit(work, item), held(item)))
            except RuntimeError:
                raise KpackError(
                    "cannot start a thread; raise the limits, or use one job"
                ) from None
            while len(pending) > 4 * jobs or (
                len(pending) > jobs and sum(size for _, size in pending) > _HELD_BYTES
            ):
                yield pending.popleft()[0].result()
        while pending:
            yield pending.popleft()[0].result()
    finally:
        pool.shutdown(cancel_futures=True)


def _is_only_thread() -> bool:
    """Ask the kernel, as Python does not count threads that a C library of our caller started."""
    if threading.active_count() > 1:
        return False
    try:
        # A thread that was just joined stays listed for a moment.
        for _ in range(20):
            if len(os.listdir("/proc/self/task")) == 1:
                return True
            time.sleep(0.001)
    except OSError:  # a build root may lack /proc
        pass
    return False


def process_map(work: Callable[[T], R], items: Sequence[T], jobs: int) -> list[R]:
    """Map in forked processes, for work that holds the GIL. Raises the earliest item's error.

    multiprocessing's workers would outlive a killed parent, and keep the tree's lock for ever.
    """
    count = min(jobs, len(items) // _ITEMS_PER_PROCESS)
    if count < 2 or not _is_only_thread():  # forking beside threads can deadlock
        return [work(item) for item in items]
    import pickle

    parent = os.getpid()

    def run_share(share: int, pipe: int) -> NoReturn:
        results: list[R | Exception] = []
        try:
            try:
                for item in items[share::count]:
                    if os.getppid() != parent:
                        break
                    results.append(work(item))
            except Exception as error:
                results.append(error)
            with open(pipe, "wb") as stream:
                pickle.dump(results, stream)
            os._exit(0)
        finally:
            os._exit(1)

    children: list[tuple[int, int]] = []
    reports = []
    try:
        for share in range(count):
            reader, writer = os.pipe()
            pid = os.fork()
            if pid == 0:
                for fd in (reader, *(earlier for _, earlier in children)):
                    os.close(fd)
                run_share(share, writer)
            os.close(writer)
            children.append((pid, reader))
    finally:
        for pid, reader in children:
            with open(reader, "rb") as stream:
                report = stream.read()
            reports.append(None if os.waitpid(pid, 0)[1] else report)
    if None in reports:
        raise KpackError("a worker process was killed, perhaps for want of memory")
    shares = [pickle.loads(report) for report in reports if report]
    ordered: list[R] = []
    for index in range(len(items)):
        result = shares[index % count][index // count]
        if isinstance(result, Exception):
            raise result
        ordered.append(result)
    return ordered
