"""The flags that choose a command's subject, and those that cannot go with a study."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from secure_agg._cli import options
from secure_agg._cli.subject import Subject
from secure_agg_crypto.errors import InputError

Command = Callable[..., None]

_STUDY = Annotated[
    Path | None, Option(metavar="FILE", help="The agreed study, for statistics of rows.")
]
_DECIMAL = Annotated[
    str | None,
    Option(metavar="MARK", help="With --study: the decimal mark in the rows, '.' or ','."),
]
_FOR_ROWS = {"sheet": options.Sheet, "decimal": _DECIMAL}
_FOR_TENSORS = {
    "terms": "which takes its place",
    "name": "which has its own name",
    "like": "whose result is a report, and needs no template",
    "keep_dtypes": "whose result is a report, and has no dtypes",
    "weight": "in which every row counts once",
    "weights": "in which every row counts once",
    "min_bound": "which fixes every range",
}


def takes_subject(terms_help: str | None, *, rows: bool = False) -> Callable[[Command], Command]:
    """Shows Typer `--study` in place of a command's parameter `subject`.

    With `terms_help` there is also `--terms`, and with `rows` the flags for reading them.
    """
    terms = Annotated[Path | None, Option(metavar="FILE", help=terms_help)]
    added: dict[str, Any] = {"terms": terms} if terms_help else {}
    added |= {"study": _STUDY} | (_FOR_ROWS if rows else {})
    kind = inspect.Parameter.KEYWORD_ONLY
    flags = [inspect.Parameter(k, kind, default=None, annotation=x) for k, x in added.items()]

    def expand(command: Command) -> Command:
        parameters = [
            parameter.replace(kind=kind)
            for name, own in inspect.signature(command).parameters.items()
            for parameter in (flags if name == "subject" else [own])
        ]

        @functools.wraps(command)
        def expanded(**arguments: Any) -> None:
            subject = _choose(arguments)
            command(**{k: x for k, x in arguments.items() if k not in added}, subject=subject)

        vars(expanded)["__signature__"] = inspect.Signature(parameters)
        expanded.__annotations__ = {each.name: each.annotation for each in parameters}
        return expanded

    return expand


def _choose(arguments: dict[str, Any]) -> Subject:
    given = {name: x for name, x in arguments.items() if x is not None and x is not False}
    if "study" not in given:
        if stray := [name for name in _FOR_ROWS if name in given]:
            raise InputError(f"--{stray[0]} is for reading rows, and needs --study")
        return Subject(given.get("terms"))
    refused = {f"--{k.replace('_', '-')}": why for k, why in _FOR_TENSORS.items() if k in given}
    if settings := given.get("settings"):
        why = f"which fixes what is summed and its privacy; edit {given['study']}"
        refused |= dict.fromkeys(settings.flags(), why)
    if refused:
        raise InputError(
            "; ".join(f"{x} cannot go with --study, {why}" for x, why in refused.items())
        )
    if (decimal := given.get("decimal", ".")) not in (".", ","):
        raise InputError(f"--decimal takes `.` or `,`, found {decimal[:40]!r}")
    from secure_agg._cli.study_subject import StudySubject

    subject = StudySubject(given["study"], given.get("sheet"), decimal)
    if "protocol" in given:
        subject.check_protocol(given["protocol"])
    return subject
