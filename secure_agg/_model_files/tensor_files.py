"""Reads an input, whatever its format: as a template, at once, or when its turn comes."""

import copy
import functools
import hashlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from secure_agg._model_files import (
    model_folders,
    numpy_files,
    quantization,
    reading,
    safetensors_files,
)
from secure_agg._model_files.model_meaning import Settings
from secure_agg_crypto import progress
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure import blocks
from secure_agg_crypto.structure.structure import Structure
from secure_agg_crypto.structure.tensors import Array, placeholder
from secure_agg_crypto.terms.patterns import is_excluded
from secure_agg_crypto.vectors import scratch

SUFFIXES = (".npy", ".npz", safetensors_files.SUFFIX)
_ROWS_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods", ".parquet")
_FOR_ROWS = "; for a file of rows give --study, with a study that `study --like` can draft"
_Tensors = dict[str | None, Array]
_Note = Callable[[bytes | memoryview], None]


@dataclass(frozen=True)
class Template:
    """All of an input but the values that a round takes."""

    like: Any
    """A placeholder, or a dict of them by name."""
    metadata: dict[str, str]
    folder: model_folders.Folder | None
    excluded: dict[str, Array] = field(default_factory=dict)
    """The tensors that `like` lacks, which an output gets as they are."""


class Input:
    """A file or a model folder as it is now. Reading it fails if it has changed since."""

    _exclude: tuple[str, ...] = ()

    def __init__(self, path: Path, *, configs: bool = False) -> None:
        """With `configs`, it lays out an output: config files and excluded tensors are read too."""
        self.path, self._configs = path, configs
        self._watch = reading.Watch()
        self._folder: model_folders.Folder | None = None
        self._shards: list[safetensors_files.Shard] = []
        if os.path.isdir(path):
            self._folder = model_folders.read(path, self._watch, configs=configs)
            self._shards = self._folder.shards
        elif path.suffix.lower() == safetensors_files.SUFFIX:
            self._shards = [safetensors_files.read_header(path, self._watch)]
        elif path.suffix.lower() in SUFFIXES:
            self._watch.add(path)
        elif not (path.suffix or os.path.lexists(path)):
            raise InputError(f"{path}: there is no such file or folder")
        else:
            raise InputError(
                f"{path}: expected a model folder, or a name that ends in {', '.join(SUFFIXES)}"
                + _FOR_ROWS * (path.suffix.lower() in _ROWS_SUFFIXES)
            )
        quantization.check_tensors(path, {k: x for s in self._shards for k, x in s.tensors.items()})

    def excluding(self, patterns: Sequence[str]) -> Self:
        """The same input, without the tensors that these patterns match."""
        if tuple(patterns) == self._exclude:
            return self
        made = copy.copy(self)
        made._exclude = tuple(patterns)
        return made

    @property
    def files(self) -> list[Path]:
        return list(self._watch.stamps)

    def settings(self) -> Settings:
        """What a folder's other files say that its tensors mean."""
        found = model_folders.settings(self.path, self._folder, self._watch) if self._folder else {}
        self._watch.check()
        return found

    def template(self) -> Template:
        metadata = {k: v for shard in reversed(self._shards) for k, v in shard.metadata.items()}
        forms = self._forms
        left = {name: x for name, x in self._all_forms.items() if name not in forms}
        excluded = self._value(self._copies(left)) if left and self._configs else {}
        return Template(self._value(forms), metadata, self._folder, excluded)

    def like(self) -> Any:
        """A placeholder, or a dict of them by name."""
        return self._value(self._forms)

    def load(self) -> Any:
        """An array, or a dict of them by name, in scratch space of its own."""
        return self._value(self._copies(self._forms))

    def loader(self) -> Callable[[], Any]:
        """A function that loads the present values later, in any process, or fails.

        It goes by content, since a file's times can miss a write.
        """
        self._check_room(self._forms)
        digest = hashlib.sha256()
        for _ in self._blocks(self._forms, digest.update):
            pass
        return functools.partial(_load_again, self.path, self._exclude, digest.digest())

    @property
    def _forms(self) -> _Tensors:
        forms = self._all_forms.items()
        return {k: x for k, x in forms if k is None or not is_excluded(k, self._exclude)}

    @functools.cached_property
    def _all_forms(self) -> _Tensors:
        if self._shards:
            return {name: x for shard in self._shards for name, x in shard.tensors.items()}
        return {x.name: placeholder(x.shape, x.dtype) for x in self._read()}

    def _check_room(self, forms: _Tensors) -> None:
        scratch.check_room(sum(x.nbytes for x in forms.values()), f"reading {self.path}")

    def _copies(self, forms: _Tensors, note: _Note | None = None) -> _Tensors:
        self._check_room(forms)
        room = scratch.arrays(((x.size,), x.dtype) for x in forms.values())
        flat = dict(zip(forms, room, strict=True))
        fortran = set()
        for stored, start, block in self._blocks(forms, note):
            flat[stored.name][start : start + len(block)] = block
            if stored.fortran:
                fortran.add(stored.name)
        for array in room:
            array.flags.writeable = False
        return {
            name: flat[name].reshape(like.shape, order="F" if name in fortran else "C")
            for name, like in forms.items()
        }

    def _blocks(
        self, forms: _Tensors, note: _Note | None = None
    ) -> Iterator[tuple[reading.Stored, int, Array]]:
        """Each block of these tensors, with where it starts. `note` gets all that it read."""
        wanted = dict(forms)
        try:
            with progress.bar("reading", sum(x.nbytes for x in forms.values())) as advance:
                for stored in self._read():
                    if (like := wanted.pop(stored.name, None)) is None:
                        continue
                    form = stored.shape, stored.dtype.name
                    if form != (like.shape, like.dtype.name):
                        raise reading.changed(self.path)
                    if note:
                        note(ascii((stored.name, form, stored.dtype.str, stored.fortran)).encode())
                    for index, block in enumerate(stored.blocks()):
                        if note:
                            note(block.view(np.uint8).data)
                        yield stored, index * blocks.VALUES, block
                        advance(block.nbytes)
        except InputError:
            self._watch.check()  # A file that is being saved looks damaged.
            raise
        self._watch.check()
        if wanted:
            raise reading.changed(self.path)

    def _read(self) -> Iterator[reading.Stored]:
        if self._shards:
            return itertools.chain.from_iterable(x.read(self._watch) for x in self._shards)
        return numpy_files.read(self.path, self._watch)

    def _value(self, tensors: dict[Any, Array]) -> Any:
        self._watch.check()
        if None in tensors:
            return tensors[None]
        return {name: tensors[name] for name in (sorted(tensors) if self._shards else tensors)}


