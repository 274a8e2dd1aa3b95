"""Progress, reports and listings."""

import contextlib
import dataclasses
import logging
import math
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console, RenderableType
from rich.filesize import decimal
from rich.progress import (
    BarColumn,
    DownloadColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    Task,
    TaskProgressColumn,
    TimeElapsedColumn,
)
from rich.table import Table

from secure_agg._cli import flags
from secure_agg_crypto.privacy.accounting import Privacy
from secure_agg_crypto.progress import watching
from secure_agg_crypto.rounds.report import Observer, Report, Transfer, describe_partial

_QUIET_SECONDS = 0.5
_MEMBERS_SHOWN = 10
_TENSORS_SHOWN = 20


class _Amount(ProgressColumn):
    """Each bar counts in its own way."""

    def render(self, task: Task) -> RenderableType:
        column: ProgressColumn = task.fields["amount"]
        return column.render(task)


class _Bars:
    """Every bar under way, since a terminal has room for one live display.

    It is shown once the work has taken a noticeable time.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._open = 0

    @contextlib.contextmanager
    def add(
        self, label: str, amount: ProgressColumn, total: int | None, *, visible: bool = True
    ) -> Iterator[Callable[..., None]]:
        """Gives a function that takes the keywords of `Progress.update`."""
        with self._lock:
            if not self._open:
                self._bars, self._start = self._new(), time.monotonic()
            self._open += 1
            bars = self._bars
            task = bars.add_task(label, total=total, visible=visible, amount=amount)

        def update(**changes: Any) -> None:
            with self._lock:
                if task not in bars.task_ids or not (self._open and bars is self._bars):
                    return
                bars.update(task, **changes)
                if visible and time.monotonic() - self._start > _QUIET_SECONDS:
                    bars.start()

        try:
            yield update
        finally:
            with self._lock:
                self._open -= 1
                if not self._open and bars.live.is_started:
                    bars.stop()
                if bars.console.is_terminal:  # A log gets every bar's last state.
                    bars.remove_task(task)

    @staticmethod
    def _new() -> Progress:
        console = Console(stderr=True, soft_wrap=True)
        columns = "{task.description:8}", BarColumn(), _Amount(), TimeElapsedColumn()
        return Progress(
            *columns, console=console, transient=console.is_terminal, redirect_stdout=False
        )


_bars = _Bars()


def long_work() -> contextlib.AbstractContextManager[None]:
    """On a terminal, shows a bar for whatever reports its progress."""

    @contextlib.contextmanager
    def bar(name: str, total: int) -> Iterator[Callable[[int], None]]:
        with _bars.add(name, TaskProgressColumn(), total) as update:
            yield lambda amount: update(advance=amount)

    return watching(bar) if Console(stderr=True).is_terminal else contextlib.nullcontext()


@contextlib.contextmanager
def progress() -> Iterator[Observer]:
    """A bar for each phase."""
    phases: dict[str, Callable[..., None]] = {}

    def observe(transfer: Transfer) -> None:
        if isinstance(transfer.sender, int):
            if transfer.phase not in phases:
                bar = _bars.add(transfer.phase, MofNCompleteColumn(), transfer.asked)
                phases[transfer.phase] = stack.enter_context(bar)
            phases[transfer.phase](advance=1)

    with contextlib.ExitStack() as stack:
        stack.enter_context(_bar("", TaskProgressColumn(), None, wanted=False))  # Starts the clock.
        yield observe


def sending(size: int) -> contextlib.AbstractContextManager[Callable[..., None]]:
    """A bar for an upload. Call it with the bytes sent."""
    return _bar("sending", DownloadColumn(), size, wanted=True)


def reading() -> contextlib.AbstractContextManager[Callable[..., None]]:
    """A bar for a file of rows, on a terminal. Call it with how much is done, and of how much."""
    return _bar("reading", TaskProgressColumn(), None, wanted=Console(stderr=True).is_terminal)


@contextlib.contextmanager
def _bar(
    label: str, amount: ProgressColumn, size: int | None, *, wanted: bool
) -> Iterator[Callable[..., None]]:
    with _bars.add(label, amount, size, visible=wanted) as update:
        yield lambda done, total=None: update(completed=done, total=total)


class _StatusHandler(logging.Handler):
    """Looks standard error up each time: while bars are shown, it puts lines above them."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(f"{self.format(record)}\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)


class _StatusFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        label = "warning: " * (record.levelno >= logging.WARNING)
        return f"{stamp} {label}{super().format(record)}"


@contextlib.contextmanager
def holding_warnings() -> Iterator[list[str]]:
    """Collects the warnings about a result, so that they can be shown with it."""
    held: list[str] = []

    def passes(record: logging.LogRecord) -> bool:
        if about_result := hasattr(record, "about_result"):
            held.append(record.getMessage())
        return not about_result

    log = logging.getLogger("secure_agg")
    log.addFilter(passes)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: held.append(flags.worded(message))
            yield held
    except BaseException:
        show_warnings(held)
        raise
    finally:
        log.removeFilter(passes)


