"""NumPy drops a mask without a word, so every way in refuses a masked array."""

import federated_language as fl
import numpy as np
import pytest

import secure_agg as sa

PLAIN = np.int32([1, 2])
MASKED = np.ma.masked_array(PLAIN, [False, True])
VECTOR = fl.TensorType(np.int32, [2])
FLOATS = fl.TensorType(np.float32, [2])


def refused():
    return pytest.raises(sa.InputError, match="masked array")


def at_clients(member):
    return fl.FederatedType(member, fl.CLIENTS)


def secure_sum(value):
    return fl.federated_secure_sum(value, 100)


def run(function, member, values):
    with sa.context():
        return fl.federated_computation(function, at_clients(member))(values)


@pytest.mark.parametrize(
    "aggregate", [secure_sum, fl.federated_sum, fl.federated_max], ids=lambda f: f.__name__
)
@pytest.mark.parametrize(
    ("member", "wrap"),
    [
        (VECTOR, lambda x: x),
        (VECTOR, lambda x: lambda: x),
        (VECTOR, lambda x: [x[0], x[1]]),
        (fl.TensorType(np.int32, [1, 2]), lambda x: [x]),
        (fl.TensorType(np.int32, [1, 1, 2]), lambda x: [(x,)]),
        (fl.StructType([("a", np.int32), ("b", VECTOR)]), lambda x: {"a": 1, "b": x}),
        (fl.StructType([np.int32, VECTOR]), lambda x: (1, x)),
    ],
    ids=["value", "loaded", "entry", "in a list", "in nested lists", "in a dict", "in a tuple"],
)
def test_as_a_clients_value(aggregate, member, wrap):
    with refused() as caught:
        run(lambda x: aggregate(x), member, [wrap(PLAIN), wrap(MASKED), wrap(PLAIN)])
    assert caught.value.party == 1


def test_as_all_clients_values():
    with refused():
        run(secure_sum, VECTOR, np.ma.stack([MASKED] * 3))


@pytest.mark.parametrize(
    "mean",
    [
        lambda x, w: fl.federated_mean(x, w),
        lambda x, w: sa.federated_secure_mean(x, w, float_bound=8, max_weight=10),
    ],
    ids=["plain", "secure"],
)
@pytest.mark.parametrize(
    "weights",
    [
        [1.0, np.ma.masked, 1.0],
        [1.0, np.ma.masked_array(np.float32(2), True), 1.0],
        np.ma.masked_array(np.float32([1, 2, 1]), [False, True, False]),
    ],
    ids=["constant", "one", "all"],
)
def test_as_a_weight(mean, weights):
    computation = fl.federated_computation(mean, at_clients(FLOATS), at_clients(np.float32))
    with sa.context(), refused():
        computation([np.float32([1, 2])] * 3, weights)


@pytest.mark.parametrize("placed", [VECTOR, fl.FederatedType(VECTOR, fl.SERVER)], ids=str)
def test_as_the_servers_value(placed):
    with sa.context(), refused():
        fl.federated_computation(lambda x: x, placed)(MASKED)


@pytest.mark.parametrize("aggregate", [sa.secure_sum, sa.secure_mean])
@pytest.mark.parametrize("client", [0, 2])
@pytest.mark.parametrize(
    "wrap", [lambda x: x, lambda x: [x], lambda x: {"a": x}, lambda x: lambda: x, list]
)
def test_in_the_array_api(aggregate, client, wrap):
    with refused() as caught:
        aggregate([wrap(MASKED if index == client else PLAIN) for index in range(3)])
    assert caught.value.party == client


@pytest.mark.parametrize("hold", [np.ma.stack, iter])
def test_as_all_values_in_the_array_api(hold):
    with refused():
        sa.secure_sum(hold([MASKED] * 3))


@pytest.mark.parametrize("weights", [[1, np.ma.masked, 1], np.ma.masked_equal([1, 2, 1], 2)])
def test_as_a_weight_in_the_array_api(weights):
    with refused():
        sa.secure_mean([PLAIN] * 3, weights, max_weight=10)


def test_as_a_broadcast():
    with refused():
        sa.ServerRound(sa.Terms(PLAIN), ["a", "b", "c"], broadcast=MASKED)


def test_a_filled_array_is_summed():
    values = [PLAIN, MASKED.filled(0), PLAIN]
    assert run(secure_sum, VECTOR, values).tolist() == [3, 4]
    assert sa.secure_sum(values).value.tolist() == [3, 4]
