"""Writes a result in its template's form, and refuses before the round what could not be."""

import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from secure_agg._casting import cast_like
from secure_agg._model_files import (
    label_files,
    model_folders,
    numpy_files,
    rescue,
    safetensors_files,
)
from secure_agg._model_files.tensor_files import SUFFIXES, Template, named
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.files import StrPath, creating_folder, replacing
from secure_agg_crypto.structure.structure import Structure
from secure_agg_crypto.structure.tensors import Array, is_float

_HEADER_BYTES = 256


class Output:
    """A file or a model folder."""

    def __init__(
        self, path: Path, template: Template, inputs: Iterable[Path], *, keep_dtypes: bool
    ) -> None:
        self._path = path
        self._template = template
        self._like = named(template.like) | template.excluded
        self.labels: Structure | None = None
        """The structure of the terms, whose labels are written beside the file."""
        self._suffix = path.suffix.lower()
        self._folder = template.folder if self._suffix not in SUFFIXES else None
        self._keep_dtypes = keep_dtypes or self._folder is not None
        if self._folder:
            check_folder(path)
        else:
            self._check_format(path)
            check_file(path, inputs)
        check_room(path, self._size())

    @property
    def is_folder(self) -> bool:
        return self._folder is not None

    def deliver(self, value: Any, state: StrPath | None = None) -> None:
        """Writes the result. Failing that, raises `UnwrittenError` with where it is kept."""
        rescue.write_or_keep(
            lambda: self.write(value),
            lambda folder: self._copy(value, folder),
            "the result" + ", in the round's own dtypes," * self._keep_dtypes,
            state,
        )

    def _copy(self, value: Any, folder: Path) -> Path:
        """One file, with no cast, since a cast may be what failed."""
        path = folder / f"result{safetensors_files.SUFFIX if self._folder else self._suffix}"
        with replacing(path) as partial:
            self._write_file(partial, self._arrays(value), cast=False)
        return path

    def _size(self) -> int:
        """About how many bytes the output takes."""
        size = sum(map(len, self._folder.configs.values())) if self._folder else 0
        for name, like in self._like.items():
            width = like.itemsize if self._keep_dtypes or is_float(like.dtype) else 8
            size += like.size * width + 2 * len(name) + _HEADER_BYTES
        return size

    def write(self, value: Any) -> None:
        arrays = self._arrays(value)
        if self._folder:
            with creating_folder(self._path) as partial:
                model_folders.write(partial, self._folder, arrays)
            if others := self._folder.others:
                print(f"not copied from the template: {', '.join(others)}", file=sys.stderr)
        else:
            with replacing(self._path) as partial:
                self._write_file(partial, arrays, cast=self._keep_dtypes)
            label_files.write(self._path, self.labels)

    def _arrays(self, value: Any) -> dict[str, Array]:
        arrays = {name: np.asarray(named(value)[name]) for name in named(self._template.like)}
        return arrays | self._template.excluded

    def _write_file(self, path: Path, arrays: dict[str, Array], *, cast: bool) -> None:
        like = self._like if cast else {}
        if self._suffix not in (".npy", ".npz"):
            safetensors_files.write(path, arrays, self._template.metadata, like)
            return
        unlike = {name: x for name, x in like.items() if x.dtype != arrays[name].dtype}
        arrays = arrays | cast_like({name: arrays[name] for name in unlike}, unlike)
        if self._suffix == ".npy":
            numpy_files.write_npy(path, arrays[numpy_files.LONE_NAME])
        else:
            numpy_files.write_npz(path, arrays)

    def _check_format(self, path: Path) -> None:
        like = self._like
        if self._suffix not in SUFFIXES:
            raise InputError(
                f"{path}: expected a name that ends in {', '.join(SUFFIXES)}; a folder is written "
                "only if the template is one"
            )
        if self._suffix == safetensors_files.SUFFIX:
            safetensors_files.check_names(path, like)
            return
        if self._suffix == ".npy" and isinstance(self._template.like, dict):
            raise InputError(f"{path} holds one unnamed array; use .npz or .safetensors")
        if any(array.dtype.name == "bfloat16" for array in like.values()):
            raise InputError(f"{path} cannot hold bfloat16; use .safetensors")
        numpy_files.check_names(path, like)


def write_bytes(path: Path, content: bytes) -> Path:
    with replacing(path) as partial:
        partial.write_bytes(content)
    return path


def check_file(path: Path, inputs: Iterable[Path]) -> None:
    """Refuses a path that could not be written, or that is one of the inputs."""
    if os.path.isdir(path):
        raise InputError(f"cannot write {path}: it is a folder")
    if os.path.exists(path) and any(other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path} is also an input, and would be lost; choose another output")
    _check_parent(path)


def check_room(path: Path, size: int) -> None:
    free = shutil.disk_usage(path.parent).free
    if free < size:
        raise InputError(
            f"cannot write {path}: it takes about {size:,} bytes, and its disk has {free:,} free"
        )


def _check_parent(path: Path) -> None:
    try:
        path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    if not (os.path.isdir(path.parent) and os.access(path.parent, os.W_OK | os.X_OK)):
        raise InputError(f"cannot write {path}: its folder must exist and be writable")


def check_folder(path: Path) -> None:
    """Refuses a path that a new folder could not take."""
    try:
        vacant = not os.listdir(path) and not (os.path.ismount(path) or path.samefile("."))
    except FileNotFoundError:
        vacant = True
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    if not vacant or path.is_symlink():
        raise InputError(f"{path} exists, and is never replaced; give a new folder's name")
    _check_parent(path)
