"""When `process_map` forks. Each test has a process of its own, as pytest's have threads."""

import sys

import pytest

from tests.support.tools import run

COUNT_WORKERS = """
import _thread, os, threading, time
from kpack_pkg.base.parallel import process_map, thread_map
{before}
print(len(set(process_map(lambda _: os.getpid(), range(8), 2)) - {{os.getpid()}}))
"""


@pytest.mark.parametrize(
    ("before", "workers"),
    [
        ("", 2),
        ("list(thread_map(abs, range(8), 2))", 2),
        ("threading.Thread(target=time.sleep, args=(60,), daemon=True).start()", 0),
        ("_thread.start_new_thread(time.sleep, (60,))", 0),
    ],
    ids=["alone", "after our threads", "beside a thread", "beside a thread that Python hides"],
)
def test_it_forks_only_where_no_other_thread_runs(before, workers):
    done = run(sys.executable, "-Walways", "-c", COUNT_WORKERS.format(before=before))
    assert (done.stdout, done.stderr) == (f"{workers}\n", "")
