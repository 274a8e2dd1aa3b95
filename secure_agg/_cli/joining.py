"""The `join` command."""

import contextlib
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Option

import secure_agg as sa
from secure_agg._cli import display, options
from secure_agg._cli.fitting import Fit, try_input
from secure_agg._cli.outputs import Output
from secure_agg._cli.tensor_files import Input, first_mismatch
from secure_agg._cli.terms_summary import summary
from secure_agg._network.journal import Journal
from secure_agg._network.record import RoundRecord
from secure_agg_crypto.errors import InputError, PrivateRefusalError
from secure_agg_crypto.files import StrPath


def join(
    file: options.OwnFile,
    roster: options.RosterFile,
    key: options.KeyFile,
    connect: options.Connect,
    terms: Annotated[
        Path | None, Option(metavar="FILE", help="The agreed terms. Any others are refused.")
    ] = None,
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
) -> None:
    """Be a client in one round."""
    approved = [sa.Terms.load(terms)] if terms else None
    policy = sa.Policy(terms=approved, min_bound=min_bound, epsilon=epsilon, delta=delta)
    source = Input(file, configs=out is not None)
    if out is not None:
        template = source.template()
        output = Output(out, template, source.files, keep_dtypes=keep_dtypes)
    value = source.load()

    def fit(offered: sa.Terms) -> Fit:
        with warnings.catch_warnings(action="ignore"):  # The round itself gives them.
            return try_input(offered, file, value, weight)

    for agreed in policy.terms or ():
        fit(agreed)
    given = value if weight is None else sa.Weighted(value, weight)
    with (
        display.status_lines(),
        sa.Client(
            roster,
            key,
            connect,
            policy=policy,
            allow_repeats=allow_repeats,
            state=state,
            timeout=timeout,
            passphrase=options.passphrase_for(key),
        ) as client,
    ):
        if policy.terms is None:
            client._consent.preview = _preview(
                fit, interactive=min_bound is None and _at_terminal()
            )
        outcomes = client.run(lambda _: given, rounds=1)
    if not outcomes:
        raise sa.ProtocolError("the server closed before this client took part in a round")
    (outcome,) = outcomes
    if not outcome.included:
        raise sa.ProtocolError(f"this client is not in the result: {outcome.reason}")
    included = outcome.contributors or ()
    absent = _absent(client._state, included)
    display.show_contributors(included, absent)
    if out is None:
        return
    if outcome.value is None:
        raise sa.ProtocolError(
            f"this client is in the result, but the server shared none, so {out} is not written; "
            "ask its operator for the result, and for --share-result next time"
        )
    if mismatch := first_mismatch(outcome.value, template.like):
        raise sa.ProtocolError(f"the result that the server shared is not this round's: {mismatch}")
    output.write(outcome.value)
    display.show_written(out, len(included), len(absent))


def _at_terminal() -> bool:
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))


def _preview(
    fit: Callable[[sa.Terms], Fit], *, interactive: bool
) -> Callable[[sa.Terms, bool], bool]:
    def preview(offered: sa.Terms, clips: bool) -> bool:
        if interactive:
            display.show_lines(["the server's terms:", *summary(offered)], stderr=True)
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


def _absent(state: StrPath, included: tuple[str, ...]) -> list[str]:
    """The rest of the cohort, which the record holds. A server of release 0.1 names nobody."""
    with contextlib.closing(RoundRecord(state)) as record:
        entries = reversed(Journal(record).entries())
    entry = next((x for x in entries if x.contributors == list(included)), None)
    return sorted(set(entry.cohort or ()).difference(included)) if entry else []
