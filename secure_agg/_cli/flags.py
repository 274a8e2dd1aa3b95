"""Words errors and warnings with the running command's flags, in place of Python's keywords."""

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

from typer.core import TyperCommand

from secure_agg_crypto.errors import Option, SecureAggError, respell_options

_flags: ContextVar[dict[str, str]] = ContextVar("flags")
"""The running command's flag for each keyword."""


class Command(TyperCommand):
    """A command whose errors name its flags. An option that it lacks keeps its keyword."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        for parameter in self.params:
            if getattr(parameter, "is_flag", False):  # Typer's help shows a value after it.
                parameter.metavar = ""

    def invoke(self, ctx: Any) -> Any:
        flags = {p.name: p.opts[0] for p in self.params if p.name and p.opts[0].startswith("--")}
        token = _flags.set(flags)
        try:
            return super().invoke(ctx)
        except SecureAggError as error:
            respell_options(error, _spelling)
            raise
        finally:
            _flags.reset(token)


def flag_for(keyword: str) -> str:
    return f"--{keyword.replace('_', '-')}"


def keep_keywords(names: Iterable[str]) -> None:
    """For options that come from a file in this run, since the file is what has to change."""
    for name in names:
        _flags.get({}).pop(name, None)


def worded(warning: object) -> str:
    parts = getattr(warning, "parts", [warning])
    return "".join(_spelling(part) if isinstance(part, Option) else str(part) for part in parts)


def _spelling(option: Option) -> str:
    flag = _flags.get({}).get("epsilon" if option.name == "privacy" else option.name)
    if flag is None:
        return str(option)
    return flag if option.value is None or option.value is True else f"{flag} {option.value}"
