"""A party that is forked, takes calls over a pipe, and can be killed around its writes."""

import collections
import multiprocessing
import random
import signal
import sqlite3
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import secure_agg as sa

_PATIENCE = 60
_WRITES = ("CREATE", "INSERT", "UPDATE", "DELETE")
Step = Callable[..., Any]


class Answer(NamedTuple):
    value: Any = None
    refusal: str = ""


class Forked:
    """Each call is a function of `start()`, which a new process runs after each kill."""

    def __init__(self, start: Callable[[], object], state: Path, writes: int) -> None:
        """A kill follows one of a call's first `writes` writes, or its answer if it has fewer."""
        self._start, self._state, self._writes = start, state, writes
        self._child: tuple[BaseProcess, Connection] | None = None

    def call(self, step: Step, *arguments: object) -> Answer:
        pipe = self._send(step, arguments)
        while (answer := _hear(pipe)) is None:
            pass
        return answer

    def call_and_kill(
        self, dice: random.Random, counts: collections.Counter[str], step: Step, *arguments: object
    ) -> Answer | None:
        """Kills soon after one of the call's SQL writes. Returns any answer that got out."""
        writes, delay = dice.randint(1, self._writes), 10 ** dice.uniform(-5, -2.3)
        self.call(id)  # The start's own writes are over.
        before, pipe, answer = self._journals(), self._send(step, arguments), None
        while writes and (answer := _hear(pipe)) is None:
            writes -= 1
        time.sleep(delay)
        answer = self.kill() or answer
        # SQLite keeps a journal from a transaction's first change to the end of its commit.
        counts["kills"] += 1
        counts["inside_a_write"] += bool(self._journals() - before)
        counts["answered"] += answer is not None
        return answer

    def kill(self) -> Answer | None:
        """Returns any answer that was still in the pipe."""
        if self._child is None:
            return None
        (process, pipe), self._child, answer = self._child, None, None
        process.kill()
        process.join()
        with pipe:
            if process.exitcode != -signal.SIGKILL:
                raise RuntimeError(f"a party died by itself, with status {process.exitcode}")
            try:
                while True:
                    answer = pipe.recv() or answer
            except (EOFError, OSError):
                return answer

    def _send(self, step: Step, arguments: tuple[object, ...]) -> Connection:
        if self._child is None:
            ours, theirs = multiprocessing.Pipe()
            forking = multiprocessing.get_context("fork")
            process = forking.Process(target=_serve, args=(self._start, theirs, ours), daemon=True)
            process.start()
            theirs.close()
            self._child = process, ours
        self._child[1].send((step, arguments))
        return self._child[1]

    def _journals(self) -> set[tuple[Path, int]]:
        return {(path, path.stat().st_mtime_ns) for path in self._state.glob("*-journal")}


def _hear(pipe: Connection) -> Answer | None:
    """None means that the party is about to write."""
    if not pipe.poll(_PATIENCE):
        raise TimeoutError(f"a party said nothing for {_PATIENCE} s")
    answer: Answer | None = pipe.recv()
    return answer


def _serve(start: Callable[[], object], pipe: Connection, parents_end: Connection) -> None:
    parents_end.close()
    connect = sqlite3.connect

    def traced(*arguments: Any, **options: Any) -> sqlite3.Connection:
        db: sqlite3.Connection = connect(*arguments, **options)
        db.set_trace_callback(lambda sql: pipe.send(None) if sql.startswith(_WRITES) else None)
        return db

    with mock.patch("sqlite3.connect", traced):
        party = start()
        while True:
            step, arguments = pipe.recv()
            try:
                pipe.send(Answer(step(party, *arguments)))
            except sa.SecureAggError as error:
                pipe.send(Answer(refusal=str(error)))
