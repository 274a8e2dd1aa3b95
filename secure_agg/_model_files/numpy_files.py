"""`.npy` and `.npz`. Nothing is ever unpickled."""

import io
import math
import struct
import threading
import zipfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import IO

import numpy as np

from secure_agg._model_files import reading
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure.tensors import DTYPES, Array, placeholder

LONE_NAME = "value"
"""What the array of a `.npy` is called where it needs a name."""
_HEADER_READERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
    (3, 0): np.lib.format.read_array_header_2_0,  # They differ only in the names of fields.
}
_ZIP_END = struct.Struct("<4s6xH10x")
_ZIP_MOST = 0xFFFF
_MAX_HEADER_BYTES = 2**16
_SKIP_BYTES = 2**18
_PARSER = threading.Lock()
"""NumPy hands a header to Python's parser, and in 3.11.7 that fails if two threads are in it."""


def read(path: Path, watch: reading.Watch) -> Iterator[reading.Stored]:
    """Each array with its name, or a lone one with None. As in NumPy, the content says which."""
    with watch.open(path, _damage(path)) as file:
        zipped = file.read(2) == b"PK"
        size = file.seek(0, io.SEEK_END)
        if not zipped:
            file.seek(0)
            yield _parse(file, size, path, None)
            return
        file.seek(max(size - _ZIP_END.size, 0))
        file.read(_ZIP_END.size)  # Here `zipfile` would report a failing disk as a bad archive.
        with zipfile.ZipFile(file) as archive:
            _check_member_count(archive, file)
            names = set()
            for member in archive.infolist():
                name = member.orig_filename.removesuffix(".npy")
                with archive.open(member) as content:
                    try:
                        if name in names:
                            raise reading.repeated(path, name)
                        names.add(name)
                        stored = _parse(content, member.file_size, path, name)
                    except InputError:
                        _check_crc(content)  # The complaint may be about a damaged byte.
                        raise
                    yield stored
                    _check_crc(content)


def check_names(path: Path, names: Collection[str]) -> None:
    """Refuses names under which `np.load` would not find the same tensors."""
    for name in names:
        member = f"{name}.npy"
        if member in names:
            raise InputError(
                f"{path} cannot hold both {name!r} and {member!r}, which NumPy confuses; use "
                ".safetensors"
            )
        if zipfile.ZipInfo(member).filename != member or len(member.encode()) > _ZIP_MOST:
            raise InputError(f"{path} cannot hold the name {name[:200]!r}; use .safetensors")


def write_npy(path: Path, array: Array) -> None:
    with path.open("wb") as file:
        np.save(file, array, allow_pickle=False)


def write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    """`np.savez` would take a tensor named "file" for its own argument."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


class _Header:
    """NumPy reads a header of any stated length, and only then refuses a long one."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, size: int = -1, /) -> bytes:
        if not 0 <= size <= _MAX_HEADER_BYTES:
            raise ValueError("the header is too long")
        return self._file.read(size)


def _parse(file: IO[bytes], size: int, path: Path, name: str | None) -> reading.Stored:
    header = _Header(file)
    with _PARSER:
        shape, fortran, dtype = _HEADER_READERS[np.lib.format.read_magic(header)](header)
    if dtype.hasobject:
        raise InputError(f"{path} holds Python objects, which are never loaded; save numbers")
    if dtype.name not in DTYPES:
        raise reading.unsupported(path, name, dtype.name)
    if min(shape, default=0) < 0 or file.tell() + math.prod(shape) * dtype.itemsize != size:
        raise ValueError("bytes are missing or left over")
    shape = placeholder(shape, dtype).shape  # Refuses what no array can have.
    return reading.Stored(name, shape, dtype, fortran, file, path, _damage(path))


def _damage(path: Path) -> str:
    return f"is not a {path.suffix} file of numbers: it is damaged"


def _check_crc(member: IO[bytes]) -> None:
    """`zipfile` does so at a member's end."""
    while member.read(_SKIP_BYTES):
        pass


def _check_member_count(archive: zipfile.ZipFile, file: IO[bytes]) -> None:
    """A wrong length in the directory can hide members, and `zipfile` does not count them."""
    file.seek(-_ZIP_END.size - len(archive.comment), io.SEEK_END)
    signature, count = _ZIP_END.unpack(file.read(_ZIP_END.size))
    if signature != b"PK\x05\x06" or count not in (len(archive.infolist()), _ZIP_MOST):
        raise ValueError("the directory is incomplete")
