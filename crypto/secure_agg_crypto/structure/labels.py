"""Matches the rows or columns of a pandas object to public labels.

An error may reach the server, so none quotes a client's own labels.
"""

import functools
import itertools
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure.meanings import KINDS, Level, Part

MAX_LEVELS = 32
Doubt = Callable[[str, bool], None]
"""Told of names that do not settle a match, and whether a wrong sum could pass unseen."""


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


def refuse_doubt(text: str, ambiguous: bool) -> None:
    if ambiguous:
        raise InputError(text)
    warnings.warn(text, RuntimeWarning, stacklevel=2)


def _levels(label: Any) -> tuple[Any, ...]:
    return label if isinstance(label, tuple) else (label,)


def _each_level(function: Callable[[Any], Any], label: Any) -> Any:
    return tuple(map(function, label)) if isinstance(label, tuple) else function(label)


def names_of(index: Any) -> tuple[str, ...]:
    """Each level's name, or "" for none. Empty if no level has one."""
    names = tuple("" if name is None else str(name) for name in index.names)
    return names if any(names) else ()


@dataclass(frozen=True, eq=False)
class Labels:
    """The labels of one axis. A fingerprint covers the fields that compare."""

    keys: tuple[Any, ...]
    """Each label as JSON and TOML can hold it: a date, interval or missing label is its text."""
    public: bool = field(default=True, compare=False)
    """Whether they were given as `like`. Only then may a client lack some."""
    index: Any = field(default=None, compare=False, repr=False)
    """The pandas index, if they came from one."""
    names: tuple[str, ...] = field(default=(), compare=False)
    kinds: tuple[tuple[str, ...], ...] = field(default=(), compare=False)
    """How to read each level of each key. Empty if there is nothing to say of any."""

    @classmethod
    def of(cls, index: Any, *, public: bool) -> Self:
        labels = index.tolist()
        parts = [tuple(map(Part.of, _levels(label))) for label in labels]
        keys = tuple(
            tuple(part.key for part in row) if isinstance(label, tuple) else row[0].key
            for label, row in zip(labels, parts, strict=True)
        )
        kinds = tuple(tuple(part.kind for part in row) for row in parts)
        return cls(keys, public, index, names_of(index), kinds if any(map(any, kinds)) else ())

    @classmethod
    def read(cls, listed: Any, details: Any = None) -> Self:
        """From a file or a peer. `details` is what the method of that name gave."""

        def part(item: Any) -> Any:
            if type(item) not in (str, int, float, bool):
                raise InputError("a label is text, a number, or a list of them for several levels")
            return str(item) if type(item) is float and not np.isfinite(item) else Part.of(item).key

        def level_list(item: Any) -> Any:
            return tuple(item) if isinstance(item, list) and len(item) <= MAX_LEVELS else item

        if not isinstance(listed, list):
            raise InputError('labels must be a list, like ["flu", "hiv"]')
        keys = tuple(_each_level(part, level_list(item)) for item in listed)
        details = {} if details is None else details
        if not isinstance(details, dict) or details.keys() - {"names", "kinds"}:
            raise InputError("an axis has names and kinds, and nothing else")
        names, kinds = level_list(details.get("names", [])), details.get("kinds", [])
        if not (isinstance(names, tuple) and all(type(name) is str for name in names)) or (
            len(names) > 1 and any(len(_levels(key)) != len(names) for key in keys)
        ):
            raise InputError('names must have a text for each level, like ["age", "sex"]')
        if not isinstance(kinds, list) or len(kinds) not in (0, 1, len(keys)):
            raise InputError("kinds must be a list with one entry, or one for each label")
        kinds = [_levels(level_list(x)) for x in kinds] * (len(keys) if len(kinds) == 1 else 1)
        for key, row in zip(keys, kinds, strict=False):
            if len(row) != len(_levels(key)) or not all(
                type(kind) is str and KINDS.fullmatch(kind) and (type(x) is str or not kind)
                for x, kind in zip(_levels(key), row, strict=True)
            ):
                raise InputError('each level of a label has one kind, like "date", or "" for none')
        return cls(keys, names=names if any(names) else (), kinds=tuple(kinds))

    def details(self) -> dict[str, Any]:
        """What the keys do not say. Kinds that all labels share stand once."""
        kinds = self.kinds[:1] if len(set(self.kinds)) == 1 else self.kinds
        found = {"names": list(self.names), "kinds": [list(x) if x[1:] else x[0] for x in kinds]}
        return {name: listed for name, listed in found.items() if listed}

    def __eq__(self, other: object) -> bool:
        """The same labels in the same order. What only one side says is no difference."""
        if not isinstance(other, Labels) or len(self.keys) != len(other.keys):
            return False
        if any(a and b and a != b for a, b in zip(self.names, other.names, strict=False)):
            return False
        shared = set(self.names) & set(other.names) - {""}
        if any(self.names.index(name) != other.names.index(name) for name in shared):
            return False
        return (
            self._spelt_as(other)
            or other._spelt_as(self)
            or self._find(other.parts) == other._find(self.parts) == list(range(len(self.keys)))
        )

    def __hash__(self) -> int:
        return len(self.keys)

    @functools.cached_property
    def parts(self) -> list[tuple[Part, ...]]:
        if not self.kinds:
            return [tuple(map(Part, _levels(key))) for key in self.keys]
        pairs = zip(self.keys, self.kinds, strict=True)
        return [tuple(map(Part, _levels(key), kinds)) for key, kinds in pairs]

    @functools.cached_property
    def levels(self) -> list[Level]:
        columns = itertools.zip_longest(*self.parts)
        return [Level([part for part in column if part is not None]) for column in columns]

    @functools.cached_property
    def _places(self) -> dict[tuple[Any, ...], int]:
        rows = reversed(list(enumerate(self.parts)))
        return {tuple(map(Part.meaning, row)): place for place, row in rows}

    @property
    def has_repeats(self) -> bool:
        return len(self._places) != len(self.keys)

    @property
    def has_lookalikes(self) -> bool:
        """Whether two different labels have equal keys."""
        return len(set(self.keys)) < len(self._places)

    def locate(self, index: Any, where: str, doubt: Doubt) -> list[int | None]:
        """Where each of a client's labels belongs, or None. No label bears on another's place."""
        return self._find(self._lined_up(index, where, doubt).parts)

    def places(self, index: Any, path: str, what: str) -> list[int] | None:
        """Where each of a client's labels belongs. None if they are these, in this order."""
        if (found := self._match(index, path, what)) is None:
            return None
        known = [place for place in found if place is not None]
        if self.has_repeats or len(set(known)) != len(known):
            raise InputError(f"{path}: a {what} label comes twice, so they cannot be matched")
        if self.public and (unknown := len(found) - len(known)):
            error = InputError(
                f"{path}: {unknown} of its {what} labels {'is' if unknown == 1 else 'are'} not "
                "among the public ones; drop or rename them, or have them added to like=. At that "
                "client, this error's unknown_labels lists them"
            )
            pairs = zip(index.tolist(), found, strict=True)
            error.unknown_labels = tuple(label for label, place in pairs if place is None)
            raise error
        if not self.public and not len(known) == len(found) == len(self.keys):
            raise InputError(
                f"{path}: its {what} labels are not those of the first client; give like= with "
                "all the public labels, and an absent one counts as zero"
            )
        return known

    def places_of_all(self, index: Any, path: str, what: str, whose: str) -> list[int] | None:
        """As `places`, for labels that must be all of these and no others."""
        if (found := self._match(index, path, what)) is None:
            return None
        known = [place for place in found if place is not None]
        if not len(set(known)) == len(found) == len(self.keys):
            raise InputError(f"{path}: its labels must be {whose}, each once")
        return known

    def _match(self, index: Any, path: str, what: str) -> list[int | None] | None:
        own = self._lined_up(index, f"{path}: its {what} levels", refuse_doubt)
        if self._spelt_as(own):
            return None
        found = self._find(own.parts)
        return None if found == list(range(len(self.keys))) else found

    def place_of(self, label: Any) -> int | None:
        return self._find([tuple(map(Part.of, _levels(label)))])[0]

    def to_pandas(self) -> Any:
        import pandas

        if self.index is not None:
            return self.index
        rows = [tuple(map(Part.to_python, row)) for row in self.parts]
        names = [name or None for name in self.names]
        if len(names) > 1:
            return pandas.MultiIndex.from_tuples(rows, names=names)
        pairs = zip(self.keys, rows, strict=True)
        labels = [row if isinstance(key, tuple) else row[0] for key, row in pairs]
        index = pandas.Index(labels, tupleize_cols=len(set(map(len, rows))) == 1)
        return index.set_names(names) if len(names) == index.nlevels else index

    def _spelt_as(self, other: "Labels") -> bool:
        # `repr` tells 1 from True.
        return self.kinds in ((), other.kinds) and repr(self.keys) == repr(other.keys)

    def _find(self, rows: Sequence[tuple[Part, ...]]) -> list[int | None]:
        levels, places = self.levels, self._places
        return [
            places.get(tuple(map(Level.find, levels, row))) if len(row) <= len(levels) else None
            for row in rows
        ]

    def _lined_up(self, index: Any, where: str, doubt: Doubt) -> "Labels":
        """A client's labels with their levels in this order: by name, and the rest as they come."""
        own, count = names_of(index), index.nlevels
        if own != self.names and len(index) and count == len(self.levels):
            own, names = own or ("",) * count, (self.names + ("",) * count)[:count]
            named = {
                level: own.index(name)
                for level, name in enumerate(names)
                if name and own.count(name) == names.count(name) == 1
            }
            rest = [level for level in range(count) if level not in named]
            spare = [level for level in range(count) if level not in named.values()]
            pairs = list(zip(rest, spare, strict=True))
            if can_be_confused([self.levels[level] for level in rest]):
                doubt(
                    f"{where} share labels, and names do not say which is which; give them the "
                    f"same names here and in like=, where they are {_shown(names)}",
                    any(names[level] for level in rest),
                )
            elif any(names[a] and own[b] for a, b in pairs):
                doubt(f"{where} are not named {_shown(names)}, and are taken to be those", False)
            order = [level for _, level in sorted([*named.items(), *pairs])]
            if count > 1:  # pandas would take a position for a level's name, if that is a number.
                index = index.set_names([None] * count).reorder_levels(order)
        return Labels.of(index, public=False)


