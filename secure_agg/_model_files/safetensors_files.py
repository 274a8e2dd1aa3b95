"""`.safetensors`. The library writes them; its reader maps the file, so ours is separate."""

import io
import math
import stat
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from secure_agg._model_files import reading
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure.tensors import DTYPES, Array, placeholder

SUFFIX = ".safetensors"
_METADATA = "__metadata__"
_DAMAGE = "is not a .safetensors file of numbers: it is damaged"
_DTYPES = {"BOOL": DTYPES["bool"], "BF16": DTYPES["bfloat16"]} | {
    f"{dtype.kind.upper()}{8 * dtype.itemsize}": dtype.newbyteorder("<")
    for dtype in DTYPES.values()
    if dtype.kind in "iuf"
}


@dataclass(frozen=True)
class Shard:
    """One file's header."""

    path: Path
    metadata: dict[str, str]
    tensors: dict[str, Array]
    """Placeholders, in the order of their bytes."""
    start: int

    def read(self, watch: reading.Watch) -> Iterator[tuple[str, Array]]:
        with watch.open(self.path, _DAMAGE) as file:
            file.seek(self.start)
            for name, like in self.tensors.items():
                flat = np.frombuffer(file.read(like.nbytes), like.dtype.newbyteorder("<"))
                yield name, flat.reshape(like.shape)


def read_header(path: Path, watch: reading.Watch) -> Shard:
    with watch.open(path, _DAMAGE) as file:
        length = int.from_bytes(file.read(8), "little")
        if length > reading.MAX_TEXT_BYTES:
            raise ValueError("the header is too long")
        entries = reading.parse_json(path, file.read(length))
        metadata = entries.pop(_METADATA, None) or {}
        if not all(isinstance(text, str) for text in metadata.values()):
            raise ValueError("metadata is text")
        tensors, end = {}, 0
        for name, entry in sorted(entries.items(), key=lambda pair: pair[1]["data_offsets"]):
            like = tensors[name] = _placeholder(path, name, entry)
            start, end = end, end + math.prod(like.shape) * like.itemsize
            if entry["data_offsets"] != [start, end]:
                raise ValueError("tensors overlap, or leave a gap")
        if 8 + length + end != file.seek(0, io.SEEK_END):
            raise ValueError("bytes are missing or left over")
        return Shard(path, metadata, tensors, 8 + length)


def check_names(path: Path, names: Collection[str]) -> None:
    if _METADATA in names:
        raise InputError(f"{path} cannot hold a tensor named {_METADATA!r}; use .npz")


def write(path: Path, arrays: Mapping[str, Array], metadata: dict[str, str]) -> None:
    path.touch()
    usual = stat.S_IMODE(path.stat().st_mode)
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    try:
        safetensors.numpy.save_file(contiguous, path, metadata or None)
    except safetensors.SafetensorError as error:
        raise OSError(None, str(error)) from None
    if stat.S_IMODE(path.stat().st_mode) != usual:  # Some versions ignore the umask.
        path.chmod(usual)


def _placeholder(path: Path, name: str, entry: Any) -> Array:
    code = entry["dtype"]
    if code not in _DTYPES:
        known_as = " (float8)" if code.startswith("F8") else ""
        raise reading.unsupported(path, name, f"{code[:20]!r}{known_as}")
    return placeholder(tuple(entry["shape"]), _DTYPES[code])
