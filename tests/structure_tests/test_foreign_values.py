"""Arrow's objects, objects that are no tensors, and containers that contain themselves."""

import collections

import federated_language as fl
import numpy as np
import pyarrow as pa
import pytest

import secure_agg as sa
from support import python


@fl.federated_computation(fl.FederatedType(fl.TensorType(np.float64, [2]), fl.CLIENTS))
def total(x):
    return fl.federated_sum(x)


def computed(clients, computation=total):
    with sa.context():
        return computation(clients)


def summed(clients):
    return sa.secure_sum(clients).value


def test_no_framework_is_imported():
    script = (
        "import sys, secure_agg as sa\n"
        "sa.cast_like(sa.secure_sum(iter([{'a': [1]}] * 3)).value, {'a': [0]})\n"
        "print({'torch', 'pandas', 'pyarrow', 'keras', 'jax'} & set(sys.modules))"
    )
    assert python("-c", script) == "set()\n"


@pytest.mark.parametrize("entry", [summed, computed])
def test_arrow_arrays_are_summed(entry):
    clients = [pa.array([1, 2]), pa.chunked_array([[3], [4]]), pa.array([5, 5]).dictionary_encode()]
    assert entry(clients).tolist() == [9, 11]


def test_arrow_arrays_list_values_and_weights():
    mean = sa.secure_mean(pa.array([1, 2, 4]), pa.array([1, 1, 2]), max_weight=2)
    assert mean.value == 2.75
    with pytest.raises(sa.InputError, match="null"):
        sa.secure_mean([1, 2, 4], pa.array([1, None, 2]), max_weight=2)


@pytest.mark.parametrize("entry", [summed, computed])
@pytest.mark.parametrize(
    ("value", "words"),
    [
        (pa.array([1, None]), "null"),
        (pa.chunked_array([[True], [None]], pa.bool_()), "null"),
        (pa.DictionaryArray.from_arrays([0, 1], [1, None]), "null"),
        (pa.array(["a", "b"]), "holds string"),
        (pa.table({"a": [1, 2]}), "to_pandas"),
        (pa.record_batch({"a": [1, 2]}), "to_pandas"),
        (range(2).__iter__(), r"pass list\(...\)"),
        (lambda x: x, "needs arguments"),
    ],
)
def test_what_is_no_tensor(entry, value, words):
    with pytest.raises(sa.InputError, match=words):
        entry([value] * 3)


def test_an_arrow_table_is_no_list_of_clients():
    with pytest.raises(sa.InputError, match="to_pandas"):
        computed(pa.table({"a": [1, 2], "b": [3, 4]}))


def test_a_loader_keeps_its_own_error():
    with pytest.raises(TypeError, match="has no len"):
        summed([lambda: len(1)] * 3)


def holding_itself(kind, times):
    made = kind()
    made.extend([made] * times)
    return made


def through_another():
    made = [1.0]
    made += [{"a": made, "b": made}] * 2
    return made


CYCLES = {
    "once": lambda: holding_itself(list, 1),
    "twice": lambda: holding_itself(list, 2),
    "deque": lambda: holding_itself(collections.deque, 2),
    "through another": through_another,
}
texts = fl.federated_computation(lambda x: x, fl.TensorType(np.str_, [2]))
ENTRIES = {
    "values": lambda x: summed([x] * 3),
    "iterator": lambda x: summed(iter([x] * 3)),
    "counted iterator": lambda x: sa.secure_sum(iter([x] * 3), num_clients=3),
    "loader": lambda x: summed([lambda: x] * 3),
    "later client": lambda x: summed([np.ones(2, int), np.ones(2, int), x]),
    "like": lambda x: sa.Terms(x),
    "broadcast": lambda x: sa.ServerRound(sa.Terms(0), ["a", "b", "c"], broadcast=x),
    "weights": lambda x: sa.secure_mean([1, 2, 3], x, max_weight=1),
    "iterator of weights": lambda x: sa.secure_mean([1, 2, 3], iter([x] * 3), max_weight=1),
    "bounds": lambda x: sa.secure_sum([[1.0, 2.0]] * 3, float_bound=x),
    "computation": lambda x: computed([x] * 3),
    "computation of text": lambda x: computed(x, texts),
    "value to cast": lambda x: sa.cast_like(x, np.zeros(2)),
    "template": lambda x: sa.cast_like(x, x),
}


@pytest.mark.parametrize("cycle", CYCLES)
@pytest.mark.parametrize("entry", ENTRIES.values(), ids=ENTRIES)
def test_a_container_that_contains_itself(entry, cycle):
    # A cycle that passes through a dict, or a deque, may first be met as a part of the wrong kind.
    with pytest.raises(sa.InputError, match="itself" if cycle in ("once", "twice") else None):
        entry(CYCLES[cycle]())


@pytest.mark.parametrize("entry", ["iterator", "weights", "computation", "value to cast"])
def test_lists_that_share_their_members_are_not_unrolled(entry):
    value = [1, 2]
    for _ in range(29):
        value = [value, value]
    with pytest.raises(sa.InputError, match="may hold"):
        ENTRIES[entry](value)