def named(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {numpy_files.LONE_NAME: value}


def template_of(structure: Structure) -> Template:
    like = structure.unflatten([placeholder(x.shape, x.dtype) for x in structure.leaves])
    if not _fits_a_file(like):
        raise InputError(
            "a file holds one tensor, or tensors by name, and these terms have lists or nesting; "
            "use sa.Server or sa.Collection from Python"
        )
    return Template(like, {}, None)


def first_mismatch(value: Any, like: Any, *, dtypes: bool = False) -> str | None:
    """How a value's names or shapes differ from those of a template, if they do."""
    if not _fits_a_file(value) or isinstance(value, dict) != isinstance(like, dict):
        return f"expected {'tensors by name' if isinstance(like, dict) else 'one unnamed tensor'}"
    found, expected = (
        {name: f"{x.dtype.name} " * dtypes + str(list(x.shape)) for name, x in named(each).items()}
        for each in (value, like)
    )
    for name in expected | found:
        if found.get(name) != expected.get(name):
            forms = (each.get(name, "no such tensor") for each in (expected, found))
            return "for {!r}, expected {}, found {}".format(name[:200], *forms)
    return None


def _fits_a_file(value: Any) -> bool:
    pairs = named(value).items()
    return all(isinstance(k, str) and isinstance(x, np.ndarray | np.generic) for k, x in pairs)


def _load_again(path: Path, exclude: Sequence[str], expected: bytes) -> Any:
    source, digest = Input(path).excluding(exclude), hashlib.sha256()
    tensors = source._copies(source._forms, digest.update)
    if digest.digest() != expected:
        raise reading.changed(path)
    return source._value(tensors)
