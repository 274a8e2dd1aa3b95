"""`.safetensors`, a block at a time. The library maps what it reads, and writes whole tensors."""

import io
import json
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from secure_agg._casting import cast_like
from secure_agg._model_files import reading
from secure_agg_crypto import progress
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure import blocks
from secure_agg_crypto.structure.tensors import DTYPES, Array, placeholder

SUFFIX = ".safetensors"
_METADATA = "__metadata__"
_DAMAGE = "is not a .safetensors file of numbers: it is damaged"
_DTYPES = {"BOOL": DTYPES["bool"], "BF16": DTYPES["bfloat16"]} | {
    f"{dtype.kind.upper()}{8 * dtype.itemsize}": dtype.newbyteorder("<")
    for dtype in DTYPES.values()
    if dtype.kind in "iuf"
}
_CODES = {dtype.name: code for code, dtype in _DTYPES.items()}
_ORDER = ("U64", "I64", "F64", "F32", "U32", "I32", "BF16", "F16", "U16", "I16", "I8", "U8", "BOOL")
"""The library's order of tensors, which keeps each aligned. Within a dtype they go by name."""


@dataclass(frozen=True)
class Shard:
    """One file's header."""

    path: Path
    metadata: dict[str, str]
    tensors: dict[str, Array]
    """Placeholders, in the order of their bytes."""
    start: int

    def read(self, watch: reading.Watch) -> Iterator[reading.Stored]:
        start = self.start
        with watch.open(self.path, _DAMAGE) as file:
            for name, like in self.tensors.items():
                file.seek(start)
                start += like.nbytes
                dtype = _DTYPES[_CODES[like.dtype.name]]
                yield reading.Stored(name, like.shape, dtype, False, file, self.path, _DAMAGE)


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


def write(
    path: Path,
    arrays: Mapping[str, Array],
    metadata: dict[str, str],
    like: Mapping[str, Array] | None = None,
) -> None:
    """Writes the bytes that the library would. With `like`, each tensor is cast to its dtype."""
    arrays = {name: np.asarray(array) for name, array in arrays.items()}
    codes = {name: _CODES[(like or arrays)[name].dtype.name] for name in arrays}
    names = sorted(arrays, key=lambda name: (_ORDER.index(codes[name]), name))
    entries: dict[str, Any] = {_METADATA: dict(sorted(metadata.items()))} if metadata else {}
    end = 0
    for name in names:
        code, array = codes[name], arrays[name]
        start, end = end, end + array.size * _DTYPES[code].itemsize
        entries[name] = {"dtype": code, "shape": array.shape, "data_offsets": [start, end]}
    header = json.dumps(entries, ensure_ascii=False, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file, progress.bar("writing", end) as advance:
        file.write(len(header).to_bytes(8, "little") + header)
        for name in names:
            dtype = _DTYPES[codes[name]]
            for block in blocks.of([arrays[name]]):
                stored = block
                if block.dtype.name != dtype.name:
                    stored = cast_like({name: block}, {name: placeholder(block.shape, dtype)})[name]
                advance(file.write(np.ascontiguousarray(stored, dtype).view(np.uint8).data))


def _placeholder(path: Path, name: str, entry: Any) -> Array:
    code = entry["dtype"]
    if code not in _DTYPES:
        known_as = " (float8)" if code.startswith("F8") else ""
        raise reading.unsupported(path, name, f"{code[:20]!r}{known_as}")
    return placeholder(tuple(entry["shape"]), _DTYPES[code])
