"""Where sampled records cannot work, the error names why."""

import federated_language as fl
import numpy as np
import pandas as pd
import pytest

import secure_agg as sa
from collected import Parties
from private_rounds import carry
from sampled_rounds import NOBODY, privacy, terms

LIKE = np.zeros(2)
OPTIONS = {"like": LIKE, "l2_bound": 1, "privacy": privacy(0.5, 1)}
REALS = fl.FederatedType(np.float32, fl.CLIENTS)
THREE = ["ann", "bob", "cat"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mean": True}, "mean cannot go with sampling_rate"),
        ({"mean": True, "updates": True}, "updates cannot go with sampling_rate"),
        ({"mean": True, "max_weight": 5}, "weight"),
        ({"bits": 16}, "bits cannot go with sampling_rate"),
        ({"precision_bits": 16}, "precision_bits"),
        ({"float_bound": 1}, "float_bound"),
        ({"like": pd.Series({"a": 0.0})}, "labels cannot go with sampling_rate"),
        ({"like": {"w": LIKE, "n": 0}}, r"value\['n'\].*integer"),
        ({"like": {"n": 0, "w": LIKE}}, r"value\['n'\].*integer"),
        ({"like": np.zeros(2, int)}, "l2_bound"),
        ({"like": {}}, "l2_bound|no tensor"),
        ({"l2_bound": None}, "sampling_rate needs l2_bound"),
    ],
)
def test_an_option_that_cannot_go_with_sampling(options, words):
    with pytest.raises(sa.InputError, match=words):
        sa.Terms(**OPTIONS | options)


def test_a_simulation_needs_like_and_takes_no_mean():
    with pytest.raises(sa.InputError, match="sampling_rate needs like"):
        sa.secure_sum([NOBODY] * 3, **OPTIONS | {"like": None})
    with pytest.raises(sa.InputError, match="mean cannot go with sampling_rate"):
        sa.secure_mean([NOBODY] * 3, **OPTIONS)
    with pytest.raises(sa.InputError, match="weight"):
        sa.secure_mean([NOBODY] * 3, [1, 2, 3], max_weight=3, **OPTIONS)
    with pytest.raises(sa.InputError, match="sampling_rate cannot go with sensitivity"):
        privacy(sensitivity=1)


@pytest.mark.parametrize("rate", [0, -0.1, 1.01, 5, np.nan, np.inf, True, "0.1", [0.1]])
def test_a_rate_is_a_chance(rate):
    with pytest.raises(sa.InputError, match="sampling_rate"):
        privacy(rate)


@pytest.mark.parametrize("count", [-1, 2**28 + 1, 2.5, "3", None, True, LIKE])
def test_a_count_is_a_whole_number_in_range(count):
    with pytest.raises(sa.InputError, match="count of Records"):
        sa.Records(count, print)


def test_values_is_a_function():
    with pytest.raises(sa.InputError, match="lambda indices"):
        sa.Records(2, LIKE)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l2_bound": 1},
        {"like": LIKE, "float_bound": 1},
        {"like": LIKE, "l2_bound": 1, "privacy": sa.Privacy(1, 1e-5)},
        {"privacy": sa.Privacy(1, 1e-5, sensitivity=1)},
    ],
    ids=lambda options: "-".join(options),
)
@pytest.mark.parametrize("place", [0, 2])
@pytest.mark.parametrize("form", ["whole", "loader", "iterator", "in a dict", "in a list"])
def test_records_need_a_sampling_rate(form, place, options):
    number = 1.0 if options.keys() & {"l2_bound", "float_bound"} else 1
    plain, odd = np.full(2, number), NOBODY
    if form == "in a dict":
        plain, odd = {"w": plain}, {"w": odd}
    elif form == "in a list":
        plain, odd = [number, number], [number, odd]
    values = [plain] * 3
    values[place] = (lambda: odd) if form == "loader" else odd
    given = options | ({"like": plain} if "like" in options else {})
    with pytest.raises(sa.InputError, match="Records.*sampling_rate"):
        sa.secure_sum(iter(values) if form == "iterator" else values, num_clients=3, **given)


@pytest.mark.parametrize(
    "call",
    [
        lambda: sa.secure_sum(NOBODY, **OPTIONS),
        lambda: sa.Terms(NOBODY, l2_bound=1, privacy=privacy()),
        lambda: sa.secure_mean([NOBODY] * 3, [1, 1, 1], 1, 1, like=LIKE),
        lambda: sa.ServerRound(terms(LIKE), THREE, broadcast=NOBODY),
    ],
    ids=["the list of clients", "like", "weighted", "broadcast"],
)
def test_records_are_named_where_they_do_not_belong(call):
    with pytest.raises(sa.InputError, match="Records"):
        call()


MISFITS = {
    "an array": (terms(LIKE, name="May"), LIKE, "sampling_rate .*Records.*found ndarray"),
    "a dict": (terms({"w": LIKE}, name="May"), {"w": NOBODY}, "Records.*found dict"),
    "weighted": (terms(LIKE, name="May"), sa.Weighted(NOBODY, 1), "Records.*found Weighted"),
    "no rate": (
        sa.Terms(LIKE, l2_bound=1, privacy=sa.Privacy(1, 1e-5), name="May"),
        NOBODY,
        "Records.*sampling_rate",
    ),
}
each_misfit = pytest.mark.parametrize(("plan", "value", "words"), MISFITS.values(), ids=MISFITS)


@each_misfit
def test_each_entry_point_names_a_value_of_the_wrong_kind(plan, value, words, deployment):
    def member(name):
        return sa.ClientRound(name, lambda _: value, policy=sa.Policy(terms=[plan]))

    with pytest.raises(sa.InputError, match=words):
        sa.secure_sum([value] * 3, terms=plan)
    with pytest.raises(sa.InputError, match=words):
        carry(sa.ServerRound(plan, THREE), member)
    with pytest.raises(sa.InputError, match=words):
        Parties(deployment, plan).submit("ann", value)


def test_a_computation_takes_no_sampling_rate():
    with pytest.raises(sa.InputError, match="sampling_rate cannot go with a computation"):
        fl.federated_computation(
            lambda x: sa.federated_secure_mean(x, l2_bound=1, privacy=privacy()), REALS
        )


@pytest.mark.parametrize("private", [None, sa.Privacy(1, 1e-5)])
@pytest.mark.parametrize("values", [[NOBODY] * 3, [1.0, 1.0, NOBODY], [lambda: NOBODY] * 3])
def test_a_computation_takes_no_records(values, private):
    mean = fl.federated_computation(
        lambda x: sa.federated_secure_mean(x, l2_bound=1, privacy=private), REALS
    )
    with sa.context(), pytest.raises(sa.InputError, match="Records.*computation takes none"):
        mean(values)
