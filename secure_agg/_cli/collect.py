"""The `collect` command."""

import contextlib
import datetime
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from secure_agg._cli import destination, display, options
from secure_agg._cli.party import OwnFiles, UnreadableError, read_message, read_start
from secure_agg._cli.signed_results import PublishedCollection, ResultFiles, repeatable
from secure_agg._cli.subject import Subject
from secure_agg._cli.subject_options import takes_subject
from secure_agg._cli.terms_options import starting_model
from secure_agg._model_files import model_checks, outputs
from secure_agg._model_files.tensor_files import Input, named
from secure_agg_crypto.errors import InputError, ProtocolError, TooFewClientsError
from secure_agg_crypto.identity.evidence import Evidence
from secure_agg_crypto.rounds.report import Result
from secure_agg_crypto.rounds.sealed import PRELUDE_BYTES, Kind
from secure_agg_crypto.vectors.packing import Buffer

_WAITING = 4
"""The exit status while others have their part to do."""
_RECEIPT = ".receipt.json"
_KIND = slice(5, 6)
"""Where a sealed message says what it is."""
_LOOK_SECONDS = 1.0
"""How soon a server notices the deadline, or what another `collect` has added."""
_REST_SECONDS = 0.1
_NAMES_SHOWN = 10
"""Of the missing, after a run has listed them all once."""
_UNCHECKED = (
    "the terms hold no model's settings, so the members' folders are not compared with --like; "
    "write the terms from that folder"
)
log = logging.getLogger("secure_agg")


@takes_subject(options.NAMED_TERMS)
def collect(
    roster: options.RosterFile,
    key: options.KeyFile,
    subject: Subject,
    out: options.SignedOut,
    files: Annotated[
        list[Path] | None,
        Argument(
            metavar="FILE",
            help=f"Submissions, each of which gets FILE{_RECEIPT}, or the aggregator's release.",
        ),
    ] = None,
    listen: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="Serve HTTP until there is a result. Port 0 picks one."),
    ] = None,
    until: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="Close then, without the missing: `now`, or as 2030-05-31T17:00, which is local "
            "time unless it has a zone. A date alone means the end of that day.",
        ),
    ] = None,
    share_result: Annotated[
        bool,
        Option("--share-result", help="With --listen: stay, for contributors to fetch the result."),
    ] = False,
    like: Annotated[
        Path | None,
        Option(metavar="PATH", help="Lays out the output. With updates, the starting model."),
    ] = None,
    keep_dtypes: options.KeepDtypes = False,
    report: options.ReportFile = None,
    protocol: options.CollectedProtocol = None,
    state: options.State = None,
) -> None:
    """Be the server of a collection: add what has come, and write the result when it can close.

    The exit status is 0 when the result is written, and 4 while it waits: for
    members, or for the aggregator to answer the file PATH.request beside --out.
    If it waits, a refused file makes it 1, and an unreadable one 2. Run it as
    often as you like.

    It closes for good when everyone has submitted, or when `--until` has passed and enough have.
    That time is not stored, so give it each time. Files are added first. It goes on past one that
    it refuses, but one that cannot be opened keeps the deadline from closing it. If writing fails,
    nothing is lost: run it again.
    """
    deadline = None if until is None else _deadline(until)
    if share_result and listen is None:
        raise InputError("--share-result needs --listen; or mail the result with its signed file")
    own = OwnFiles(roster, key, subject, state)
    own.in_use += files or ()
    source = Input(like, configs=True) if like else None
    written = ResultFiles(out, own, source, keep_dtypes=keep_dtypes)
    request = Path(f"{out}.request")
    outputs.check_file(request, ())
    if report is not None:
        destination.check_report(report, written.in_use, out, written.signed, request)
    start = starting_model(source, own.terms.exclude) if own.terms.updates else None
    collection = PublishedCollection(subject, **own.keywords, protocol=protocol, broadcast=start)
    run = _Run(collection, deadline, request)
    display.show_warnings(options.unproved(own.terms.max_total, protocol))
    if source and source.settings() and not own.terms.model_settings:
        display.show_warnings([_UNCHECKED])

    with contextlib.ExitStack() as stack:
        stack.enter_context(display.status_lines())
        with display.holding_warnings() as held:
            if written.occupied:
                written.is_written(collection.signed_result() if collection.result else None)
            if listen is not None:
                from secure_agg._http.server import CollectionServer

                server = CollectionServer(
                    collection, listen, until=deadline, share_result=share_result
                )
            run.take(files or [])
            result = run.advance()
            if listen is not None and (result is None or share_result):
                stack.enter_context(server)
                log.info("listening on %s", server.address)
                while result is None:
                    time.sleep(_REST_SECONDS)
                    server.changed.wait(_LOOK_SECONDS)
                    server.changed.clear()
                    result = run.advance()
        if result is None:
            display.show_warnings(held)
            raise Exit(run.status)
        shown = own.subject.shown_report(result.report)
        display.show_report(shown, own.terms.privacy, own.terms.l2_bound, phases=False)
        display.show_warnings(held + model_checks.of_factors(named(written.template.like)))
        written.write(collection.published(result).value, collection.signed_result())
        if report is not None:
            text = destination.report_text(result.report, own.terms, collection.protocol_name)
            with repeatable():
                outputs.write_bytes(report, text)
        with contextlib.suppress(KeyboardInterrupt):
            display.show_written(out, len(result.report.included), len(result.report.dropped))
            if share_result:
                log.info("sharing the result until this is stopped")
            while share_result:
                time.sleep(_LOOK_SECONDS)


