"""Fixtures that take long to build, and that all of pytest's workers therefore share."""

import fcntl
import functools
import inspect
import pickle

import pytest


def shared_fixture(make=None, **options):
    """Like a session fixture. Its value must pickle, and no test may change its files."""
    if make is None:
        return functools.partial(shared_fixture, **options)
    own = list(inspect.signature(make).parameters)

    @functools.wraps(make)
    def fixture(request, shared_folder):
        name = f"{make.__module__}.{make.__name__}.{getattr(request, 'param', '')}"
        stored = shared_folder / f"{name}.pickle"
        with open(shared_folder / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not stored.exists():
                values = (request if n == "request" else request.getfixturevalue(n) for n in own)
                stored.write_bytes(pickle.dumps(make(*values)))
        return pickle.loads(stored.read_bytes())

    fixture.__signature__ = inspect.signature(lambda request, shared_folder: None)
    return pytest.fixture(fixture, scope="session", **options)
