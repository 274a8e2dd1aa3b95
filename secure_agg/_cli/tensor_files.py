"""Reads and writes `.npy`, `.npz` and `.safetensors`. Nothing is ever unpickled."""

import os
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.files import replacing

_SUFFIXES = (".npy", ".npz", ".safetensors")
_LONE_NAME = "value"


def read(path: Path) -> Any:
    """Returns an array, or a dict of them by name."""
    suffix = _suffix(path)
    try:
        with path.open("rb") as file:
            if suffix != ".safetensors" and file.read(2) not in (b"PK", b"\x93N"):
                raise ValueError("it does not start as one")
        if suffix == ".safetensors":
            return dict(sorted(safetensors.numpy.load_file(path).items()))
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return np.asarray(loaded)
        with loaded:
            return dict(loaded)
    except Exception as error:  # Each reader has its own family of errors.
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        raise InputError(
            f"{path} is not a {suffix} file of numbers: it is damaged, or holds Python objects"
        ) from None


def check_output(path: Path, like: Any, inputs: Iterable[Path]) -> None:
    """Refuses before a round what could not be written after it."""
    suffix = _suffix(path)
    if suffix == ".npy" and isinstance(like, dict):
        raise InputError(f"{path} holds one unnamed array; use .npz or .safetensors")
    arrays = like.values() if isinstance(like, dict) else [like]
    if suffix != ".safetensors" and any(np.asarray(x).dtype.name == "bfloat16" for x in arrays):
        raise InputError(f"{path} cannot hold bfloat16; use .safetensors")
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InputError(
            f"cannot write {path}: give a file in a folder that exists and is writable"
        )
    if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path} is also an input, and would be lost; choose another output")


def write(path: Path, value: Any) -> None:
    named = value if isinstance(value, dict) else {_LONE_NAME: value}
    arrays = {name: np.asarray(array) for name, array in named.items()}
    with replacing(path) as partial:
        if _suffix(path) == ".npy":
            with partial.open("wb") as file:
                np.save(file, value, allow_pickle=False)
        elif _suffix(path) == ".npz":  # np.savez would take a tensor named "file" for its own.
            with zipfile.ZipFile(partial, "w") as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
        else:
            try:
                safetensors.numpy.save_file(arrays, partial)
            except safetensors.SafetensorError as error:
                raise InputError(f"cannot write {path}: {error}") from None


def _suffix(path: Path) -> str:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path}: expected a name that ends in {', '.join(_SUFFIXES)}")
    return path.suffix.lower()
