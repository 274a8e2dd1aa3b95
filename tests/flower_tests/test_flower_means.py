"""Strategies give what they give in plain Flower."""

import math

import numpy as np
import pytest
from flwr.app import ConfigRecord
from flwr.serverapp import strategy as strategies
from small_app import (
    LIMITS,
    MODEL,
    NODES,
    arrays_in,
    ask,
    ask_securely,
    assert_mean,
    grid_of,
    messages_for,
    record,
    secured,
    step,
    usual_metrics,
)

import secure_agg as sa
from secure_agg.flower import SecureGrid, SecureMod

MIXED = {
    "z.weight": np.array([[0.5, -1.0], [3.0, 0.0]], np.float32),
    "count": np.array(7),
    "a/b": np.array([1.5, -2.25]),
    "half": np.array([0.5, 2.0], np.float16),
    "empty": np.zeros((0, 2), np.float32),
}


def counting_step(node, arrays):
    """As a torch model does, it keeps its own dtypes. Its count's mean is a whole number."""
    return step(node, {k: x.astype(MIXED[k].dtype) for k, x in arrays.items()}) | {
        "count": np.array(54 * node)
    }


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("FedAvg", {}),
        ("FedAvgM", {"server_momentum": 0.5, "server_learning_rate": 0.8}),
        ("FedAdam", {}),
        ("FedYogi", {}),
        ("FedAdagrad", {}),
        ("FedProx", {"proximal_mu": 0.1}),
    ],
)
def test_a_strategy_gives_its_plain_result(name, options):
    def run(grid):
        return getattr(strategies, name)(**options).start(grid, record(MIXED), num_rounds=3)

    plain = run(grid_of(train=counting_step))
    secure = run(SecureGrid(secured(train=counting_step), **LIMITS))
    assert list(secure.arrays) == list(plain.arrays) == list(MIXED)
    for key, expected in arrays_in(plain.arrays).items():
        found = secure.arrays[key].numpy()
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-2 if key == "half" else 1e-5)
    for kind in ("train_metrics_clientapp", "evaluate_metrics_clientapp"):
        assert list(getattr(secure, kind)) == [1, 2, 3]
        for number, expected in getattr(plain, kind).items():
            assert dict(getattr(secure, kind)[number]) == pytest.approx(dict(expected), abs=2**-32)


@pytest.mark.parametrize("options", [{}, {"updates": True}])
def test_an_app_may_answer_in_the_dtypes_that_the_strategy_widened(options):
    def run(grid):
        strategy = strategies.FedAdam(fraction_evaluate=0)
        return arrays_in(strategy.start(grid, record(MODEL), num_rounds=3).arrays)

    plain, secure = run(grid_of()), run(SecureGrid(secured(), **LIMITS, **options))
    for key in MODEL:
        np.testing.assert_allclose(secure[key], plain[key], rtol=0, atol=1e-5)


def test_replies_keep_dtypes_shapes_and_the_order_that_was_sent():
    model = MIXED | {"small": np.array([0, 250], np.uint8), "big": np.array([-(2**40)])}
    grid = secured(train=lambda node, arrays: dict(reversed(step(node, arrays).items())))
    contents, _ = ask_securely(grid, model=model)
    assert_mean(contents, NODES, model, atol=0.5)
    found = arrays_in(contents[2]["arrays"])
    assert [(x.dtype, x.shape) for x in found.values()] == [
        (x.dtype, x.shape) for x in model.values()
    ]


def test_another_model_on_the_same_grid_has_its_own_dtypes():
    grid = SecureGrid(secured(), **LIMITS)
    ask(grid, model={"0": np.arange(5)})
    model = {"0": np.full((2, 2), 0.25, np.float32)}
    assert_mean(ask(grid, model=model)[0], NODES, model)


