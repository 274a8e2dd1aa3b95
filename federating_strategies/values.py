"""Converts between the values that callers hold and the one form that executors use.

| Type | Canonical form |
|---|---|
| tensor | `np.ndarray` of the type's dtype (0-d for a scalar; `bytes` objects for strings) |
| struct | `tuple`, in the type's order; names live in the type |
| sparse or ragged tensor | the struct of its components |
| sequence | `list` of elements |
| federated | the member if all-equal, else a `list` of members (None for a dropped client) |

Canonical values are shared freely, so nothing writes to one.
"""

from collections.abc import Iterable, Mapping, Set
from typing import Any

import federated_language as fl
import numpy as np
from numpy.typing import NDArray

from federating_strategies import composites
from secure_agg_crypto.errors import InputError, InputTypeError
from secure_agg_crypto.structure.containers import contents, refuse_model
from secure_agg_crypto.structure.labels import is_frame, is_positional, is_series
from secure_agg_crypto.structure.tensors import refuse_masked, refuse_table, to_numpy

MAX_SEQUENCE_ELEMENTS = 1_000_000
MAX_SEQUENCE_BYTES = 2**32
_TF_INFINITE = -1


def from_python(value: Any, type_spec: fl.Type, path: str = "value") -> Any:
    """Checks `value` against its type and returns its canonical form. `path` names it in errors."""
    if isinstance(type_spec, fl.TensorType):
        try:
            return _tensor(value, type_spec, path)
        except InputTypeError:
            if (kind := composites.kind_of_value(value)) is None:
                raise
        raise composites.not_dense(kind, type_spec, path)
    if isinstance(type_spec, fl.StructType):
        members = zip(struct_elements(value, type_spec, path), type_spec.items(), strict=True)
        struct = tuple(
            from_python(member, member_type, f"{path}[{name or index!r}]")
            for index, (member, (name, member_type)) in enumerate(members)
        )
        if kind := composites.kind_of(value, type_spec):
            composites.check(struct, type_spec, kind, path)
        return struct
    if isinstance(type_spec, fl.SequenceType):
        refuse_table(value, path)
        refuse_model(value, path)
        if (
            isinstance(value, str | bytes | Mapping | Set)
            or is_frame(value)
            or not _is_iterable(value)
        ):
            raise _mismatch(path, f"a list or dataset for {type_spec}", value)
        return _sequence(value, type_spec.element, path)
    if isinstance(type_spec, fl.FederatedType):
        if type_spec.all_equal:
            return from_python(value, type_spec.member, path)
        members = client_members(value, type_spec, path)
        return [from_python(x, type_spec.member, f"{path}[{i}]") for i, x in enumerate(members)]
    raise InputTypeError(f"{path}: a value of type {type_spec} cannot be given as data")


def to_python(value: Any, type_spec: fl.Type) -> Any:
    """Puts a canonical value in the containers that its type names; scalars leave their arrays."""
    if isinstance(type_spec, fl.TensorType):
        return value[()] if value.ndim == 0 else np.array(value)
    if isinstance(type_spec, fl.StructType):
        if kind := composites.kind_of_type(type_spec):
            composites.check(value, type_spec, kind, "the result")
        members = [to_python(x, t) for x, (_, t) in zip(value, type_spec.items(), strict=True)]
        return pack_struct(members, type_spec)
    if isinstance(type_spec, fl.SequenceType):
        return [to_python(element, type_spec.element) for element in value]
    if isinstance(type_spec, fl.FederatedType):
        if type_spec.all_equal:
            return to_python(value, type_spec.member)
        return [None if x is None else to_python(x, type_spec.member) for x in value]
    return value


def pack_struct(members: list[Any], type_spec: fl.StructType) -> Any:
    """Builds the type's container: by default a dict if all members have names, else a tuple."""
    names = [name for name, _ in type_spec.items()]
    container = type_spec.python_container
    if container in (list, tuple):
        return container(members)
    if composites.kind_of_type(type_spec):
        return composites.build(members, type_spec)
    if not all(names) or (container is None and not names):
        return tuple(members)
    named = dict(zip(names, members, strict=True))
    if container is None:
        return named
    build: Any = container
    return build(named) if issubclass(container, Mapping) else build(**named)


def struct_elements(value: Any, type_spec: fl.StructType, path: str) -> list[Any]:
    """Returns a container's members in the type's order, matched by name where both have names."""
    names = [name for name, _ in type_spec.items()]
    found, members = _items(composites.take_apart(value, type_spec, path), type_spec, path)
    if len(members) != len(names):
        missing = [name for name in names if name and any(found) and name not in found]
        raise InputTypeError(
            f"{path}: expected a struct of length {len(names)}, found one of length {len(members)}"
            + (f"; {missing} missing" if missing else "")
        )
    if all(f is None or n is None or f == n for f, n in zip(found, names, strict=True)):
        return members
    if None in found or set(found) != set(names):
        raise InputTypeError(f"{path}: expected the names {names}, found {found}")
    by_name = dict(zip(found, members, strict=True))
    return [by_name[name] for name in names]


def client_members(value: Any, type_spec: fl.FederatedType, path: str) -> Any:
    """Checks that `value` has an entry for each client, without loading any."""
    if is_series(value) and is_positional(value.index):
        return list(value.array)
    indexed = hasattr(value, "__len__") and hasattr(value, "__getitem__")
    indexed = indexed and not hasattr(value, "keys")  # There `value[i]` need not be the i-th.
    if not indexed or isinstance(value, str | bytes | Mapping) or not _is_iterable(value):
        raise _mismatch(path, f"a list with one entry per client for {type_spec}", value)
    return value


