"""The `join` command."""

import contextlib
import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import secure_agg as sa
from secure_agg._cli import display, misfits, options
from secure_agg._cli.fitting import Fit, check_for_files, try_input
from secure_agg._cli.subject import Subject, Writer
from secure_agg._cli.subject_options import takes_subject
from secure_agg._cli.terms_summary import summary
from secure_agg._model_files import model_checks
from secure_agg._model_files.rescue import UnwrittenError
from secure_agg._records.record import FILE_NAME
from secure_agg_crypto.errors import InputError, PrivateRefusalError, concerning
from secure_agg_crypto.terms.patterns import is_excluded

if TYPE_CHECKING:  # It would load gRPC for every command.
    from secure_agg._grpc.client import PreviewingClient
    from secure_agg._grpc.client_loop import Outcome

log = logging.getLogger("secure_agg")


@takes_subject("The agreed terms. Any others are refused.", rows=True)
def join(
    file: options.OwnFile,
    roster: options.RosterFile,
    key: options.KeyFile,
    connect: options.Connect,
    subject: Subject,
    min_bound: Annotated[
        float | None, Option(metavar="B", help="Refuse clipping below this, and accept it above.")
    ] = None,
    epsilon: options.BudgetEpsilon = None,
    delta: options.BudgetDelta = None,
    allow_repeats: Annotated[
        bool,
        Option(
            "--allow-repeats",
            help="Upload again under a round's name. Two sums can reveal their difference.",
        ),
    ] = False,
    weight: options.Weight = None,
    out: Annotated[
        Path | None, Option(metavar="PATH", help="For the result, which the server must share.")
    ] = None,
    keep_dtypes: options.KeepDtypes = False,
    state: options.State = None,
    timeout: options.Patience = None,
    stay: Annotated[
        bool,
        Option("--stay", help="Take part in every round of every server, reading PATH for each."),
    ] = False,
    max_skips: Annotated[
        int,
        Option(metavar="N", help="How many rounds to sit out for an unfit input, before leaving."),
    ] = 0,
    skip_unchanged: Annotated[
        bool, Option("--skip-unchanged", help="Sit a round out if this input was uploaded before.")
    ] = False,
) -> None:
    """Be a client in one round, or with --stay in every round.

    With `--terms`, the input is checked before the server is dialled. The input is the template of
    `--out`, and a model folder's other files are never sent.

    With none of `--terms`, `--study`, `--min-bound` and `--epsilon` there is no policy. If the
    server then asks for clipping, `join` shows the terms in a terminal, and takes only `y` or
    `yes`. Anywhere else it warns and goes on, unless over half of 100 floats or more would be
    clipped. A budget accepts any clipping.

    With `--stay`, each round replaces `--out`, which cannot be a folder. A round without this
    client, or a result that is not written, is then only a warning. Without it, a client that is
    left out of a sample exits with status 1 when the server closes.
    """
    from secure_agg._grpc.client import PreviewingClient

    approved = [subject.terms] if subject.terms else None
    for agreed in approved or ():
        with concerning(str(subject.path)):
            check_for_files(agreed)
    policy = sa.Policy(
        terms=approved,
        min_bound=min_bound,
        epsilon=epsilon,
        delta=delta,
        skip_unchanged=skip_unchanged,
    )
    own = _Contribution(
        subject, file, weight, out, state or Path(f"{key}.state"), keep_dtypes=keep_dtypes
    )
    if stay and own.output and own.output.is_folder:
        raise InputError(
            "--stay writes --out again each round, so give a file and not a folder; with --study, "
            "leave out --stay or --out"
        )
    for agreed in policy.terms or ():
        own.fit(agreed)
    ask = _preview(own.fit, interactive=min_bound is None and _at_terminal())
    offers: list[sa.Terms] = []

    def preview(offered: sa.Terms, clips: bool) -> bool:
        own.fault, offers[:] = None, [offered]
        try:
            if stay:
                own.read()
            return ask(offered, clips)
        except InputError as error:
            if not max_skips:
                raise
            own.fault = error  # Raised from the callback, it counts against --max-skips.
            return False

    def note(offered: sa.Terms, _: bool) -> bool:
        offers[:] = [offered]  # They may have digests that the approved terms lack.
        return False

    def give(_: object) -> Any:
        if own.fault is not None:
            raise own.fault
        if stay and policy.terms is not None:  # Otherwise, what was previewed is what is sent.
            own.read()
        for doubt in model_checks.check_all(file, own.settings, [*(approved or ()), *offers]):
            log.warning("%s", doubt)
        return own.value if weight is None else sa.Weighted(own.value, weight)

    with (
        display.status_lines(),
        misfits.advising(approved[0], list) if approved else contextlib.nullcontext(),
        PreviewingClient(
            roster,
            key,
            connect,
            policy=policy,
            allow_repeats=allow_repeats,
            state=state,
            timeout=timeout,
            passphrase=options.passphrase_for(key),
            stay=stay,
            max_skips=max_skips,
        ) as client,
    ):
        see_terms = preview if policy.terms is None else note
        outcomes = client.run_previewed(give, see_terms)
        while stay and outcomes:
            try:
                _conclude(outcomes[0], own, client, offers)
            except (sa.ProtocolError, UnwrittenError) as error:
                log.warning("%s", error)
            outcomes = client.run_previewed(give, see_terms)
    if stay:
        return
    if not outcomes:
        raise sa.ProtocolError("the server closed before this client took part in a round")
    with display.status_lines():
        _conclude(outcomes[0], own, client, offers)


