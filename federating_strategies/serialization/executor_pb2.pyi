from federated_language.proto import array_pb2 as _array_pb2
from federated_language.proto import computation_pb2 as _computation_pb2
from google.protobuf import any_pb2 as _any_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Value(_message.Message):
    __slots__ = ("tensor", "computation", "struct", "sequence", "federated", "array")
    class Struct(_message.Message):
        __slots__ = ("element",)
        class Element(_message.Message):
            __slots__ = ("name", "value")
            NAME_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            name: str
            value: Value
            def __init__(self, name: _Optional[str] = ..., value: _Optional[_Union[Value, _Mapping]] = ...) -> None: ...
        ELEMENT_FIELD_NUMBER: _ClassVar[int]
        element: _containers.RepeatedCompositeFieldContainer[Value.Struct.Element]
        def __init__(self, element: _Optional[_Iterable[_Union[Value.Struct.Element, _Mapping]]] = ...) -> None: ...
    class Sequence(_message.Message):
        __slots__ = ("element_type", "zipped_saved_model", "serialized_graph_def", "element")
        class Element(_message.Message):
            __slots__ = ("flat_value",)
            FLAT_VALUE_FIELD_NUMBER: _ClassVar[int]
            flat_value: _containers.RepeatedCompositeFieldContainer[_array_pb2.Array]
            def __init__(self, flat_value: _Optional[_Iterable[_Union[_array_pb2.Array, _Mapping]]] = ...) -> None: ...
        ELEMENT_TYPE_FIELD_NUMBER: _ClassVar[int]
        ZIPPED_SAVED_MODEL_FIELD_NUMBER: _ClassVar[int]
        SERIALIZED_GRAPH_DEF_FIELD_NUMBER: _ClassVar[int]
        ELEMENT_FIELD_NUMBER: _ClassVar[int]
        element_type: _computation_pb2.Type
        zipped_saved_model: bytes
        serialized_graph_def: bytes
        element: _containers.RepeatedCompositeFieldContainer[Value.Sequence.Element]
        def __init__(self, element_type: _Optional[_Union[_computation_pb2.Type, _Mapping]] = ..., zipped_saved_model: _Optional[bytes] = ..., serialized_graph_def: _Optional[bytes] = ..., element: _Optional[_Iterable[_Union[Value.Sequence.Element, _Mapping]]] = ...) -> None: ...
    class Federated(_message.Message):
        __slots__ = ("type", "value")
        TYPE_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        type: _computation_pb2.FederatedType
        value: _containers.RepeatedCompositeFieldContainer[Value]
        def __init__(self, type: _Optional[_Union[_computation_pb2.FederatedType, _Mapping]] = ..., value: _Optional[_Iterable[_Union[Value, _Mapping]]] = ...) -> None: ...
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    COMPUTATION_FIELD_NUMBER: _ClassVar[int]
    STRUCT_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    FEDERATED_FIELD_NUMBER: _ClassVar[int]
    ARRAY_FIELD_NUMBER: _ClassVar[int]
    tensor: _any_pb2.Any
    computation: _computation_pb2.Computation
    struct: Value.Struct
    sequence: Value.Sequence
    federated: Value.Federated
    array: _array_pb2.Array
    def __init__(self, tensor: _Optional[_Union[_any_pb2.Any, _Mapping]] = ..., computation: _Optional[_Union[_computation_pb2.Computation, _Mapping]] = ..., struct: _Optional[_Union[Value.Struct, _Mapping]] = ..., sequence: _Optional[_Union[Value.Sequence, _Mapping]] = ..., federated: _Optional[_Union[Value.Federated, _Mapping]] = ..., array: _Optional[_Union[_array_pb2.Array, _Mapping]] = ...) -> None: ...