@pytest.mark.parametrize("key", ["num-examples", "tokens"])
def test_a_strategy_gets_no_mean_by_another_weight_than_its_own(key):
    def run(grid):
        strategy = strategies.FedAvg(fraction_evaluate=0, weighted_by_key="tokens")
        return arrays_in(strategy.start(grid, record(MODEL), num_rounds=1).arrays)

    app = {"metrics": lambda node: usual_metrics(node) | {"tokens": 60 // node}}
    grid = SecureGrid(grid_of(SecureMod(weighted_by_key=key), **app), **LIMITS)
    if key == "tokens":
        np.testing.assert_allclose(run(grid)["w"], run(grid_of(**app))["w"], rtol=0, atol=1e-5)
    else:
        with pytest.raises(sa.ProtocolError, match=r"SecureMod\(weighted_by_key='tokens'\)"):
            run(grid)


def test_the_error_is_within_the_reported_bound():
    model = {"w": np.random.default_rng(1).uniform(-9, 9, 500)}
    grid = SecureGrid(secured(), **LIMITS)
    contents, _ = ask(grid, model=model)
    assert grid.last_report.error_bound < 1e-5
    assert_mean(contents, NODES, model, atol=grid.last_report.error_bound)


@pytest.mark.parametrize("kind", ["train", "evaluate"])
def test_metrics_of_any_size(kind):
    def metrics(node):
        sizes = {"large": node * 1e17, "tiny": node * 1e-8, "minus": -node / 3, "whole": node}
        odd = {"nan": math.nan, "inf": -math.inf, "huge": 1e30}
        lists = {"list": [node * 0.1, -5e9], "counts": [node, 1], "none": []}
        return (
            usual_metrics(node)
            | sizes
            | lists
            | {k: x if node == 3 else 1.0 for k, x in odd.items()}
        )

    def mean(grid):
        contents = list(ask(grid, kind)[0].values())
        assert len(contents) == len(NODES)
        return strategies.strategy_utils.aggregate_metricrecords(contents, "num-examples")

    plain, secure = (
        mean(grid_of(metrics=metrics)),
        mean(SecureGrid(secured(metrics=metrics), **LIMITS)),
    )
    assert secure.keys() == plain.keys()
    for key, found in secure.items():
        if key in ("nan", "inf", "huge"):
            assert math.isnan(found)
        else:
            assert found == pytest.approx(plain[key], rel=1e-12, abs=2**-32)


def test_what_cannot_be_summed_is_left_out_with_a_warning(caplog):
    extra = {"notes": ConfigRecord({"city": "Ulm"}), "second": record({"x": np.ones(2)})}
    grid = secured(extra=extra, metrics=lambda node: usual_metrics(node) | {"long": [1.0] * 129})
    contents, _ = ask_securely(grid)
    assert_mean(contents, NODES)
    assert set(contents[2]) == {"arrays", "metrics"}
    assert "long" not in contents[2]["metrics"]
    assert "round: metrics['long'], notes['city'], second['x']" in caplog.text
    assert b"Ulm" not in b"".join(grid.replies)


def test_a_node_with_other_metrics_is_a_dropout():
    def metrics(node):
        return usual_metrics(node) | ({"accuracy": 50.0} if node == 2 else {})

    contents, errors = ask_securely(secured(nodes=range(2, 8), metrics=metrics))
    assert_mean(contents, range(3, 8))
    assert "other records or metrics" in errors[2]


@pytest.mark.parametrize("weights", [(0, 0, 1, 0), (0.5, 0.25, 1.5, 3.0)])
def test_weights_may_be_zero_or_fractions(weights):
    grid = secured(metrics=lambda node: {"num-examples": weights[node - 2], "id": node})
    contents = list(ask_securely(grid, "evaluate")[0].values())
    assert sum(x["metrics"]["num-examples"] for x in contents) == pytest.approx(sum(weights), 1e-3)
    assert contents[0]["metrics"]["id"] == pytest.approx(np.average(NODES, weights=weights), 1e-3)


def test_no_examples_at_all_fail_the_round():
    contents, errors = ask_securely(secured(metrics=lambda node: {"num-examples": 0}))
    assert not contents
    assert "weight" in errors[2]


def test_training_runs_once_in_one_of_four_exchanges():
    grid, when = secured(train=lambda *given: when.append(grid.exchanges) or step(*given)), []
    strategies.FedAvg().start(SecureGrid(grid, **LIMITS), record(MODEL), num_rounds=2)
    assert sorted(grid.calls) == sorted(2 * [(k, n) for k in ("train", "evaluate") for n in NODES])
    assert grid.exchanges == 16
    assert when == [3] * 4 + [11] * 4


def test_a_named_action_is_a_secure_round_too():
    grid = secured()
    assert_mean(ask_securely(grid, "train.more")[0], NODES)
    assert grid.calls == [("train.more", node) for node in NODES]


@pytest.mark.parametrize(
    "strategy",
    [
        strategies.FedMedian(),
        strategies.Krum(),
        strategies.MultiKrum(),
        strategies.FedTrimmedAvg(),
        strategies.Bulyan(),
        type("Mine", (strategies.FedMedian,), {})(),
        strategies.DifferentialPrivacyServerSideFixedClipping(strategies.FedAvg(), 1, 1, 4),
        strategies.DifferentialPrivacyClientSideFixedClipping(strategies.FedMedian(), 1, 1, 4),
        strategies.DifferentialPrivacyClientSideAdaptiveClipping(strategies.FedAvg(), 0.1, 4),
    ],
    ids=lambda strategy: type(strategy).__name__,
)
def test_a_strategy_that_needs_single_updates_is_refused(strategy):
    grid = secured()
    with pytest.raises(sa.InputError, match="needs each node's own update"):
        strategy.start(SecureGrid(grid, **LIMITS), record(MODEL), num_rounds=1)
    assert grid.exchanges == 0


def test_messages_that_are_no_round_are_refused():
    grid = SecureGrid(secured(), **LIMITS)
    with pytest.raises(sa.InputError, match="different arrays or config"):
        grid.send_and_receive(messages_for([2, 3]) + messages_for([4], model=step(1, MODEL)))
    with pytest.raises(sa.InputError, match="twice"):
        grid.send_and_receive(messages_for([2, 3, 3]))
    with pytest.raises(sa.InputError, match="send_and_receive"):
        grid.push_messages(messages_for(NODES))
