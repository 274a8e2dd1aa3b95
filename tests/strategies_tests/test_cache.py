import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from federating_strategies.backends.cache import Cache


def built(cache, keys, sizes=None):
    """The keys whose values had to be built, in order."""
    missed = []
    for key in keys:
        cache.get(key, lambda key=key: missed.append(key), (sizes or {}).get(key, 1))
    return "".join(missed)


def test_the_least_recently_used_goes_first():
    assert built(Cache(2), "abacab") == "abcb"
    assert built(Cache(9, max_bytes=2), "abacab") == "abcb"


def test_a_value_above_the_total_size_is_kept_alone():
    assert built(Cache(9, max_bytes=5), "aXXaX", {"X": 6}) == "aXaX"


def test_a_failure_is_not_kept():
    cache = Cache(2)
    with pytest.raises(ZeroDivisionError):
        cache.get("a", lambda: 1 / 0)
    assert cache.get("a", lambda: 5) == 5


def test_threads_build_once_and_kept_values_do_not_wait():
    cache, started, release = Cache(2), threading.Event(), threading.Event()
    cache.get("kept", lambda: 1)

    def build():
        started.set()
        assert release.wait(60)
        return object()

    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(cache.get, "new", build) for _ in range(4)]
        assert started.wait(60)
        assert cache.get("kept", build) == 1
        release.set()
    assert len({call.result() for call in calls}) == 1