def _shown(names: Sequence[str]) -> str:
    return repr([name[:100] or None for name in names])


def can_be_confused(levels: Sequence[Level]) -> bool:
    """Whether a label with two of these levels swapped could be taken for another."""
    return any(len(a.meanings & b.meanings) > 1 for a, b in itertools.combinations(levels, 2))


def oriented(value: Any, axes: Sequence[Labels], path: str, doubt: Doubt = refuse_doubt) -> Any:
    """A DataFrame whose names say that its rows are the public columns is transposed."""
    if not is_frame(value) or len(axes) != 2:
        return value
    rows, columns = (set(axis.names) - {""} for axis in axes)
    rows, columns = rows - columns, columns - rows
    down, across = (set(names_of(axis)) for axis in value.axes)
    straight, crossed = down & rows or across & columns, down & columns or across & rows
    if crossed and not straight:
        return _transposed(value, path, doubt)
    if crossed or (rows and columns and not straight and value.size and axes_overlap(*axes)):
        doubt(
            f"{path}: its names do not say which labels are rows and which are columns; name its "
            f"index {_shown(axes[0].names)} and its columns {_shown(axes[1].names)}",
            True,
        )
    return value


def reordered(value: Any, axes: Sequence[Labels], path: str, whose: str) -> Any:
    """A pandas object that has exactly these labels, in their order."""
    value = oriented(value, axes, path)
    for axis, (labels, index) in enumerate(zip(axes, axes_of(value), strict=True)):
        places = labels.places_of_all(index, path, "column" if axis else "row", whose)
        value = value if places is None else value.take(np.argsort(places), axis=axis)
    return value


def axes_overlap(rows: Labels, columns: Labels) -> bool:
    """Whether a transposed table could be taken for another."""
    return len(rows._places.keys() & columns._places.keys()) > 1


def _transposed(frame: Any, path: str, doubt: Doubt) -> Any:
    if len(set(frame.dtypes)) < 2:
        return frame.T
    cells = frame.astype(object).T
    if any(isinstance(x, int) and abs(x) > 2**53 for x in cells.to_numpy().flat):
        doubt(f"{path}: it is transposed, and its dtypes differ, which would cost digits", True)
    return cells.infer_objects()
