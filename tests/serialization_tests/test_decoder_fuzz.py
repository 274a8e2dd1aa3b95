import contextlib

import federated_language as fl
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import secure_agg as sa
from federating_strategies import serialization, values

TYPE = fl.to_type(
    {
        "flags": (np.bool_, [None]),
        "half": np.float16,
        "text": (np.str_, [2]),
        "rows": fl.SequenceType([np.int8, (np.float32, [None])]),
        "each": fl.FederatedType(np.complex64, fl.CLIENTS),
        "one": fl.FederatedType((np.int64, [1, 2]), fl.SERVER),
    }
)
VALUE = [[True, False], 1.5, ["a", "bc"], [(1, [2.0]), (3, [])], [1j, 2], [[5, 6]]]
DATA = serialization.to_bytes(values.from_python(VALUE, TYPE), TYPE)
COMPUTATION = fl.federated_computation(lambda x: x.each, TYPE).to_proto().SerializeToString()

seeded = settings(max_examples=500, derandomize=True, deadline=None, database=None)


@st.composite
def damaged(draw, original):
    data = bytearray(original)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(original) - 1))
        # Mostly in place, since a change of length rarely gets past protobuf.
        data[start : start + draw(st.sampled_from([1, 1, 1, 1, 0, 9]))] = [
            draw(st.integers(0, 255))
        ]
    return bytes(data)


@seeded
@given(damaged(DATA) | st.binary(max_size=40))
def test_a_peers_bytes_give_a_value_of_the_type_or_an_input_error(data):
    try:
        value = serialization.from_bytes(data, TYPE)
    except sa.InputError:
        return
    checked = values.from_python(value, TYPE)
    assert serialization.to_bytes(checked, TYPE) == serialization.to_bytes(value, TYPE)


@seeded
@given(damaged(DATA))
def test_with_no_hint_the_value_fits_the_type_found(data):
    try:
        value, found = sa.deserialize_value(data)
    except sa.InputError:
        return
    assert sa.deserialize_value(sa.serialize_value(value, found)[0])[1] == found


@seeded
@given(damaged(COMPUTATION))
def test_damaged_computations_give_a_function_or_an_input_error(data):
    with contextlib.suppress(sa.InputError):
        assert isinstance(
            serialization.computation_from_bytes(data).type_signature, fl.FunctionType
        )