def show_warnings(messages: Iterable[str]) -> None:
    show_lines((f"warning: {message}" for message in messages), stderr=True)


@contextlib.contextmanager
def status_lines() -> Iterator[None]:
    """Shows who has joined and what a round waits for."""
    log, handler = logging.getLogger("secure_agg"), _StatusHandler()
    level = log.level
    handler.setFormatter(_StatusFormatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def show_lines(lines: Iterable[str], *, stderr: bool = False) -> None:
    """For text from a file or a peer, which must not rewrite the terminal or start a line."""
    for line in lines:
        shown = "".join(c if c.isprintable() else "?" for c in line)
        print(shown, file=sys.stderr if stderr else sys.stdout)


def shortened(message: str) -> str:
    """Typer and the system quote an argument whole, however long it is."""
    return " ".join(x if len(x) <= 300 else f"{x[:60]}...{x[-60:]}" for x in message.split())


def say(line: str) -> None:
    show_lines([line], stderr=True)


def show_contributors(included: Sequence[str], absent: Sequence[str]) -> None:
    """A client's view of a result."""
    if included:
        show_lines([f"contributors: {', '.join(included)}"], stderr=True)
    if absent:
        known = Report(tuple(included), tuple(absent), {}, (), 0, 0, 0.0, 0.0, 0, ())
        show_lines([f"warning: {describe_partial(known)}"], stderr=True)


def show_written(path: Path, included: int, absent: int) -> None:
    share = f"only {included} of {included + absent}" if absent else f"all {included}"
    print(f"wrote {path}, from {share} clients", file=sys.stderr)


def finite(number: float) -> float | None:
    """JSON has no infinity."""
    return number if math.isfinite(number) else None


def report_fields(report: Report, privacy: Privacy | None) -> dict[str, Any]:
    """For JSON. What has no bound, or was not counted, is None."""
    fields = dataclasses.asdict(report)
    del fields["_noises"]
    return fields | {
        "error_bound": finite(report.error_bound),
        "error_bounds": {path: finite(bound) for path, bound in report.error_bounds.items()},
        "clipped": None if privacy else report.clipped,
        "epsilon": finite(report.epsilon_after(1)),
        "delta": privacy and privacy.delta,
        "rounds": privacy and privacy.rounds,
        "total_epsilon": privacy and finite(report.epsilon_after(privacy.rounds)),
    }


def _noise_lines(report: Report) -> list[str]:
    each = list(report.noise_stds.items())
    if not each:
        return []
    if len(set(report.noise_stds.values())) < 2:
        return [f"noise in each value has a standard deviation of {report.noise_std:.3g}"]
    lines = [f"noise in each value has a standard deviation of up to {report.noise_std:.3g}"]
    lines += [f"  {path[:200]}: {deviation:.3g}" for path, deviation in each[:_TENSORS_SHOWN]]
    return lines + [f"  and {len(each) - _TENSORS_SHOWN:,} more"] * (len(each) > _TENSORS_SHOWN)


def show_report(
    report: Report,
    privacy: Privacy | None,
    l2_bound: float | None,
    *,
    stderr: bool = True,
    phases: bool = True,
) -> None:
    console = Console(stderr=stderr, markup=False, highlight=False, soft_wrap=True)
    table = Table("phase", "role", "seconds", "sent", box=None)
    for column in table.columns[2:]:
        column.justify = "right"
    for phase in report.phases:
        table.add_row(phase.name, phase.role, f"{phase.seconds:.3f}", decimal(phase.sent_bytes))
    if phases:
        console.print(table)
    total = len(report.included) + len(report.dropped)
    console.print(
        f"{len(report.included)} of {total} clients included in {report.seconds:.2f} s; "
        f"each sent up to {decimal(report.upload_bytes)}"
    )
    for label, members in (("included", report.included), ("dropped", report.dropped)):
        if members and (isinstance(members[0], str) or len(members) <= _MEMBERS_SHOWN):
            console.print(f"{label}: {', '.join(map(str, members))}")
    if privacy:
        show_lines(_noise_lines(report), stderr=stderr)
        loss = f"epsilon {report.epsilon_after(1):.4g} for this round"
        if privacy.rounds > 1:
            loss += (
                f", and {report.epsilon_after(privacy.rounds):.4g} for {privacy.rounds:,} rounds"
            )
        console.print(f"{loss}, at delta {privacy.delta:g}")
    elif report.error_bound:
        what = f"of {len(report.included)} clients" if l2_bound else "values"
        if l2_bound and report.clipped > len(report.included):  # Some are outside the norm.
            what = "clients and values"
        console.print(f"error at most {report.error_bound:.3g}; {report.clipped} {what} clipped")