def leaves(value: Any, type_spec: fl.Type, path: str = "value") -> list[tuple[str, Any, fl.Type]]:
    """Lists the path, value and type of each non-struct in a struct. `value` may be None."""
    if not isinstance(type_spec, fl.StructType):
        return [(path, value, type_spec)]
    return [
        leaf
        for index, (name, member_type) in enumerate(type_spec.items())
        for leaf in leaves(
            None if value is None else value[index], member_type, f"{path}[{name or index!r}]"
        )
    ]


def flatten(value: Any) -> list[Any]:
    """Lists the non-struct parts of a canonical value."""
    if type(value) is not tuple:
        return [value]
    return [leaf for member in value for leaf in flatten(member)]


def unflatten(flat: Iterable[Any], type_spec: fl.Type) -> Any:
    """The inverse of `flatten`."""
    remaining = iter(flat)
    if isinstance(type_spec, fl.StructType):
        return tuple(unflatten(remaining, member_type) for _, member_type in type_spec.items())
    return next(remaining)


def size_in_bytes(value: Any) -> int:
    """The size of a canonical value's arrays, with the contents of their strings."""
    if isinstance(value, tuple | list):
        return sum(map(size_in_bytes, value))
    array = np.asarray(value)
    return array.nbytes + (sum(map(len, array.flat)) if array.dtype == object else 0)


def _sequence(value: Any, element_type: fl.Type, path: str) -> list[Any]:
    """Reads a dataset or an iterator to its end, which it may lack."""
    sized = isinstance(value, list | tuple | np.ndarray)
    endless = hasattr(value, "cardinality") and int(value.cardinality()) == _TF_INFINITE
    elements: list[Any] = []
    size = 0
    for element in value:
        too_long = len(elements) == MAX_SEQUENCE_ELEMENTS or size > MAX_SEQUENCE_BYTES
        if endless or (too_long and not sized):
            raise InputError(
                f"{path}: a dataset or iterator must end within {MAX_SEQUENCE_ELEMENTS} "
                f"elements and {MAX_SEQUENCE_BYTES} bytes; take() a part of it"
            )
        elements.append(from_python(element, element_type, f"{path}[{len(elements)}]"))
        size += size_in_bytes(elements[-1])
    return elements


def _is_iterable(value: Any) -> bool:
    return getattr(value, "ndim", 1) != 0 and (
        isinstance(value, Iterable) or hasattr(value, "__getitem__")
    )


def _items(value: Any, type_spec: fl.StructType, path: str) -> tuple[list[Any], list[Any]]:
    kind = type(value)
    if kind.__name__ == "Struct" and kind.__module__.startswith("federated_language"):
        # federated-language packs several arguments in this class, but does not export it.
        positional, named = fl.framework.unpack_args_from_struct(value)
        return [None] * len(positional) + list(named), [*positional, *named.values()]
    if (found := contents(value)) is None:
        raise _mismatch(path, f"a dict, list or tuple for {type_spec}", value)
    return list(found.keys or [None] * len(found.members)), list(found.members)


def _tensor(value: Any, type_spec: fl.TensorType, path: str) -> NDArray[Any]:
    dtype, shape = type_spec.dtype, type_spec.shape
    if dtype.kind in "SU":
        array = _strings(value, type_spec, path)
    elif type(value) is np.ndarray and value.dtype == dtype:
        array = value
    else:
        array = _numbers(value, type_spec, path)
    if array.shape != shape and not fl.array_shape_is_compatible_with(shape, array.shape):
        raise InputTypeError(f"{path}: expected {type_spec}, found the shape {list(array.shape)}")
    return array


def _strings(value: Any, type_spec: fl.TensorType, path: str) -> NDArray[Any]:
    refuse_masked(value, path)
    source = np.asarray(value.numpy() if hasattr(value, "numpy") else value, dtype=object)
    array = np.empty(source.shape, object)
    for index, item in np.ndenumerate(source):
        if not isinstance(item, str | bytes):
            raise _mismatch(path, str(type_spec), item)
        array[index] = item.encode() if isinstance(item, str) else bytes(item)
    return array


def _numbers(value: Any, type_spec: fl.TensorType, path: str) -> NDArray[Any]:
    dtype = type_spec.dtype
    source = to_numpy(value, path)
    try:
        if dtype.kind in "iu" and source.dtype.kind == "f" and isinstance(value, list | tuple):
            # NumPy takes Python integers on both sides of 2**63 for floats.
            exact = np.asarray(value, dtype=object)
            if all(type(item) is int for item in exact.flat):
                source = np.asarray(value, dtype=dtype)
    except (ValueError, TypeError, OverflowError):
        source = np.asarray(None)
    kinds = {"b": "b", "i": "biu", "u": "biu", "c": "biufcV"}.get(dtype.kind, "biufV")
    if source.size and (source.dtype.kind not in kinds or source.dtype.names):
        found = type(value).__name__ if source.dtype.kind == "O" else source.dtype.name
        raise InputTypeError(f"{path}: expected {type_spec}, found {found}")
    with np.errstate(all="ignore"):
        array = source.astype(dtype, copy=False)
    if array is source or not source.size:
        return array
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        fits = limits.min <= int(source.min()) and int(source.max()) <= limits.max
    else:
        fits = np.array_equal(np.isfinite(array), np.isfinite(source))
    if not fits:
        raise InputTypeError(f"{path}: a value does not fit {dtype.name}; declare a wider type")
    return array


def _mismatch(path: str, expected: str, value: Any) -> InputTypeError:
    return InputTypeError(f"{path}: expected {expected}, found {type(value).__name__}")