class LegacyTensor(_message.Message):
    __slots__ = ("dtype", "tensor_shape", "tensor_content", "float_val", "double_val", "int_val", "string_val", "scomplex_val", "int64_val", "bool_val", "dcomplex_val", "half_val", "uint32_val", "uint64_val")
    class Shape(_message.Message):
        __slots__ = ("dim", "unknown_rank")
        class Dim(_message.Message):
            __slots__ = ("size",)
            SIZE_FIELD_NUMBER: _ClassVar[int]
            size: int
            def __init__(self, size: _Optional[int] = ...) -> None: ...
        DIM_FIELD_NUMBER: _ClassVar[int]
        UNKNOWN_RANK_FIELD_NUMBER: _ClassVar[int]
        dim: _containers.RepeatedCompositeFieldContainer[LegacyTensor.Shape.Dim]
        unknown_rank: bool
        def __init__(self, dim: _Optional[_Iterable[_Union[LegacyTensor.Shape.Dim, _Mapping]]] = ..., unknown_rank: _Optional[bool] = ...) -> None: ...
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    TENSOR_SHAPE_FIELD_NUMBER: _ClassVar[int]
    TENSOR_CONTENT_FIELD_NUMBER: _ClassVar[int]
    FLOAT_VAL_FIELD_NUMBER: _ClassVar[int]
    DOUBLE_VAL_FIELD_NUMBER: _ClassVar[int]
    INT_VAL_FIELD_NUMBER: _ClassVar[int]
    STRING_VAL_FIELD_NUMBER: _ClassVar[int]
    SCOMPLEX_VAL_FIELD_NUMBER: _ClassVar[int]
    INT64_VAL_FIELD_NUMBER: _ClassVar[int]
    BOOL_VAL_FIELD_NUMBER: _ClassVar[int]
    DCOMPLEX_VAL_FIELD_NUMBER: _ClassVar[int]
    HALF_VAL_FIELD_NUMBER: _ClassVar[int]
    UINT32_VAL_FIELD_NUMBER: _ClassVar[int]
    UINT64_VAL_FIELD_NUMBER: _ClassVar[int]
    dtype: int
    tensor_shape: LegacyTensor.Shape
    tensor_content: bytes
    float_val: _containers.RepeatedScalarFieldContainer[float]
    double_val: _containers.RepeatedScalarFieldContainer[float]
    int_val: _containers.RepeatedScalarFieldContainer[int]
    string_val: _containers.RepeatedScalarFieldContainer[bytes]
    scomplex_val: _containers.RepeatedScalarFieldContainer[float]
    int64_val: _containers.RepeatedScalarFieldContainer[int]
    bool_val: _containers.RepeatedScalarFieldContainer[bool]
    dcomplex_val: _containers.RepeatedScalarFieldContainer[float]
    half_val: _containers.RepeatedScalarFieldContainer[int]
    uint32_val: _containers.RepeatedScalarFieldContainer[int]
    uint64_val: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, dtype: _Optional[int] = ..., tensor_shape: _Optional[_Union[LegacyTensor.Shape, _Mapping]] = ..., tensor_content: _Optional[bytes] = ..., float_val: _Optional[_Iterable[float]] = ..., double_val: _Optional[_Iterable[float]] = ..., int_val: _Optional[_Iterable[int]] = ..., string_val: _Optional[_Iterable[bytes]] = ..., scomplex_val: _Optional[_Iterable[float]] = ..., int64_val: _Optional[_Iterable[int]] = ..., bool_val: _Optional[_Iterable[bool]] = ..., dcomplex_val: _Optional[_Iterable[float]] = ..., half_val: _Optional[_Iterable[int]] = ..., uint32_val: _Optional[_Iterable[int]] = ..., uint64_val: _Optional[_Iterable[int]] = ...) -> None: ...

