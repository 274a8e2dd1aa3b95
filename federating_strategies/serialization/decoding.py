"""Reads `Value` messages, checking them against a type where one is given."""

from typing import Any

import federated_language as fl

from federating_strategies import values
from federating_strategies.serialization import arrays, encoding, executor_pb2, protos
from secure_agg_crypto.checks import check_flag
from secure_agg_crypto.errors import InputError, InputTypeError

# How much one message may leave for the reader to fill in, over all its `TensorProto`s.
MAX_FILL_BYTES = 2**28

_PLACEMENTS = {placement.uri: placement for placement in (fl.CLIENTS, fl.SERVER)}
_KINDS = {
    "array": fl.TensorType,
    "tensor": fl.TensorType,
    "struct": fl.StructType,
    "sequence": fl.SequenceType,
    "federated": fl.FederatedType,
    "computation": fl.Type,
}


def deserialize_value(
    proto: executor_pb2.Value | bytes, type_hint: Any = None, *, allow_unsafe_ops: bool = False
) -> tuple[Any, fl.Type]:
    """Returns the Python value in a `Value` message or its bytes, and its type.

    A computation comes back as its `Computation` message.

    Args:
        proto: What to read.
        type_hint: The type to check against and to return, or anything `fl.to_type` takes.
        allow_unsafe_ops: Let a sequence's dataset graph touch files or call Python.

    Raises:
        InputError: The message is malformed, does not fit the hint, or holds a refused graph.

    Example:
        >>> data = sa.serialize_value(7, np.int32)[0].SerializeToString()
        >>> value, type_spec = sa.deserialize_value(data)
        >>> print(value, type_spec)
        7 int32

    Each kind of value has its forms:

    - A tensor is an `Array`, with a list for scalars and strings and otherwise raw bytes. A
      `TensorProto` in an `Any`, and a literal computation, are read too. It comes back as NumPy,
      with bytes for strings.
    - A struct comes back as a dict, a tuple or the hint's container.
    - A sequence is its elements, or a dataset's graph, and comes back as a list. Only a graph needs
      TensorFlow, and reading one runs it. A zipped model is refused.
    - A federated value comes back as a list, or as one member if it or the hint is all-equal. With
      no member type it takes that of its members, and unnamed struct members take the names that
      others have.

    Incompatible members, a wrong dtype or shape, and a struct of the wrong length raise an
    `InputError` that is also a `TypeError`.
    """
    if not isinstance(proto, executor_pb2.Value):
        proto = protos.parse(executor_pb2.Value, proto, "the value")
    hint = None if type_hint is None else encoding.as_type(type_hint)
    value, type_spec = Decoder(allow_unsafe_ops=allow_unsafe_ops).read(proto, hint)
    return values.to_python(value, type_spec), type_spec


def from_bytes(data: bytes, type_spec: fl.Type) -> Any:
    """Reads what `to_bytes` wrote as a canonical value. `data` may come from a hostile peer."""
    proto = protos.parse(executor_pb2.Value, data, "the value")
    return Decoder(strict=True).read(proto, type_spec)[0]


