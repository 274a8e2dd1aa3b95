"""Tensors to and from `Array` messages, and from the `TensorProto` of older TFF releases.

federated-language's readers trust the message: they wrap numbers that do not fit, take any byte
for a bool and let a negative dimension stand for "the rest". These check all of it.
"""

import math
from collections.abc import Sequence
from typing import Any

import federated_language as fl
import numpy as np
from numpy.typing import NDArray

from federating_strategies.serialization import executor_pb2, protos
from secure_agg_crypto.errors import InputError, InputTypeError

_MAX_RANK = 64  # NumPy's.
_LEGACY_FIELDS = {
    "bfloat16": "half_val",
    "bool": "bool_val",
    "complex128": "dcomplex_val",
    "complex64": "scomplex_val",
    "float16": "half_val",
    "float32": "float_val",
    "float64": "double_val",
    "int64": "int64_val",
    "str": "string_val",
    "uint32": "uint32_val",
    "uint64": "uint64_val",
}


def write_array(target: Any, value: NDArray[Any], type_spec: fl.TensorType) -> None:
    """Fills an `Array`. TFF reads scalars and strings from lists, and the rest from `content`."""
    dtype = type_spec.dtype
    if type_spec.shape == () or dtype.kind == "U":
        target.CopyFrom(fl.array_to_proto(value, dtype_hint=dtype.type))
        return
    if value.nbytes > protos.MAX_MESSAGE_BYTES:
        raise InputError(f"a {type_spec} is too large for one message (2 GiB); send it in parts")
    target.dtype = fl.dtype_to_proto(dtype.type)
    target.shape.CopyFrom(fl.array_shape_to_proto(value.shape))
    target.content = value.astype(dtype, copy=False).tobytes()


def read_array(proto: Any, hint: fl.TensorType | None, path: str) -> NDArray[Any]:
    """Reads an `Array`, which must fit `hint` if there is one."""
    dtype, shape = _header(proto.dtype, proto.shape.dim, proto.shape.unknown_rank, hint, path)
    field, content = proto.WhichOneof("kind"), proto.content
    expected = "string_list" if dtype.kind == "U" else f"{dtype.name}_list"
    if field is not None and (field != expected or content):
        raise InputError(f"{path}: a tensor of {dtype.name} has a stray {field}")
    if content:
        return _shaped(_from_content(content, dtype, path), shape, path)
    return _shaped(_from_list(getattr(proto, expected).value, dtype, path), shape, path)


def read_legacy_tensor(
    packed: Any, hint: fl.TensorType | None, path: str, max_fill_bytes: int
) -> tuple[NDArray[Any], int]:
    """Reads an `Any` holding a `TensorProto`; also returns how many bytes it had to fill in.

    That format may leave out the end of a tensor, which then repeats the last value given.
    """
    if packed.TypeName() != "tensorflow.TensorProto":
        raise InputError(
            f"{path}: expected a tensorflow.TensorProto, found {packed.type_url!r:.80}"
        )
    proto = protos.parse(executor_pb2.LegacyTensor, packed.value, path)
    dims = [dim.size for dim in proto.tensor_shape.dim]
    dtype, shape = _header(proto.dtype, dims, proto.tensor_shape.unknown_rank, hint, path)
    if content := proto.tensor_content:
        return _shaped(_from_content(content, dtype, path), shape, path), 0
    flat = _from_list(getattr(proto, _LEGACY_FIELDS.get(dtype.name, "int_val")), dtype, path)
    missing = max(math.prod(shape) - flat.size, 0)
    last = flat[-1:] if flat.size else np.full(1, b"" if dtype.kind == "U" else 0, flat.dtype)
    filled = missing * (flat.itemsize + (len(last[0]) if dtype.kind == "U" else 0))
    if filled > max_fill_bytes:
        raise InputError(
            f"{path}: the shape {list(shape)} claims too many values that are not sent"
        )
    return _shaped(np.concatenate([flat, last.repeat(missing)]), shape, path), filled


def type_of(array: NDArray[Any]) -> fl.TensorType:
    return fl.TensorType(np.str_ if array.dtype == object else array.dtype.type, array.shape)


def _header(
    code: int, dims: Sequence[int], unknown_rank: bool, hint: fl.TensorType | None, path: str
) -> tuple[np.dtype[Any], tuple[int, ...]]:
    try:
        dtype = np.dtype(fl.dtype_from_proto(code))
    except NotImplementedError:
        raise InputError(f"{path}: the dtype numbered {code} is not supported") from None
    if unknown_rank or len(dims) > _MAX_RANK or any(size < 0 for size in dims):
        raise InputError(f"{path}: a tensor needs a known shape of at most {_MAX_RANK} dimensions")
    shape = tuple(dims)
    if hint is not None and not (
        dtype == hint.dtype
        and (shape == hint.shape or fl.array_shape_is_compatible_with(hint.shape, shape))
    ):
        raise InputTypeError(f"{path}: expected {hint}, found {dtype.name}{list(shape) or ''}")
    return dtype, shape


def _from_content(content: bytes, dtype: np.dtype[Any], path: str) -> NDArray[Any]:
    if dtype.kind == "U" or len(content) % dtype.itemsize:
        raise InputError(f"{path}: {len(content)} raw bytes do not make a tensor of {dtype.name}")
    if dtype.kind == "b" and np.frombuffer(content, np.uint8).max() > 1:
        raise InputError(f"{path}: a bool is neither 0 nor 1")
    return np.frombuffer(content, dtype)


def _from_list(items: Sequence[Any], dtype: np.dtype[Any], path: str) -> NDArray[Any]:
    if dtype.kind == "U":
        return np.fromiter(items, object, len(items))
    if dtype.kind == "c":
        if len(items) % 2:
            raise InputError(f"{path}: a complex number lacks its imaginary part")
        return np.fromiter(items, f"f{dtype.itemsize // 2}", len(items)).view(dtype)
    # 16-bit floats travel as their bits.
    stored = np.dtype(np.uint16) if dtype.name in ("float16", "bfloat16") else dtype
    try:
        return np.fromiter(items, stored, len(items)).view(dtype)
    except OverflowError:
        raise InputError(f"{path}: a value does not fit {dtype.name}") from None


def _shaped(flat: NDArray[Any], shape: tuple[int, ...], path: str) -> NDArray[Any]:
    try:
        return flat.reshape(shape)
    except ValueError:
        raise InputError(
            f"{path}: {flat.size} values do not make a tensor of shape {list(shape)}"
        ) from None
