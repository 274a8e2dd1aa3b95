"""`.npy` and `.npz`. Nothing is ever unpickled."""

import io
import math
import struct
import zipfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import IO

import numpy as np

from secure_agg._model_files import reading
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure.tensors import DTYPES, Array

LONE_NAME = "value"
"""What the array of a `.npy` is called where it needs a name."""
_HEADER_READERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
    (3, 0): np.lib.format.read_array_header_2_0,  # They differ only in the names of fields.
}
_ZIP_END = struct.Struct("<4s6xH10x")
_ZIP_MOST = 0xFFFF


def read(path: Path, watch: reading.Watch) -> Iterator[tuple[str | None, Array]]:
    """Each array with its name, or a lone one with None. As in NumPy, the content says which."""
    with watch.open(path, f"is not a {path.suffix} file of numbers: it is damaged") as file:
        zipped = file.read(2) == b"PK"
        file.seek(0)
        if not zipped:
            yield None, _parse(file.read(), path, None)
            return
        with zipfile.ZipFile(file) as archive:
            _check_member_count(archive, file)
            names = set()
            for member in archive.infolist():
                # Reading to the end checks the CRC, before any byte is believed.
                content, name = archive.read(member), member.orig_filename.removesuffix(".npy")
                if name in names:
                    raise reading.repeated(path, name)
                names.add(name)
                yield name, _parse(content, path, name)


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


def _parse(content: bytes, path: Path, name: str | None) -> Array:
    header = io.BytesIO(content)
    shape, fortran, dtype = _HEADER_READERS[np.lib.format.read_magic(header)](header)
    if dtype.hasobject:
        raise InputError(f"{path} holds Python objects, which are never loaded; save numbers")
    if dtype.name not in DTYPES:
        raise reading.unsupported(path, name, dtype.name)
    start = header.tell()
    if min(shape, default=0) < 0 or start + math.prod(shape) * dtype.itemsize != len(content):
        raise ValueError("bytes are missing or left over")
    return np.frombuffer(content, dtype, offset=start).reshape(shape, order="F" if fortran else "C")


def _check_member_count(archive: zipfile.ZipFile, file: IO[bytes]) -> None:
    """A wrong length in the directory can hide members, and `zipfile` does not count them."""
    file.seek(-_ZIP_END.size - len(archive.comment), io.SEEK_END)
    signature, count = _ZIP_END.unpack(file.read(_ZIP_END.size))
    if signature != b"PK\x05\x06" or count not in (len(archive.infolist()), _ZIP_MOST):
        raise ValueError("the directory is incomplete")