class _Run:
    """Takes a collection as far as it can go, and says what it waits for whenever that changes."""

    def __init__(
        self, collection: PublishedCollection, deadline: datetime.datetime | None, request: Path
    ) -> None:
        self._collection, self._deadline, self._request_file = collection, deadline, request
        self._request: bytes | None = None
        self._said = ""
        self._refused = self._unread = False

    @property
    def status(self) -> int:
        """To exit with, while there is no result."""
        return 2 if self._unread else 1 if self._refused else _WAITING

    def take(self, files: list[Path]) -> None:
        """Releases come last, since the submissions beside them may be what closes it."""
        releases: list[Path] = []

        def sort(path: Path) -> None:
            if read_start(path, PRELUDE_BYTES)[_KIND] == Kind.RELEASE:
                releases.append(path)
            else:
                self._add(path)

        for path in dict.fromkeys(files):
            if not path.name.endswith(_RECEIPT):  # A pattern such as inbox/* finds them too.
                self._attempt(sort, path)
        collection = self._collection
        if self._unread and self._is_late() and collection.missing and not collection.closed_at:
            raise InputError(
                "it stays open, since a file that could not be read may be a missing member's; "
                "correct its name or leave it out, and run this again"
            )
        if releases:
            self._close_if_due()
        for path in releases:
            self._attempt(self._receive, path)

    def advance(self) -> Result | None:
        if not self._close_if_due():
            return None
        if (request := self._collection.request()) not in (None, self._request):
            with repeatable():
                outputs.write_bytes(self._request_file, request or b"")
            self._request = request
            log.info("closed; waiting for the aggregator to release %s", self._request_file)
        return self._collection.result

    def _attempt(self, action: Callable[[Path], None], path: Path) -> None:
        try:
            action(path)
        except UnreadableError as error:
            self._unread = True
            display.say(f"refused a file: {display.shortened(str(error))}")
        except ProtocolError as error:
            self._refused = True
            display.say(f"refused {path}: {error}")

    def _read(self, path: Path, kind: Kind) -> Buffer:
        self._collection.admit(kind, read_start(path, PRELUDE_BYTES))
        return read_message(path, self._collection.limit(kind) + 1)

    def _add(self, path: Path) -> None:
        receipt = self._collection.add(self._read(path, Kind.SUBMISSION))
        display.say(f"added {path}, from {Evidence.read(receipt).fields['member']}")
        try:
            outputs.write_bytes(Path(f"{path}{_RECEIPT}"), receipt)
        except InputError as error:
            display.show_warnings([f"{error}; to get the receipt, add a copy from another folder"])

    def _receive(self, path: Path) -> None:
        reply = self._read(path, Kind.RELEASE)
        if not self._collection.closed_at:
            raise ProtocolError("it is a release, and the collection is still open")
        self._collection.receive(reply)
        display.say(f"added {path}, from the aggregator")

    def _is_late(self) -> bool:
        return self._deadline is not None and self._deadline <= datetime.datetime.now(datetime.UTC)

    def _close_if_due(self) -> bool:
        if self._collection.closed_at:
            return True
        missing, deadline = self._collection.missing, self._deadline
        when = f" until {deadline.isoformat(timespec='seconds')}" if deadline else ""
        if not missing or self._is_late():
            try:
                self._collection.close()
                return True
            except TooFewClientsError as error:
                if not missing:
                    raise
                when = f", past the deadline, since {error.required} are needed"
        everyone = len(self._collection.agreement.cohort)
        news = f"{everyone - len(missing)} of {everyone} have submitted, and it stays open{when}"
        if news != self._said:
            shown = missing[:_NAMES_SHOWN] if self._said else missing
            more = " and more" * (len(shown) < len(missing))
            log.info("%s; missing: %s%s", news, ", ".join(shown), more)
            self._said = news
        return False


def _deadline(text: str) -> datetime.datetime:
    text = text.strip().upper()
    if text == "NOW":
        return datetime.datetime.now().astimezone()
    with contextlib.suppress(ValueError):
        text = f"{datetime.date.fromisoformat(text)}T23:59:59"
    try:
        return datetime.datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError, OSError):
        raise InputError(
            "--until takes `now`, or a time such as 2030-05-31T17:00 or 2030-05-31T17:00+02:00, "
            f"found {text[:40]!r}"
        ) from None
