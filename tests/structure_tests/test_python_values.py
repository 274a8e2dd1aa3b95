"""Python's own numbers, lists, sets and mappings, as values, weights and broadcasts."""

import itertools

import federated_language as fl
import numpy as np
import pandas as pd
import pytest

import released
import secure_agg as sa
from deployment import CLIENTS

release = released.release


@pytest.mark.parametrize("losses", [*itertools.permutations([0, 0.5, 1.0, True])][::3])
@pytest.mark.parametrize("form", [list, iter, lambda xs: [lambda x=x: x for x in xs]])
def test_mixed_numbers_in_any_order(losses, form):
    values = [{"loss": loss, "n": 2**60 + 1} for loss in losses]
    total = sa.secure_sum(form(values), float_bound=4, num_clients=4).value
    assert total == {"loss": 2.5, "n": 2**62 + 4}


def test_mixed_numbers_beside_a_model():
    values = [[np.ones(1000, np.float32), loss] for loss in (0, 0.5, 1.0)]
    assert sa.secure_mean(values, float_bound=4).value[1] == 0.5


@pytest.mark.parametrize(
    "weights",
    [
        {0: 10, 1: 10, 2: 20},
        {2: 20, 0: 10, 1: 10},
        {"c": 10, "b": 10, "a": 20}.values(),
        pd.Series([10, 10, 20]),
    ],
)
def test_weights_by_index(weights):
    assert sa.secure_mean([1, 2, 4], weights, max_weight=20).value == 2.75


def test_a_series_of_weights_goes_by_the_labels_of_the_values():
    values, weights = pd.Series({"a": 1, "b": 2, "c": 4}), pd.Series({"c": 20, "a": 10, "b": 10})
    assert sa.secure_mean(values, weights, max_weight=20).value == 2.75
    with pytest.raises(sa.InputError, match="same labels"):
        sa.secure_mean(values, weights.rename({"c": "d"}), max_weight=20)


UNORDERED = [{1, 2, 4}, frozenset([1, 2, 4]), {1: 0, 2: 0, 4: 0}.keys(), pd.DataFrame([[1, 2, 4]])]


@pytest.mark.parametrize("entries", [*UNORDERED, {1: 1, 2: 1, 3: 1}, b"abc"])
def test_nothing_is_read_by_its_keys_or_in_no_order(entries):
    with pytest.raises(sa.InputError, match="list"):
        sa.secure_mean([1, 2, 4], entries, max_weight=200)
    with pytest.raises(sa.InputError, match="list"):
        sa.secure_sum(entries)
    total = fl.federated_computation(fl.federated_sum, fl.FederatedType(np.int64, fl.CLIENTS))
    folded = fl.federated_computation(fl.sequence_sum, fl.SequenceType(np.int64))
    for computation in (total, folded):
        with sa.context(), pytest.raises(sa.InputError, match="list"):
            computation(entries)


def test_weights_whose_labels_and_positions_disagree_are_refused():
    with pytest.raises(sa.InputError, match="sort_index"):
        sa.secure_mean([1, 2, 4], pd.Series([20, 10, 10], [2, 0, 1]), max_weight=20)


def long_lists(scale):
    return {
        "floats": [scale * i / 512 for i in range(300)],
        "mixed": [scale * i if i % 3 else scale / 4 for i in range(300)],
        "rows": [(scale * i, np.float32(scale), True) for i in range(100)],
        "ragged": [[scale] * 300, [scale]],
    }


def types(value):
    return [types(x) for x in value] if isinstance(value, list | tuple) else type(value)


def test_long_lists_give_what_short_ones_do(monkeypatch):
    def total():
        return sa.secure_sum(
            [long_lists(s) for s in (1, 2, 3)], float_bound=8, precision_bits=22
        ).value

    folded = total()
    assert folded["mixed"][:3] == [1.5, 6, 12]
    assert folded["rows"][2] == (12, 6, 3)
    monkeypatch.setattr("secure_agg_crypto.structure.number_lists._WORTH_FOLDING", 10**9)
    single = total()
    assert folded == single
    assert types(list(folded.values())) == types(list(single.values()))


def test_long_lists_of_mixed_numbers_bounds_and_misfits(tmp_path):
    values = [[0] * 300, [0.5] + [1] * 299, [True] * 300]
    assert types(sa.secure_sum(values, float_bound=2).value[:2]) == [np.float64, np.int64]
    assert sa.secure_sum([[3] * 300] * 3, modulus=[5, 7] * 150).value[:2] == [4, 2]
    with pytest.raises(sa.InputError, match=r"client 2, value\[299\]: expected booleans"):
        sa.secure_sum([[1] * 300, [1] * 300, [1] * 299 + ["x"]])
    with pytest.raises(sa.InputError, match="expected 300 items, found 301"):
        sa.secure_sum([[1] * 300, [1] * 300, [1] * 301])
    with pytest.raises(sa.InputError, match="may hold 1000000 tensors"):
        sa.secure_sum([[[0.0] * 1001] * 1000] * 3, float_bound=1)
    terms = sa.Terms(long_lists(1), float_bound={"floats": 1, "mixed": 2, "rows": 3})
    terms.save(tmp_path / "terms.toml")
    assert sa.Terms.load(tmp_path / "terms.toml") == terms


def test_long_lists_with_a_released_member(deployment, release, tmp_path):
    script = tmp_path / "old.py"
    script.write_text(
        "import sys, secure_agg as sa\nsa.Client(*sys.argv[1:]).run(lambda x: x, rounds=2)"
    )
    server = deployment.server()
    with release.start(script, deployment.roster, deployment.key("dan"), deployment.address):
        for name in CLIENTS[:3]:
            deployment.join(name, lambda model: model)
        result = server.sum(long_lists(1), float_bound=8)
        assert (result.report.included, result.value["mixed"][:3]) == (CLIENTS, [1, 4, 8])
        assert server.sum([3] * 300, modulus=[5, 7] * 150).value[:2] == [2, 5]


def test_a_broadcast_carries_text_bytes_and_none(deployment):
    sent = {"mode": "tráin\n", "raw": b"\0\xff", "schedule": [None, 0.5, ""]}
    for name in CLIENTS:
        deployment.join(name, lambda got: int(got == sent))
    server = deployment.server()
    assert server.sum(sent, like=0).value == 4
    with pytest.raises(sa.InputError, match=r"like, value\['mode'\]: .* found str"):
        server.sum(sent, float_bound=1)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"loss": x}, lambda x: [x] * 300])
@pytest.mark.parametrize(
    ("values", "total"),
    [
        ([np.float32(0.1), 0.2, 0.3], np.float64(0.6)),
        ([np.float16(1), 0, 2049], np.float64(2050)),
        ([np.int64(1), 0.5, 2], np.float64(3.5)),
        ([np.uint8(1), 300, -1], np.int64(300)),
        ([np.True_, 2, 3], np.int64(6)),
        ([np.float32(0.5), 0.25, 1], np.float32(1.75)),
    ],
)
def test_a_numpy_number_at_the_first_client_widens_for_pythons(values, total, wrap):
    found = sa.secure_sum(list(map(wrap, values)), float_bound=4096).value
    first = found["loss"] if isinstance(found, dict) else np.ravel(found)[0]
    assert (first, first.dtype) == (pytest.approx(total), total.dtype)
