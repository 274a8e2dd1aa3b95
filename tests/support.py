"""What many test files share."""

import ast
import contextlib
import gc
import os
import re
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import secure_agg as sa

ROOT = Path(__file__).resolve().parent.parent
COMMAND = [sys.executable, "-m", "secure_agg"]
PROTOCOLS = {
    "pairwise": "pairwise",
    "active": sa.Pairwise(max_corrupt=0, active=True),
    "two-server": "two-server",
    "paillier": sa.Paillier(key_bits=2048),
}
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)


def shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"{path} is absent")
    return path


def python(*arguments, cwd=None, **environment):
    """Runs a Python process to its end, and returns what it printed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextlib.contextmanager
def rounding_warnings():
    """Gathers the texts of the warnings about rounding, and allows no other."""
    texts = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield texts
    texts += [str(x.message) for x in caught if x.category is RuntimeWarning]
    assert all(re.match("the error bound of|rounding wipes out", text) for text in texts)


def warns_if_rough(texts, bound, result):
    """Whether the caller was warned just if the error bound is over 1% of the result."""
    peak, warned = np.abs(np.float64(result)).max(initial=0), any("over 1%" in x for x in texts)
    return warned == (0 < peak < 100 * bound) or 0.9 * peak < 100 * bound < 1.1 * peak


def on_restless_threads(work, times=30):
    """The results of calls on three threads, each of which gives way inside Python's parser.

    A finalizer may do that whenever garbage is collected.
    """

    def give_way(*_):
        if sys._getframe(1).f_code is ast.parse.__code__:
            time.sleep(0.001)

    def at_depth(depth):
        return at_depth(depth - 1) if depth else work()

    thresholds = gc.get_threshold()
    gc.callbacks.append(give_way)
    gc.set_threshold(1, 10**6, 10**6)
    try:
        with ThreadPoolExecutor(3) as threads:
            return list(threads.map(at_depth, range(times)))
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(give_way)
