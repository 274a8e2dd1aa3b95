"""A program may open a context for each of its rounds, from any thread or loop."""

import contextlib
import contextvars
import gc
import os
import signal
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor

import federated_language as fl
import numpy as np
import pytest

import secure_agg as sa


@fl.federated_computation(fl.FederatedType(np.int32, fl.CLIENTS))
def total(counts):
    return fl.federated_secure_sum(counts, 100)


def answer():
    assert total([1, 2, 4]) == 7


def refusal():
    with pytest.raises(sa.InputError, match="client 2"):
        total([1, 2, 400])


def held():
    return np.array([len(os.listdir("/dev/fd")), threading.active_count()])


@pytest.mark.parametrize("work", [answer, refusal, lambda: None], ids=["sum", "error", "unused"])
def test_contexts_leave_no_descriptors_or_threads(work):
    with sa.context():
        work()
    gc.collect()
    before, contexts = held(), [sa.context() for _ in range(40)]
    for context in contexts:
        with context:
            work()
    # Other libraries' threads come and go meanwhile.
    assert (held() - before).max() < 10


def test_a_context_serves_again_after_its_block():
    context = sa.context()
    assert isinstance(context, fl.framework.SyncExecutionContext)
    for _ in range(2):
        with context:
            answer()
    assert context.invoke(total, [1, 1, 1]) == 3
    assert context.executor_factory.last_report.included == (0, 1, 2)


async def test_a_call_returns_its_result_under_a_running_loop_as_in_a_notebook():
    with sa.context():
        answer()


def test_threads_share_a_context():
    context = sa.context()
    with ThreadPoolExecutor(4) as pool:
        sums = pool.map(lambda n: context.invoke(total, [n, 1, 2]), range(8))
    assert list(sums) == [n + 3 for n in range(8)]


def test_a_call_runs_with_the_callers_variables_in_a_daemon_thread():
    variable, seen = contextvars.ContextVar("variable", default="unset"), set()
    variable.set("the caller's")

    def look(*_):
        seen.add((variable.get(), threading.current_thread().daemon))

    with sa.context(observer=look):
        answer()
    assert ("the caller's", True) in seen


def test_a_future_cancelled_inside_a_call_is_an_error_and_does_not_cancel_the_caller():
    def fail(*_):
        raise CancelledError

    with sa.context(observer=fail), pytest.raises(CancelledError):
        total([1, 2, 4])


def test_ctrl_c_does_not_wait_for_the_call():
    once, release, returned = threading.Lock(), threading.Event(), threading.Event()

    def interrupt(*_):
        if once.acquire(blocking=False):
            time.sleep(0.1)  # Until the caller waits.
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            release.wait(30)
            returned.set()

    with contextlib.ExitStack() as stack, sa.context(observer=interrupt):
        stack.callback(release.set)
        with pytest.raises(KeyboardInterrupt):
            total([1, 2, 4])
        assert not returned.is_set()
        answer()