class _Contribution:
    """A member's file as it was last read, and the output that it is the template of."""

    def __init__(
        self,
        subject: Subject,
        file: Path,
        weight: float | None,
        out: Path | None,
        state: Path,
        *,
        keep_dtypes: bool,
    ) -> None:
        self._file, self._weight, self._keep_dtypes = file, weight, keep_dtypes
        self.subject, self.out, self._record = subject, out, state / FILE_NAME
        self.output: Writer | None = None
        self.fault: InputError | None = None
        self.read()

    def read(self) -> None:
        self.value: Any = None  # A model is never held twice.
        source = self.subject.input(self._file, configs=self.out is not None)
        if self.out is not None:
            template = source.template()
            self.like = template.like
            in_use = [*source.files, self._record]
            self.output = self.subject.output(
                self.out, template, in_use, keep_dtypes=self._keep_dtypes
            )
        self.settings = source.settings()
        self.value = source.load()

    def filled(self, result: Any, exclude: Sequence[str]) -> Any:
        """Adds the excluded tensors that were read before the server's terms were known."""
        if not (isinstance(result, dict) and isinstance(self.value, dict)):
            return result
        return result | {k: x for k, x in self.value.items() if is_excluded(k, exclude)}

    def fit(self, offered: sa.Terms) -> Fit:
        model_checks.check(self._file, self.settings, offered)
        with warnings.catch_warnings(action="ignore"):  # The round itself gives them.
            return try_input(offered, self._file, self.value, self._weight)


def _conclude(
    outcome: "Outcome", own: _Contribution, client: "PreviewingClient", offers: list[sa.Terms]
) -> None:
    if not outcome.included:
        raise sa.ProtocolError(f"this client is not in the result: {outcome.reason}")
    included = outcome.contributors or ()
    # A server of release 0.1 names nobody.
    absent = sorted(set(client.last_cohort).difference(included)) if included else []
    with contextlib.suppress(OSError):
        display.show_contributors(included, absent)
    if own.out is None or own.output is None:
        return
    if outcome.value is None:
        raise sa.ProtocolError(
            f"this client is in the result, but the server shared none, so {own.out} is not "
            "written; ask its operator for the result, and for --share-result next time"
        )
    value = own.filled(outcome.value, offers[0].exclude if offers else ())
    own.subject.check_shared(value, own.like)
    own.output.labels = outcome._labels.like if outcome._labels else None
    own.output.deliver(value, client.state_folder)
    display.show_written(own.out, len(included), len(absent))


def _at_terminal() -> bool:
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))


def _preview(
    fit: Callable[[sa.Terms], Fit], *, interactive: bool
) -> Callable[[sa.Terms, bool], bool]:
    def preview(offered: sa.Terms, clips: bool) -> bool:
        if interactive:
            display.show_lines(["the server's terms:", *summary(offered)], stderr=True)
        with concerning("the server's terms"):
            check_for_files(offered)
        try:
            found = fit(offered)
        except InputError as error:
            error.add_note("nothing was sent; fix it and join again while the server is gathering")
            raise
        if not (interactive and clips):
            return False
        print(
            "The server chose to clip, and a bound below your values can reveal more than the "
            f"sum.\nIn your input, {found}. Accept? [y/N] ",
            end="",
            file=sys.stderr,
            flush=True,
        )
        if sys.stdin.buffer.readline().strip().lower() not in (b"y", b"yes"):
            # The answer may follow from the count above, so the server is not given the reason.
            raise PrivateRefusalError("the clipping was not accepted, and nothing was sent")
        return True

    return preview
