"""Matches the rows or columns of a pandas object to public labels. It never quotes its own."""

import numbers
import sys
import warnings
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from secure_agg_crypto.errors import InputError

MAX_LEVELS = 32


def is_series(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series)


def is_frame(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


def axes_of(value: Any) -> list[Any]:
    """A pandas object's rows, and its columns if it has them. Empty for anything else."""
    return list(value.axes) if is_series(value) or is_frame(value) else []


def is_positional(index: Any) -> bool:
    """Whether the labels are just 0, 1, 2 and so on."""
    return bool(index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index))))


def warn_if_labelled(value: Any, path: str) -> None:
    """For a value that is about to be read by position."""
    if not all(map(is_positional, axes_of(value))):
        warnings.warn(
            f"{path}: this {type(value).__name__} is added by position, since what is summed has "
            "no labels. Make sure that all clients order it alike, or give like= with labels; "
            ".to_numpy() ends this warning",
            RuntimeWarning,
            stacklevel=2,
        )


def plain_label(label: Any) -> Any:
    """A label as JSON and TOML can hold it. A date, interval or missing label becomes its text."""
    if isinstance(label, tuple):
        return tuple(map(plain_label, label))
    if isinstance(label, bool | np.bool_):
        return bool(label)
    if isinstance(label, numbers.Integral):
        return int(label)
    if isinstance(label, float | np.floating) and np.isfinite(label):
        return int(label) if float(label).is_integer() else float(label)
    return str(label)


@dataclass(frozen=True)
class Labels:
    """The labels of one axis."""

    keys: tuple[Any, ...]
    public: bool = field(default=True, compare=False)
    """Whether they were given as `like`. Only then may a client lack some."""
    index: Any = field(default=None, compare=False, repr=False)
    """The pandas index, if they came from one."""

    @classmethod
    def of(cls, index: Any, *, public: bool) -> Self:
        return cls(tuple(map(plain_label, index.tolist())), public, index)

    @classmethod
    def read(cls, listed: Any) -> Self:
        """From a file or a peer."""

        def label(item: Any, top: bool = True) -> Any:
            if top and isinstance(item, list) and len(item) <= MAX_LEVELS:
                return tuple(label(part, top=False) for part in item)
            if type(item) not in (str, int, float, bool):
                raise InputError("a label is text, a number, or a list of them for several levels")
            return plain_label(item)

        if not isinstance(listed, list):
            raise InputError('labels must be a list, like ["flu", "hiv"]')
        return cls(tuple(map(label, listed)))

    def places(self, index: Any, path: str, what: str) -> list[int] | None:
        """Where each of a client's labels belongs. None if they are these, in this order."""
        own = Labels.of(index, public=False).keys
        if own == self.keys:
            return None
        known = {key: place for place, key in enumerate(self.keys)}
        if len(known) != len(self.keys) or len(set(own)) != len(own):
            raise InputError(f"{path}: a {what} label comes twice, so they cannot be matched")
        if self.public and (unknown := sum(key not in known for key in own)):
            raise InputError(
                f"{path}: {unknown} of its {what} labels {'is' if unknown == 1 else 'are'} not "
                "among the public ones; drop or rename them, or have them added to like="
            )
        if not self.public and set(own) != known.keys():
            raise InputError(
                f"{path}: its {what} labels are not those of the first client; give like= with "
                "all the public labels, and an absent one counts as zero"
            )
        return [known[key] for key in own]

    def to_pandas(self) -> Any:
        import pandas

        return pandas.Index(list(self.keys)) if self.index is None else self.index
