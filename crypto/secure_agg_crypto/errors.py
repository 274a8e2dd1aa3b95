"""The errors of every layer. No message holds a secret or a private value."""

import contextlib
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

_DETAILS = "unknown_labels", "_misfits"


@dataclass(frozen=True)
class Party:
    """A party that a message speaks of: a protocol's number for it, or a client's name."""

    id: int | str

    def __str__(self) -> str:
        return {-1: "the server", -2: "the aggregator"}.get(self.id, f"client {self.id}")  # type: ignore[arg-type]


@dataclass(frozen=True)
class Option:
    """An option that a message speaks of, so that the command line can put its flag in."""

    name: str
    value: object = None
    """Its setting, if the message gives one."""

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value}"


class SecureAggError(Exception):
    """The root of every error that this package raises on purpose.

    Parties and options stay parts of their own, so that a layer which has other names for them can
    put those in without reading any prose.

    >>> try:
    ...     sa.secure_sum([1, 20, 3], max_input=10)
    ... except sa.SecureAggError as error:
    ...     print(error.party)
    1

    Args:
        *parts: The pieces of the message, which are joined as text.
    """

    parts: tuple[object, ...] = ()

    def __init__(self, *parts: object) -> None:
        self.parts = parts
        super().__init__("".join(map(str, parts)))

    @property
    def party(self) -> int | str | None:
        """The first party that the message names: an index, or a name between machines.

        The server is -1 and the aggregator -2. It is None if the message names nobody.
        """
        return next((part.id for part in self.parts if isinstance(part, Party)), None)

    def named(self, name_of: Callable[[int], int | str]) -> Self:
        """Puts a name in place of each client's number.

        Args:
            name_of: Gives the name for a number.

        Returns:
            This error, changed in place.
        """

        def name(part: object) -> object:
            numbered = isinstance(part, Party) and isinstance(part.id, int) and part.id >= 0
            return Party(name_of(part.id)) if numbered else part  # type: ignore[attr-defined]

        return self._reworded(*map(name, self.parts)) if self.party is not None else self

    def _reworded(self, *parts: object) -> Self:
        self.parts, self.args = parts, ("".join(map(str, parts)),)
        return self


class InputError(SecureAggError, ValueError):
    """The caller's values or settings are wrong. It is also a `ValueError`.

    >>> try:
    ...     sa.Terms(0.0, float_bound=1, bits=99)
    ... except sa.InputError as error:
    ...     print(error)
    bits must be from 2 to 64, found 99

    Args:
        *parts: The pieces of the message, which are joined as text.

    For a wrong type it is a `TypeError` too. A switch takes True, False, 0, 1 or None, so
    `clip="false"` is an error. No error quotes a secret or a private value.
    """

    unknown_labels: tuple[object, ...] = ()
    """A table's own labels that are not public, if that is the fault. No message quotes them."""
    _misfits: Mapping[str, float] = types.MappingProxyType({})
    """The largest size in each tensor that breaks its bound, by path. No message quotes it."""


class InputTypeError(InputError, TypeError):
    """The caller's value does not have the type that was declared for it."""


class ProtocolError(SecureAggError):
    """A peer's message is wrong, or the peer refused ours.

    >>> client = sa.ClientRound(name="north", callback=lambda *_: 1)
    >>> try:
    ...     client.answer(b"not a message")
    ... except sa.ProtocolError:
    ...     print("refused")
    refused

    Args:
        *parts: The pieces of the message, which are joined as text.
    """


class PrivateRefusalError(ProtocolError):
    """A refusal that follows from a client's own values, so the server is not told why."""


class TooFewClientsError(SecureAggError):
    """So many clients left that the sum cannot be released safely.

    >>> try:
    ...     sa.secure_sum([1, 2, 3], dropouts={0: "before_upload", 1: "before_upload"})
    ... except sa.TooFewClientsError as error:
    ...     print(error.remaining, "of", error.total)
    1 of 3

    Args:
        remaining: How many clients are left.
        required: How many the round needs.
        total: How many it began with.
        *parts: `where`, by position and in pieces.
        where: When they left, such as "to upload".
    """

    def __init__(
        self, remaining: int, required: int, total: int, *parts: object, where: str | None = None
    ) -> None:
        super().__init__()
        self.remaining = remaining
        self.required = required
        self.total = total
        self._reworded(*parts, *([] if where is None else [where]))

    @property
    def where(self) -> str:
        return "".join(map(str, self.parts))

    @where.setter
    def where(self, text: str) -> None:
        self._reworded(text)

    def __str__(self) -> str:
        return (
            f"only {self.remaining} of {self.total} clients remain {self.where}, and "
            f"{self.required} are needed; mend what kept the others out, or run a new round with "
            "more clients"
        )

    def _reworded(self, *parts: object) -> Self:
        self.parts = parts
        self.args = self.remaining, self.required, self.total, self.where
        return self


@contextlib.contextmanager
def concerning(whose: Party | Option | str) -> Iterator[None]:
    """Starts the message of any `InputError` in the block with whose value it is about."""
    try:
        yield
    except InputError as error:
        named = type(error)(whose, ", ", *error.parts)
        vars(named).update({k: x for k, x in vars(error).items() if k in _DETAILS})
        raise named from None


def respell_options(error: SecureAggError, spelling: Callable[[Option], str] = str) -> None:
    """Puts text in place of each option: by default its keyword, which then stays."""
    if any(isinstance(part, Option) for part in error.parts):
        error._reworded(*(spelling(x) if isinstance(x, Option) else x for x in error.parts))


def public_reason(error: Exception) -> str:
    """Only a complaint about the server goes to the server. Any other could tell of the data."""
    blames_server = isinstance(error, ProtocolError) and not isinstance(error, PrivateRefusalError)
    return str(error) if blames_server else "it failed, or its input does not fit the round"
