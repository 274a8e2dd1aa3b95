"""Progress, reports and listings."""

import collections
import contextlib
import dataclasses
import logging
import math
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.progress import (
    BarColumn,
    DownloadColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    TaskID,
    TaskProgressColumn,
    TimeElapsedColumn,
)
from rich.table import Table

from secure_agg._cli import flags
from secure_agg_crypto.privacy.accounting import Privacy
from secure_agg_crypto.rounds.report import Observer, Report, Transfer, describe_partial

_QUIET_SECONDS = 0.5
_MEMBERS_SHOWN = 10
_TENSORS_SHOWN = 20


@contextlib.contextmanager
def progress() -> Iterator[Observer]:
    """A bar for each phase, shown once the work has taken a noticeable time."""
    console = Console(stderr=True)
    columns = "{task.description:8}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    bars = Progress(*columns, console=console, transient=console.is_terminal)
    tasks: dict[str, TaskID] = {}
    replies: collections.Counter[str] = collections.Counter()
    start = time.monotonic()

    def observe(transfer: Transfer) -> None:
        if isinstance(transfer.sender, int):
            if transfer.phase not in tasks:
                tasks[transfer.phase] = bars.add_task(transfer.phase, total=transfer.asked)
            replies[transfer.phase] += 1
            bars.update(tasks[transfer.phase], completed=replies[transfer.phase])
            if not bars.live.is_started and time.monotonic() - start > _QUIET_SECONDS:
                bars.start()

    try:
        yield observe
    finally:
        if bars.live.is_started:
            bars.stop()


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
    """It is shown once the work has taken a noticeable time."""
    console = Console(stderr=True)
    columns = label, BarColumn(), amount, TimeElapsedColumn()
    bar = Progress(*columns, console=console, transient=console.is_terminal)
    task, start = bar.add_task("", total=size), time.monotonic()

    def advance(done: int, total: int | None = None) -> None:
        bar.update(task, completed=done, total=total)
        if wanted and not bar.live.is_started and time.monotonic() - start > _QUIET_SECONDS:
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()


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
    log, handler = logging.getLogger("secure_agg"), logging.StreamHandler()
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
        console.print(f"error at most {report.error_bound:.3g}; {report.clipped} {what} clipped")