class Decoder:
    """Reads one message into canonical form.

    When `strict`, it takes only data that is spelled out: no computation, graph or `TensorProto`.
    """

    def __init__(self, *, strict: bool = False, allow_unsafe_ops: bool = False) -> None:
        self._strict = strict
        self._allow_unsafe_ops = check_flag("allow_unsafe_ops", allow_unsafe_ops)
        self._fill_bytes_left = MAX_FILL_BYTES

    def read(
        self, proto: executor_pb2.Value, hint: Any, path: str = "value", depth: int = 0
    ) -> tuple[Any, fl.Type]:
        protos.check_depth(depth, path)
        kind = proto.WhichOneof("value")
        if kind is None:
            raise InputError(f"{path}: the message holds no value; it may be truncated")
        if hint is not None and not isinstance(hint, _KINDS[kind]):
            raise InputTypeError(f"{path}: expected {hint}, found a value of the kind '{kind}'")
        if kind == "struct":
            return self._struct(proto.struct, hint, path, depth)
        if kind == "federated":
            return self._federated(proto.federated, hint, path, depth)
        if kind == "sequence":
            return self._sequence(proto.sequence, hint, path)
        if kind == "array":
            array = arrays.read_array(proto.array, hint, path)
        elif self._strict:
            raise InputError(f"{path}: a value of the kind '{kind}' is not accepted from a peer")
        elif kind == "tensor":
            array, filled = arrays.read_legacy_tensor(
                proto.tensor, hint, path, self._fill_bytes_left
            )
            self._fill_bytes_left -= filled
        elif proto.computation.HasField("literal"):
            if hint is not None and not isinstance(hint, fl.TensorType):
                raise InputTypeError(f"{path}: expected {hint}, found a tensor")
            array = arrays.read_array(proto.computation.literal.value, hint, path)
        else:
            return _computation(proto.computation, hint, path)
        return array, arrays.type_of(array) if hint is None else hint

    def _struct(
        self, proto: executor_pb2.Value.Struct, hint: Any, path: str, depth: int
    ) -> tuple[Any, fl.Type]:
        found = proto.element
        expected = [(x.name or None, None) for x in found] if hint is None else list(hint.items())
        if len(found) != len(expected):
            raise InputTypeError(
                f"{path}: expected a struct of length {len(expected)}, "
                f"found one of length {len(found)}"
            )
        members, types = [], []
        for index, (element, (name, member_hint)) in enumerate(zip(found, expected, strict=True)):
            if name and element.name and element.name != name:
                raise InputTypeError(
                    f"{path}: expected the name {name!r} at {index}, found {element.name!r:.80}"
                )
            member_path = f"{path}[{name or index!r}]"
            member, member_type = self.read(element.value, member_hint, member_path, depth + 1)
            members.append(member)
            types.append((name, member_type))
        return tuple(members), _build(path, fl.StructType, types) if hint is None else hint

    def _federated(
        self, proto: executor_pb2.Value.Federated, hint: Any, path: str, depth: int
    ) -> tuple[Any, fl.Type]:
        placement = _PLACEMENTS.get(proto.type.placement.value.uri)
        if placement is None:
            raise InputError(f"{path}: the placement is neither the clients nor the server")
        if hint is not None:
            if placement is not hint.placement or (proto.type.all_equal and not hint.all_equal):
                form = "one value" if proto.type.all_equal else "values"
                raise InputTypeError(f"{path}: expected {hint}, found {form} at {placement}")
            member_type, all_equal = hint.member, hint.all_equal
        elif proto.type.HasField("member"):
            member_type, all_equal = protos.read_type(proto.type.member, path), proto.type.all_equal
        else:  # TFF's C++ runtime reports the placement alone.
            member_type, all_equal = None, proto.type.all_equal or placement is fl.SERVER
        if not proto.value and (all_equal or member_type is None):
            raise InputError(f"{path}: the federated value has no members")
        if self._strict and all_equal and len(proto.value) != 1:
            raise InputError(f"{path}: expected one member, found {len(proto.value)}")

        members, common = [], member_type
        for index, item in enumerate(proto.value[:1] if all_equal else proto.value):
            member, found = self.read(item, member_type, f"{path}[{index}]", depth + 1)
            members.append(member)
            if common is None or found.is_assignable_from(common):
                common = found
            elif not common.is_assignable_from(found):
                raise InputTypeError(
                    f"{path}[{index}]: {found} is incompatible with the earlier members' {common}"
                )
        if hint is None:
            hint = _build(path, fl.FederatedType, common, placement, all_equal)
        return members[0] if all_equal else members, hint

    def _sequence(
        self, proto: executor_pb2.Value.Sequence, hint: Any, path: str
    ) -> tuple[Any, fl.Type]:
        if self._strict:
            # federated-language keeps every type it builds for good, so a peer's are never built.
            element_type = hint.element
        elif hint is None or proto.HasField("element_type"):
            element_type = protos.read_type(proto.element_type, path)
            if hint is not None and not hint.element.is_assignable_from(element_type):
                raise InputTypeError(f"{path}: expected {hint}, found {element_type}*")
        else:
            element_type = hint.element
        tensor_types = encoding.element_tensor_types(element_type, path)
        type_spec = fl.SequenceType(element_type) if hint is None else hint

        form = proto.WhichOneof("value")
        if form == "zipped_saved_model" or (form and self._strict):
            raise InputError(f"{path}: a sequence as a {form} is not accepted; send its elements")
        if form and not proto.element:
            from federating_strategies.backends.tensorflow import datasets

            return datasets.elements_from_graph(
                proto.serialized_graph_def, element_type, allow_unsafe_ops=self._allow_unsafe_ops
            ), type_spec
        elements = []
        for index, element in enumerate(proto.element):
            flat, where = element.flat_value, f"{path}[{index}]"
            if len(flat) != len(tensor_types):
                raise InputTypeError(
                    f"{where}: expected {len(tensor_types)} tensors, found {len(flat)}"
                )
            tensors = [
                arrays.read_array(*pair, where) for pair in zip(flat, tensor_types, strict=True)
            ]
            elements.append(values.unflatten(tensors, element_type))
        return elements, type_spec


def _computation(proto: Any, hint: Any, path: str) -> tuple[Any, fl.Type]:
    found = protos.read_type(proto.type, path)
    if not isinstance(found, fl.FunctionType) or proto.WhichOneof("computation") is None:
        raise InputError(f"{path}: a computation must be a function with a body, or a literal")
    if hint is not None and not hint.is_assignable_from(found):
        raise InputTypeError(f"{path}: expected {hint}, found {found}")
    return proto, found if hint is None else hint


def _build(path: str, type_class: Any, *arguments: Any) -> fl.Type:
    try:
        return type_class(*arguments)
    except (ValueError, TypeError) as error:
        raise InputTypeError(f"{path}: the value has no valid type ({error!s:.200})") from None
