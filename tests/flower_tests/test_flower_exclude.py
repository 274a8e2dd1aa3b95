"""Patterns, bounds outside the norm, and what is excluded."""

import numpy as np
import pytest
from flwr.serverapp.strategy import FedAvg
from small_app import (
    LIMITS,
    MODEL,
    NODES,
    arrays_in,
    ask_securely,
    assert_mean,
    record,
    secured,
    step,
    usual_metrics,
)

import secure_agg as sa
from secure_agg.flower import SecureGrid

MASK = np.float32([0, -np.inf])
MASKED = {"h.0.mask": MASK, **MODEL}
WEIGHTS = [node * node for node in NODES]


def with_secret(node):
    return usual_metrics(node) | ({"secret-age": 41} if node % 2 else {})


@pytest.mark.parametrize("returned", [{}, {"h.0.mask": np.array(["any", "thing"])}])
@pytest.mark.parametrize("options", [{}, {"like": MODEL}, {"like": MASKED}, {"updates": True}])
def test_an_excluded_array_comes_back_as_it_was_sent(options, returned, caplog):
    grid = secured(train=lambda node, _: step(node, MODEL) | returned)
    contents, _ = ask_securely(grid, model=MASKED, exclude=["*.mask"], **options)
    for content in contents.values():
        assert list(content["arrays"]) == list(MASKED)
        np.testing.assert_array_equal(content["arrays"].pop("h.0.mask").numpy(), MASK, strict=True)
    assert_mean(contents, NODES)
    assert "left out" not in caplog.text


@pytest.mark.parametrize("kind", ["train", "evaluate"])
def test_an_excluded_metric_is_not_even_named_and_the_weight_stays(kind):
    grid = secured(metrics=with_secret)
    contents, errors = ask_securely(grid, kind, exclude=["secret-*", "num-*", "*metrics*"])
    assert not errors and b"secret" not in b"".join(grid.replies)
    assert sum(x["metrics"].pop("num-examples") for x in contents.values()) == sum(WEIGHTS)
    assert dict(contents[2]["metrics"]) == {"loss": pytest.approx(sum(NODES) / sum(WEIGHTS))}


@pytest.mark.parametrize("kind", ["train", "evaluate"])
@pytest.mark.parametrize("exclude", [["secret-*"], [], ["secret-*", "loss"]])
def test_approved_terms_hold_the_server_to_their_patterns(exclude, kind):
    terms = sa.Terms(MODEL, mean=True, exclude=["secret-*"], **LIMITS)
    grid = secured(sa.Policy(terms=[terms]), metrics=with_secret)
    contents, _ = ask_securely(grid, kind, exclude=exclude)
    assert len(contents) == len(grid.calls) == (len(NODES) if exclude == ["secret-*"] else 0)


@pytest.mark.parametrize(
    "options",
    [
        {"bits": 16, "float_bound": 4, "max_weight": 25},
        {"float_bound": None, "l2_bound": 8},
        {"clip": True},
    ],
    ids=str,
)
def test_exclude_goes_with_each_encoding(options):
    grid = secured(sa.Policy(min_bound=8), metrics=with_secret)
    contents, _ = ask_securely(grid, model=MASKED, exclude=["*.mask", "secret-*"], **options)
    for content in contents.values():
        np.testing.assert_array_equal(content["arrays"].pop("h.0.mask").numpy(), MASK)
    assert_mean(contents, NODES, atol=2e-3 if "bits" in options else 1e-4)


def test_a_list_is_excluded_from_by_position():
    model = {"0": MODEL["w"], "1": MASK, "2": MODEL["b"]}
    terms = sa.Terms([*model.values()], mean=True, exclude=["1"], **LIMITS)
    contents, _ = ask_securely(secured(sa.Policy(terms=[terms])), model=model, exclude=["1"])
    for content in contents.values():
        np.testing.assert_array_equal(content["arrays"].pop("1").numpy(), MASK)
    assert_mean(contents, NODES, {"0": MODEL["w"], "2": MODEL["b"]})


def test_under_privacy_an_excluded_array_has_no_noise():
    grid = secured(sa.Policy(min_bound=1))
    secure = SecureGrid(grid, l2_bound=9, privacy=sa.Privacy(5, 1e-5), exclude=["*.mask"])
    found = arrays_in(FedAvg(fraction_evaluate=0).start(secure, record(MASKED), 1).arrays)
    np.testing.assert_array_equal(found["h.0.mask"], MASK)
    assert (found["w"] != MODEL["w"]).all()


def test_patterns_go_by_the_arrays_own_keys():
    model = MODEL | {"bn.running_var": np.float32([900]), "bn.count": np.array(3000.0)}
    bounds = {"*": 8, "bn.*": 4096}
    contents, _ = ask_securely(secured(), model=model, float_bound=bounds)
    assert_mean(contents, NODES, model, atol=1e-3)
    assert not ask_securely(secured(), model=model, float_bound=bounds | {"*_var": 9})[0]


def test_an_array_with_its_own_bound_stays_outside_the_norm():
    model = MODEL | {"scale": np.float32([400])}
    options = {"l2_bound": 8, "float_bound": {"sc*": 512}}
    contents, _ = ask_securely(secured(sa.Policy(min_bound=8)), model=model, **options)
    assert_mean(contents, NODES, model, atol=1e-3)