class ExecutorId(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class ValueRef(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class Cardinality(_message.Message):
    __slots__ = ("placement", "cardinality")
    PLACEMENT_FIELD_NUMBER: _ClassVar[int]
    CARDINALITY_FIELD_NUMBER: _ClassVar[int]
    placement: _computation_pb2.Placement
    cardinality: int
    def __init__(self, placement: _Optional[_Union[_computation_pb2.Placement, _Mapping]] = ..., cardinality: _Optional[int] = ...) -> None: ...

class GetExecutorRequest(_message.Message):
    __slots__ = ("cardinalities",)
    CARDINALITIES_FIELD_NUMBER: _ClassVar[int]
    cardinalities: _containers.RepeatedCompositeFieldContainer[Cardinality]
    def __init__(self, cardinalities: _Optional[_Iterable[_Union[Cardinality, _Mapping]]] = ...) -> None: ...

class GetExecutorResponse(_message.Message):
    __slots__ = ("executor",)
    EXECUTOR_FIELD_NUMBER: _ClassVar[int]
    executor: ExecutorId
    def __init__(self, executor: _Optional[_Union[ExecutorId, _Mapping]] = ...) -> None: ...

class CreateValueRequest(_message.Message):
    __slots__ = ("value", "executor")
    VALUE_FIELD_NUMBER: _ClassVar[int]
    EXECUTOR_FIELD_NUMBER: _ClassVar[int]
    value: Value
    executor: ExecutorId
    def __init__(self, value: _Optional[_Union[Value, _Mapping]] = ..., executor: _Optional[_Union[ExecutorId, _Mapping]] = ...) -> None: ...

class CreateCallRequest(_message.Message):
    __slots__ = ("function_ref", "argument_ref", "executor")
    FUNCTION_REF_FIELD_NUMBER: _ClassVar[int]
    ARGUMENT_REF_FIELD_NUMBER: _ClassVar[int]
    EXECUTOR_FIELD_NUMBER: _ClassVar[int]
    function_ref: ValueRef
    argument_ref: ValueRef
    executor: ExecutorId
    def __init__(self, function_ref: _Optional[_Union[ValueRef, _Mapping]] = ..., argument_ref: _Optional[_Union[ValueRef, _Mapping]] = ..., executor: _Optional[_Union[ExecutorId, _Mapping]] = ...) -> None: ...

class CreateStructRequest(_message.Message):
    __slots__ = ("element", "executor")
    class Element(_message.Message):
        __slots__ = ("name", "value_ref")
        NAME_FIELD_NUMBER: _ClassVar[int]
        VALUE_REF_FIELD_NUMBER: _ClassVar[int]
        name: str
        value_ref: ValueRef
        def __init__(self, name: _Optional[str] = ..., value_ref: _Optional[_Union[ValueRef, _Mapping]] = ...) -> None: ...
    ELEMENT_FIELD_NUMBER: _ClassVar[int]
    EXECUTOR_FIELD_NUMBER: _ClassVar[int]
    element: _containers.RepeatedCompositeFieldContainer[CreateStructRequest.Element]
    executor: ExecutorId
    def __init__(self, element: _Optional[_Iterable[_Union[CreateStructRequest.Element, _Mapping]]] = ..., executor: _Optional[_Union[ExecutorId, _Mapping]] = ...) -> None: ...

class CreateSelectionRequest(_message.Message):
    __slots__ = ("source_ref", "index", "executor")
    SOURCE_REF_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    EXECUTOR_FIELD_NUMBER: _ClassVar[int]
    source_ref: ValueRef
    index: int
    executor: ExecutorId
    def __init__(self, source_ref: _Optional[_Union[ValueRef, _Mapping]] = ..., index: _Optional[int] = ..., executor: _Optional[_Union[ExecutorId, _Mapping]] = ...) -> None: ...

class CreateResponse(_message.Message):
    __slots__ = ("value_ref",)
    VALUE_REF_FIELD_NUMBER: _ClassVar[int]
    value_ref: ValueRef
    def __init__(self, value_ref: _Optional[_Union[ValueRef, _Mapping]] = ...) -> None: ...

class ComputeRequest(_message.Message):
    __slots__ = ("value_ref", "executor")
    VALUE_REF_FIELD_NUMBER: _ClassVar[int]
    EXECUTOR_FIELD_NUMBER: _ClassVar[int]
    value_ref: ValueRef
    executor: ExecutorId
    def __init__(self, value_ref: _Optional[_Union[ValueRef, _Mapping]] = ..., executor: _Optional[_Union[ExecutorId, _Mapping]] = ...) -> None: ...

class ComputeResponse(_message.Message):
    __slots__ = ("value",)
    VALUE_FIELD_NUMBER: _ClassVar[int]
    value: Value
    def __init__(self, value: _Optional[_Union[Value, _Mapping]] = ...) -> None: ...

class DisposeRequest(_message.Message):
    __slots__ = ("value_ref", "executor")
    VALUE_REF_FIELD_NUMBER: _ClassVar[int]
    EXECUTOR_FIELD_NUMBER: _ClassVar[int]
    value_ref: _containers.RepeatedCompositeFieldContainer[ValueRef]
    executor: ExecutorId
    def __init__(self, value_ref: _Optional[_Iterable[_Union[ValueRef, _Mapping]]] = ..., executor: _Optional[_Union[ExecutorId, _Mapping]] = ...) -> None: ...

class DisposeExecutorRequest(_message.Message):
    __slots__ = ("executor",)
    EXECUTOR_FIELD_NUMBER: _ClassVar[int]
    executor: ExecutorId
    def __init__(self, executor: _Optional[_Union[ExecutorId, _Mapping]] = ...) -> None: ...

class DisposeResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
